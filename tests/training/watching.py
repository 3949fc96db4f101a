"""What a CUDA graph needs of a step, checked on a CPU."""

import torch
from torch.utils._python_dispatch import TorchDispatchMode

from vggs.diff_plane_rasterization import binning

WAITING = {torch.Tag.dynamic_output_shape, torch.Tag.data_dependent_output}
FROM_THE_HOST = {"lift_fresh", "linalg_matrix_exp", "_linalg_check_errors"}


class Watcher(TorchDispatchMode):
    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, function, types, arguments=(), keywords=None):
        name = function.overloadpacket.__name__
        by_integers = name == "index" and all(
            each is None or each.dtype != torch.bool for each in arguments[1]
        )
        assert by_integers or not (WAITING & set(function.tags) or name in FROM_THE_HOST), function
        result = function(*arguments, **(keywords or {}))
        self.calls.append((function, getattr(result, "shape", None)))
        return result


def assert_fits_a_graph(trainer, monkeypatch):
    """Two steps do the same operations on the same shapes, and none waits for the host or copies from it."""
    monkeypatch.setattr(binning, "uses_triton", lambda device: True)
    watchers, kind = (
        [Watcher(), Watcher()],
        trainer.stepper.kind_of(10)._replace(past_warm_up=True, capacity=9000),
    )
    trainer.step.counters.set(10)
    for watcher in watchers:
        with watcher:
            trainer.step(kind)
    assert watchers[0].calls == watchers[1].calls
    assert (int(trainer.step.counters.step), int(trainer.step.counters.overflow)) == (12, 0)
    return [function.overloadpacket.__name__ for function, _ in watchers[0].calls]
