"""Fixed capacities, CUDA graphs, and losses that researchers add."""

import pytest
import torch

from tests.training.scenes import make_trainer, trained
from tests.training.watching import assert_fits_a_graph
from vggs.utils.errors import VggsError

SHORT = {"geometry_from_iter": 8, "anchor_interval": 8, "densify_from_iter": 5, "densification_interval": 6}


def late_alpha_loss(rendering, inputs):
    return (inputs.step > 10) * (1 - rendering.alpha).mean()


def waiting_alpha_loss(rendering, inputs):
    """Python's `if` reads the step on the host, so this cannot be captured."""
    return (1 - rendering.alpha).mean() if inputs.step > 10 else 0


def with_targets(device, losses=None, **settings):
    """Rounding can change which pixels become anchors and which Gaussians are split, so neither happens."""
    trainer = make_trainer(
        device, losses, **{"geometry_from_iter": 8, "anchor_interval": 0, "trim_interval": 6} | settings
    )
    for view in trainer.views:
        view.set_target(view.maps.prior_depth * 2.4, torch.ones_like(view.maps.prior_depth))
    return trainer


def finished(trainer):
    list(trainer.run())
    return trainer


def assert_same_losses(first, second):
    """Each loss at each step, to a hundredth of that loss's own size."""
    theirs = second.state.loss_curves([])
    for name, curve in first.state.loss_curves([]).items():
        assert curve[-1] > 0 and curve == pytest.approx(
            theirs[name], abs=0.01 * float(curve[curve > 0].mean())
        ), name


@pytest.mark.parametrize("change", [{"max_range": 12}, {"weight_depth": 0}])
def test_the_comparison_notices_a_change_to_l_rdc_or_l_depth(change):
    with pytest.raises(AssertionError):
        assert_same_losses(finished(with_targets("cpu")), finished(with_targets("cpu", **change)))


def test_an_overflow_is_redone_exactly():
    expected, cramped = trained("cpu", **SHORT), make_trainer("cpu", **SHORT)
    cramped.stepper.is_bounded, cramped.stepper.capacity = True, 100
    list(cramped.run())
    assert cramped.stepper.overflows
    assert torch.equal(cramped.state.packed, expected.state.packed)
    assert torch.equal(cramped.state.statistics, expected.state.statistics)


def test_an_overflow_of_the_neighbours_rendering_is_redone_too():
    def both(rendering, inputs):
        return inputs.neighbour.rendering.alpha.mean()

    settings = {"resize": lambda view: view.camera.reduced(1 + int(view.name) % 2), **SHORT}
    expected, cramped = (
        trained("cpu", {"both": both}, **settings),
        make_trainer("cpu", {"both": both}, **settings),
    )
    cramped.stepper.is_bounded, cramped.stepper.capacity = True, 100
    assert torch.equal(finished(cramped).state.packed, expected.state.packed)


def test_a_step_has_fixed_shapes_and_never_waits_on_the_host(monkeypatch):
    assert_fits_a_graph(
        make_trainer("cpu", {"late": late_alpha_loss}, exposure_compensation=True), monkeypatch
    )


def test_the_check_of_a_step_notices_a_loss_that_waits(monkeypatch):
    with pytest.raises(AssertionError, match="_local_scalar_dense"):
        assert_fits_a_graph(make_trainer("cpu", {"waiting": waiting_alpha_loss}), monkeypatch)


def test_added_losses_train_whether_or_not_they_can_be_captured(device, caplog):
    plain, late = finished(with_targets(device)), finished(with_targets(device, {"alpha": late_alpha_loss}))
    assert "captured" not in caplog.text
    waiting = finished(with_targets(device, {"alpha": waiting_alpha_loss}))
    curve = late.state.loss_curves(["alpha"])["alpha"]
    assert not curve[:10].any() and curve[10:].all()
    assert late.state.gaussians.opacities.mean() > plain.state.gaussians.opacities.mean()
    assert_same_losses(late, waiting)
    on_gpu = device.type == "cuda"
    assert (late.stepper.use_graphs, waiting.stepper.use_graphs, "captured" in caplog.text) == (
        on_gpu,
        False,
        on_gpu,
    )


def test_a_loss_that_is_not_finite_stops_training(device):
    with pytest.raises(VggsError, match="not finite at step 7"):
        trained(device, {"bad": lambda rendering, inputs: rendering.alpha.mean() / (inputs.step - 7)})


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_graphs_match_the_eager_step_and_the_cpu_through_overflows_and_mixed_sizes():
    settings = {"resize": lambda view: view.camera.reduced(1 + int(view.name) % 2 / 3)}
    graphed = with_targets("cuda", **settings)
    graphed.stepper.capacity = 100
    list(graphed.run())
    assert graphed.stepper.captures and graphed.stepper.overflows and graphed.stepper.use_graphs
    assert_same_losses(graphed, finished(with_targets("cuda", cuda_graph="off", **settings)))
    assert_same_losses(graphed, finished(with_targets("cpu", **settings)))


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_a_capture_that_fails_midway_leaves_the_gpu_usable(caplog):
    def stubborn(rendering, inputs):
        if torch.cuda.is_current_stream_capturing():
            rendering.alpha.sum().item()
        return late_alpha_loss(rendering, inputs)

    fallen_back = finished(with_targets("cuda", {"alpha": stubborn}))
    assert "cannot be captured" in caplog.text
    assert_same_losses(fallen_back, finished(with_targets("cuda", {"alpha": late_alpha_loss})))
