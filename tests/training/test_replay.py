"""Fixed capacities, CUDA graphs, and losses that researchers add."""

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from tests.training.scenes import make_trainer
from vggs.diff_plane_rasterization import binning
from vggs.utils.errors import VggsError

SHORT = {"geometry_from_iter": 8, "anchor_interval": 8, "densify_from_iter": 5, "densification_interval": 6}


def late_alpha_loss(rendering, inputs):
    return (inputs.step > 10) * (1 - rendering.alpha).mean()


def waiting_alpha_loss(rendering, inputs):
    """Python's `if` reads the step on the host, so this cannot be captured."""
    return (1 - rendering.alpha).mean() if inputs.step > 10 else 0


def trained(device, losses=None, **settings):
    trainer = make_trainer(device, losses, **settings)
    list(trainer.run())
    return trainer


def assert_same_losses(first, second):
    """But for L_depth, since rounding can change which pixels become anchors."""
    torch.testing.assert_close(first.state.history[:, :6], second.state.history[:, :6], rtol=0.05, atol=2e-3)


def test_an_overflow_is_redone_exactly():
    expected, cramped = trained("cpu", **SHORT), make_trainer("cpu", **SHORT)
    cramped.stepper.is_bounded, cramped.stepper.capacity = True, 100
    list(cramped.run())
    assert cramped.stepper.overflows
    assert torch.equal(cramped.state.packed, expected.state.packed)
    assert torch.equal(cramped.state.statistics, expected.state.statistics)


class Watcher(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, function, types, arguments=(), keywords=None):
        assert not {torch.Tag.dynamic_output_shape, torch.Tag.data_dependent_output} & set(function.tags), (
            function
        )
        result = function(*arguments, **(keywords or {}))
        self.calls.append((function, getattr(result, "shape", None)))
        return result


def test_a_step_has_fixed_shapes_and_never_waits_on_the_host(monkeypatch):
    monkeypatch.setattr(binning, "uses_triton", lambda device: True)
    trainer = make_trainer("cpu", {"late": late_alpha_loss}, exposure_compensation=True)
    step, watchers = trainer.stepper.step, [Watcher(), Watcher()]
    step.control[:] = torch.tensor([10, 0])
    for watcher in watchers:
        with watcher:
            step(trainer.views[0].stack, 1, True, 9000)
    assert watchers[0].calls == watchers[1].calls
    assert step.control.tolist() == [12, 0]


def test_added_losses_train_whether_or_not_they_can_be_captured(device, caplog):
    plain, late = trained(device), trained(device, {"alpha": late_alpha_loss})
    assert "captured" not in caplog.text
    waiting = trained(device, {"alpha": waiting_alpha_loss})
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
    settings = {"cameras": lambda view: view.camera.reduced(1 + int(view.name) % 2 / 3), **SHORT}
    graphed = make_trainer("cuda", **settings)
    graphed.stepper.capacity = 100
    list(graphed.run())
    assert graphed.stepper.captures and graphed.stepper.overflows and graphed.stepper.use_graphs
    eager, on_cpu = trained("cuda", cuda_graph="off", **settings), trained("cpu", **settings)
    assert_same_losses(graphed, eager)
    on_cpu.state.history = on_cpu.state.history.cuda()
    assert_same_losses(graphed, on_cpu)


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")
def test_a_capture_that_fails_midway_leaves_the_gpu_usable(caplog):
    def stubborn(rendering, inputs):
        if torch.cuda.is_current_stream_capturing():
            rendering.alpha.sum().item()
        return late_alpha_loss(rendering, inputs)

    fallen_back = trained("cuda", {"alpha": stubborn})
    assert "cannot be captured" in caplog.text
    assert_same_losses(fallen_back, trained("cuda", {"alpha": late_alpha_loss}))
