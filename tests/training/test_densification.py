import math
from dataclasses import replace

import numpy as np
import pytest
import torch

from tests.rasterizer.oracle import rotation_matrices
from tests.training.scenes import make_trainer
from vggs.arguments.resolve import resolve_settings
from vggs.scene.gaussians import Gaussians
from vggs.training import schedule
from vggs.training.densification import PaperDensification, Population
from vggs.training.state import TrainingState

PAPER = resolve_settings({"preset": "paper"}).optimization
# Largest scale, opacity, gradient, absolute gradient, screen radius.
CASES = {
    "calm": (0.01, 0.5, 1e-4, 7e-4, 30),
    "cloned": (0.0009, 0.5, 3e-4, 0, 0),
    "split": (0.01, 0.5, 4e-4, 0, 0),
    "blurry": (0.01, 0.5, 1e-4, 9e-4, 21),
    "blurrier": (0.01, 0.5, 1e-4, 2e-3, 21),
    "small on screen": (0.01, 0.5, 1e-4, 9e-4, 19),
    "faint": (0.01, 0.004, 9e-4, 0, 0),
}
STRATEGY = PaperDensification()


def population(state, cameras=(), **changes):
    return Population(state, cameras, replace(PAPER, **changes), 1.0, np.random.default_rng(0))


def densified(**changes):
    """The state afterwards, and the case that each Gaussian comes from, told by its colour."""
    scale, opacity, *statistics = torch.tensor(list(CASES.values())).T
    count = len(CASES)
    colors = torch.arange(count)[:, None].expand(-1, 3) / 10
    gaussians = Gaussians.from_colors(
        torch.zeros(count, 3), scale[:, None].expand(-1, 3), torch.ones(count, 4), 0.5, colors, 0
    )
    gaussians.opacity_logits.copy_(opacity.logit())
    state = TrainingState.begin(gaussians, 1, 1, 0)
    state.moments += 1
    state.statistics[:] = torch.stack(
        [statistics[0] * 5, statistics[1] * 5, torch.full((count,), 5), statistics[2]]
    )
    STRATEGY.densify(population(state, **changes))
    return state, [list(CASES)[round(red * 10)] for red in state.gaussians.base_colors[:, 0].tolist()]


def test_cloning_splitting_and_dropping():
    state, origins = densified()
    assert origins == ["calm", "cloned", "small on screen", "cloned", *["split", "blurry", "blurrier"] * 2]
    assert state.gaussians.scales[:, 0].tolist() == pytest.approx(
        [0.01, 0.0009, 0.01, 0.0009, *[0.01 / 1.6] * 6]
    )
    assert not state.gaussians.means[:3].any() and state.gaussians.means[3:].all()
    assert state.moments[..., :3].all() and not state.moments[..., 3:].any() and not state.statistics.any()


def test_caps_keep_the_highest():
    origins = densified(max_abs_split_points=1)[1]
    assert (origins.count("blurry"), origins.count("blurrier")) == (1, 2)
    origins = densified(max_all_points=7)[1]
    assert len(origins) == 7 and origins.count("split") == 2


def test_children_are_drawn_in_their_parents_axes():
    torch.manual_seed(0)
    gaussians, vectors = Gaussians(torch.randn(14, 5)), torch.randn(5, 3)
    torch.testing.assert_close(
        gaussians.rotate(vectors), (rotation_matrices(gaussians.quaternions) @ vectors[..., None])[..., 0]
    )


def test_trimming_and_the_opacity_reset():
    trainer = make_trainer("cpu", points=30)
    state, cameras = trainer.state, [view.camera for view in trainer.views]
    state.gaussians.log_scales.fill_(-4)
    state.gaussians.means[0] = torch.tensor(cameras[0].center + 0.3 * cameras[0].rotation[2])
    near_one_camera = state.gaussians.means[0].clone()
    STRATEGY.trim(population(state, cameras, trim_min_views=1))
    assert torch.equal(state.gaussians.means[0], near_one_camera)
    STRATEGY.trim(population(state, cameras))
    assert len(state.gaussians) > 15 and not torch.equal(state.gaussians.means[0], near_one_camera)
    STRATEGY.reset_opacity(population(state))
    assert state.gaussians.opacities.max() == pytest.approx(0.01)


def test_no_gaussian_stays_huge():
    trainer = make_trainer("cpu")
    trainer.state.gaussians.log_scales[0] = 9
    trainer.stepper.advance(1)
    assert trainer.state.gaussians.log_scales.max() == pytest.approx(math.log(PAPER.max_scale))


def test_the_papers_schedule():
    plan, steps = schedule.Schedule(PAPER, 3, STRATEGY.acts), range(1, 3001)
    assert list(filter(plan.densifies, steps)) == list(range(600, 3000, 100))
    assert list(filter(plan.updates_anchors, steps)) == [1000, 1500, 2000, 2500]
    trims = replace(PAPER, densification_interval=0)
    assert [step for step in steps if STRATEGY.acts(step, trims)] == [1000, 2000, 3000]
    assert [plan.sh_degree(step) for step in (999, 1000, 2999, 3000)] == [0, 1, 2, 3]

    plans = schedule.StepPlan(*(each[1:] for each in plan.plans([0, 1, 2], [[1], [0, 2], [1]], 2.0, seed=0)))
    assert (plans.view[:, 0].view(-1, 3).sort().values == torch.arange(3)).all()
    assert set(map(tuple, torch.cat([plans.view, plans.neighbour], 1)[:, ::2].tolist())) == {
        (0, 1),
        (1, 0),
        (1, 2),
        (2, 1),
    }
    assert plans.offset.any(1).all() and (plans.offset.min(), plans.offset.max()) == (-16, 16)
    assert plans.position_rate[[1499, 2999], 0].tolist() == pytest.approx([3.2e-5, 3.2e-6])
    assert plans.updates.sum() == 3000 - 24 - 1
