"""The figures that each step records, and the counters that let a GPU run ahead of the host."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from vggs.utils.kernels.language import LANES, Array, lanes, load, maximum, store, to_float
from vggs.utils.kernels.launch import kernel

LOSS_NAMES = ("l1", "dssim", "scale", "single_view", "normal", "rdc", "depth")
"""The method's own losses, which are recorded unweighted."""


class StepLog(NamedTuple):
    """Views of a row of the history, or of several rows. Each ends in an axis of 1 unless it says so."""

    l1: Tensor
    dssim: Tensor
    scale: Tensor
    single_view: Tensor
    normal: Tensor
    rdc: Tensor
    depth: Tensor
    in_view: Tensor
    """How many Gaussians."""
    pairs: Tensor
    """The most (tile, Gaussian) pairs that a rendering needed."""
    exposure_gradient: Tensor
    """2, for the view's log gain and offset."""
    added: Tensor
    """One for each added loss, weighted."""

    @classmethod
    def of(cls, rows: Tensor) -> "StepLog":
        return cls(*rows.tensor_split([*range(1, len(cls._fields) - 1), history_columns(0)], -1))

    def losses(self, added: Iterable[str]) -> dict[str, Tensor]:
        own = {name: getattr(self, name)[..., 0] for name in LOSS_NAMES}
        return own | dict(zip(added, self.added.unbind(-1), strict=False))


def history_columns(added_losses: int) -> int:
    return len(StepLog._fields) + added_losses


def loss_curves(history: Tensor, steps: int, added: Sequence[str]) -> dict[str, np.ndarray]:
    """Each loss by name, for steps 1 to `steps`."""
    return {
        name: each.numpy() for name, each in StepLog.of(history[1 : steps + 1].cpu()).losses(added).items()
    }


class Counters:
    """After a step whose pairs overflow, kernels change nothing: the host grows the buffers and redoes it."""

    def __init__(self, device: torch.device) -> None:
        self.step = torch.zeros(1, dtype=torch.int32, device=device)
        self.overflow = torch.zeros_like(self.step)
        """The first step that overflowed, or 0."""

    def set(self, step: int, *, without_effect: bool = False) -> None:
        self.step.fill_(step)
        self.overflow.fill_(-without_effect)

    def note_pairs(self, pairs: Tensor, capacity: int, log: StepLog) -> None:
        _note_pairs.launch(1, pairs.clamp(max=2**31 - 1), log.pairs, self.step, self.overflow, capacity)

    def end_step(self, row: Tensor, history: Tensor) -> None:
        _record.over(len(row), row, history, self.step, len(row))
        self.step.add_(1)


@kernel(warps=1)
def _note_pairs(program: int, pairs: Array, most: Array, step: Array, overflow: Array, capacity: int) -> None:
    store(most, 0, maximum(load(most, 0), to_float(load(pairs, 0))))
    if (load(pairs, 0) > capacity) & (load(overflow, 0) == 0):
        store(overflow, 0, load(step, 0))


@kernel(warps=1)
def _record(program: int, row: Array, history: Array, step: Array, columns: int) -> None:
    column = program * LANES + lanes(LANES)
    store(history, load(step, 0) * columns + column, load(row, column, column < columns), column < columns)
