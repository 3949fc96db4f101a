"""The fused step against the plain definitions and torch.optim. Rerun in Triton's interpreter too."""

import pytest
import torch

from tests.training.scenes import make_trainer
from vggs.gaussian_renderer import render
from vggs.scene.surface import Surface
from vggs.training import fused_losses, objective
from vggs.training.statistics import Statistics


def added_loss(rendering, inputs):
    maps = (rendering.alpha - inputs.photo[0]).square().mean() + rendering.distance.mean()
    return inputs.step * 0.1 * (maps + rendering.depth_normal[0].mean() + inputs.gaussians.opacities.mean())


def one_step(device, monkeypatch, fused, share, **settings):
    """From the same disturbed start each time, with a surface and a mask on this share of each view."""

    def surface(camera):
        camera = camera.reduced(0.7)
        depth = 2.4 + 0.02 * torch.rand(camera.height, camera.width).to(device)
        depth[:, round(share * camera.width) :] = 0
        normal = -torch.eye(3)[2, :, None, None].expand(3, *depth.shape).to(device)
        return Surface(camera, depth, normal, torch.rand_like(depth))

    torch.manual_seed(0)
    monkeypatch.setattr("vggs.training.loop.fused_terms", lambda names: set(fused))
    settings |= {
        "geometry_from_iter": 1,
        "sh_interval": 1,
        "max_range": 5,
        "cuda_graph": "off",
        "points": 40,
        "weight_ncc": 1,
        "least_ncc": 0,
    }
    trainer = make_trainer(device, {"added": added_loss}, surfaces=surface if share < 1 else None, **settings)
    state = trainer.state
    state.packed[3:] += 0.3 * torch.randn(state.packed[3:].shape).to(device)
    state.gaussians.opacity_logits.add_(3)
    state.gaussians.means[0] += 9
    state.exposure[0] = torch.randn(3, 2) * 0.1
    for view in trainer.views:
        view.set_target(2.4 + torch.rand(29, 37).to(device), torch.rand(29, 37).to(device) > 0.3)
    before = render(trainer.views[trainer.step.plans.views[1]].camera, state.gaussians)
    trainer.stepper.advance(1)
    return (
        state,
        {name: curve[0] for name, curve in state.loss_curves(trainer.step.added_names).items()},
        before,
    )


@pytest.fixture
def unrehearsed(monkeypatch):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    monkeypatch.setattr("vggs.training.replay.Stepper.rehearse", lambda stepper: None)


@pytest.mark.parametrize(("exposure_min_ssim", "share"), [(0, 1), (1, 1), (0, 0.4)])
def test_the_kernels_match_the_plain_definitions(device, monkeypatch, unrehearsed, exposure_min_ssim, share):
    settings = {"exposure_compensation": True, "exposure_min_ssim": exposure_min_ssim}
    fused, values, maps = one_step(device, monkeypatch, objective.TERMS, share, **settings)
    plain, plain_values, _ = one_step(device, monkeypatch, (), share, **settings)

    values["rgb"] = 0.8 * values.pop("l1") + 0.2 * values.pop("dssim")
    for name, value in values.items():
        assert value > 0 and value == pytest.approx(plain_values[name], rel=1e-4), name
    # After one step, Adam's first moment is a tenth of the gradient.
    for rows in (slice(0, 3), slice(3, 6), slice(6, 10), slice(10, 11), slice(11, 23)):
        assert (fused.moments[0, rows] - plain.moments[0, rows]).norm() < 2e-4 * plain.moments[0, rows].norm()
    assert not fused.moments[:, 23:].any()
    assert bool(plain.exposure[1].any()) == (exposure_min_ssim == 0)
    torch.testing.assert_close(fused.exposure[1], plain.exposure[1], rtol=1e-3, atol=1e-7)

    statistics = Statistics(*fused.statistics)
    assert torch.equal(statistics.steps_in_view, (maps.radii > 0).float())
    assert torch.equal(statistics.largest_radius, maps.radii * maps.observed)
    assert (statistics.gradient_sum <= statistics.absolute_gradient_sum * 1.001).all()
    assert statistics.gradient_sum.sum() > 0


def test_the_tested_kernels_are_the_ones_in_use():
    """After changing a loss and its kernel alike, pass the test above, then copy these into MATCHED."""
    assert {name: fused_losses.source_digest(name) for name in objective.TERMS} == fused_losses.MATCHED


def test_adam_follows_torch(device):
    trainer = make_trainer(device, size=(16, 8), points=10, cuda_graph="off", max_scale=0)
    state = trainer.state
    rates = [
        (slice(0, 3), 0),
        (slice(3, 6), 5e-3),
        (slice(6, 10), 1e-3),
        (slice(10, 11), 0.05),
        (slice(11, 14), 2.5e-3),
    ]
    leaves = [state.packed[rows].double() for rows, _ in rates]
    adam = torch.optim.Adam(
        [{"params": leaf, "lr": rate} for leaf, (_, rate) in zip(leaves, rates, strict=True)], eps=1e-15
    )
    for step in (1, 2, 3):
        earlier = state.moments[0].double()
        trainer.stepper.advance(step)
        for leaf, (rows, _) in zip(leaves, rates, strict=True):
            leaf.grad = (state.moments[0, rows] - 0.9 * earlier[rows]) * 10
        adam.param_groups[0]["lr"] = trainer.extent * 1.6e-4 * 0.01 ** (step / 20)
        adam.step()
        torch.testing.assert_close(state.packed[:14], torch.cat(leaves).float(), rtol=0, atol=3e-6)
