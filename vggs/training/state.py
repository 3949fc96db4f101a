"""Everything that training changes, and its checkpoint."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from vggs.scene.gaussians import Gaussians
from vggs.training.history import history_columns, loss_curves
from vggs.training.statistics import Statistics
from vggs.training.views import TrainingView
from vggs.utils.files import reading
from vggs.utils.tensor_files import load_tensors, save_tensors


def with_moments(values: Tensor) -> Tensor:
    """(3, ...): the values, and Adam's two moments of them at 0."""
    return torch.stack([values.detach(), torch.zeros_like(values), torch.zeros_like(values)])


@dataclass
class TrainingState:
    step: int
    """The last step done. With the seed, it is the whole random state."""
    packed: Tensor
    """(rows, N) Gaussians."""
    moments: Tensor
    """(2, rows, N), Adam's."""
    statistics: Tensor
    """(4, N), as `Statistics` names them."""
    exposure: Tensor
    """(3, V, 2): each view's log gain and offset, with moments."""
    history: Tensor
    """A `StepLog` row for each step, from 0."""
    values: dict[str, Tensor] = field(default_factory=dict)
    """By name: (3, N, C) further values of the Gaussians, with moments."""
    parameters: dict[str, Tensor] = field(default_factory=dict)
    """By name: (3, ...) parameters of added losses and cameras, with moments."""
    anchors: dict[int, Tensor] = field(default_factory=dict)
    """By view: (K,) flat pixel indices."""
    unreliable: dict[int, Tensor] = field(default_factory=dict)
    """By view: (H, W) bool."""
    alignments: dict[int, Tensor] = field(default_factory=dict)
    """By view: (w, q)."""
    generation: int = 0
    """How often the Gaussians' tensors have been replaced in this process."""

    @classmethod
    def begin(cls, gaussians: Gaussians, views: int, iterations: int, added_losses: int) -> Self:
        packed = gaussians.packed
        return cls(
            step=0,
            packed=packed,
            moments=packed.new_zeros(2, *packed.shape),
            statistics=packed.new_zeros(len(Statistics._fields), len(gaussians)),
            exposure=with_moments(packed.new_zeros(views, 2)),
            history=packed.new_zeros(iterations + 1, history_columns(added_losses)),
            values={name: with_moments(each) for name, each in gaussians.values.items()},
        )

    @property
    def gaussians(self) -> Gaussians:
        return Gaussians(self.packed, {name: each[0] for name, each in self.values.items()})

    def loss_curves(self, added: Sequence[str]) -> dict[str, np.ndarray]:
        return loss_curves(self.history, self.step, added)

    def regroup(self, kept: Tensor, parents: Tensor) -> None:
        """Keep those at indices `kept`, then copies of the `parents` with no moments or statistics."""
        self.generation += 1
        sources, first_child = torch.cat([kept, parents]), len(kept)
        self.packed = self.packed.index_select(1, sources)
        self.moments = self.moments.index_select(2, sources)
        self.statistics = self.statistics.index_select(1, sources)
        self.values = {name: each.index_select(1, sources) for name, each in self.values.items()}
        self.moments[..., first_child:] = 0
        self.statistics[:, first_child:] = 0
        for each in self.values.values():
            each[1:, first_child:] = 0


_WHOLE = ("packed", "moments", "statistics", "exposure", "history")
"""The fields that are one tensor in the checkpoint."""
_BY_NAME, _BY_VIEW = ("values", "parameters"), ("anchors", "unreliable", "alignments")
"""The fields whose items are stored as FIELD.KEY."""


def save_checkpoint(path: Path, state: TrainingState, views: Sequence[TrainingView]) -> None:
    tensors = {"step": torch.tensor(state.step)} | {name: getattr(state, name) for name in _WHOLE}
    for name in _BY_NAME + _BY_VIEW:
        tensors |= {f"{name}.{key}": each for key, each in getattr(state, name).items()}
    for index in state.anchors:
        tensors[f"target.{index}"] = torch.stack(
            [views[index].maps.target_depth, views[index].maps.target_weight]
        )
    save_tensors(path, tensors)


def load_checkpoint(path: Path, device: torch.device, views: Sequence[TrainingView] = ()) -> TrainingState:
    """The targets of `views` are restored too."""
    tensors = load_tensors(path)
    with reading(path):
        whole: dict[str, Any] = {name: tensors[name].to(device) for name in _WHOLE}
        state = TrainingState(int(tensors["step"]), **whole)
        for name, tensor in sorted(tensors.items()):
            kind, _, key = name.partition(".")
            if kind in _BY_NAME:
                getattr(state, kind)[key] = tensor.to(device, copy=True)
            elif kind in _BY_VIEW:
                getattr(state, kind)[int(key)] = tensor
            elif kind == "target" and views:
                views[int(key)].maps.target_depth.copy_(tensor[0])
                views[int(key)].maps.target_weight.copy_(tensor[1])
    return state
