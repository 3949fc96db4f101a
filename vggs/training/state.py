"""Everything that training changes, and its checkpoint."""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor

from vggs.scene.gaussians import Gaussians
from vggs.training.views import TARGET, TrainingView
from vggs.utils.files import reading
from vggs.utils.tensor_files import load_tensors, save_tensors

# Rows of the statistics that densification reads.
GRADIENT_SUM, ABSOLUTE_GRADIENT_SUM, STEPS_IN_VIEW, LARGEST_RADIUS, STATISTICS = range(5)

# Columns of the history: sums that a step's kernels add to. Its own losses are unweighted.
LOSS_NAMES = ("l1", "dssim", "scale", "single_view", "normal", "rdc", "depth")
L1, DSSIM, SCALE, SINGLE_VIEW, NORMAL_PRIOR, RDC, DEPTH_TARGET = range(7)
IN_VIEW, PAIRS, GAIN_GRADIENT, OFFSET_GRADIENT, EXTRA_LOSSES = range(7, 12)


@dataclass
class TrainingState:
    step: int
    """The last step done. With the seed, it is the whole random state."""
    packed: Tensor
    """(rows, N) Gaussians."""
    moments: Tensor
    """(2, rows, N), Adam's."""
    statistics: Tensor
    """(STATISTICS, N)."""
    exposure: Tensor
    """(3, V, 2): each view's log gain and offset, and Adam's two moments of them."""
    history: Tensor
    """(iterations + 1, EXTRA_LOSSES + the number of added losses), by step."""
    anchors: dict[int, Tensor] = field(default_factory=dict)
    """By view: (K,) flat pixel indices."""
    unreliable: dict[int, Tensor] = field(default_factory=dict)
    """By view: (H, W) bool."""
    alignments: dict[int, Tensor] = field(default_factory=dict)
    """By view: (w, q)."""
    generation: int = 0
    """How often the Gaussians' tensors have been replaced in this process."""

    @classmethod
    def begin(cls, gaussians: Gaussians, views: int, iterations: int, extra_losses: int) -> Self:
        packed = gaussians.packed
        return cls(
            step=0,
            packed=packed,
            moments=packed.new_zeros(2, *packed.shape),
            statistics=packed.new_zeros(STATISTICS, len(gaussians)),
            exposure=packed.new_zeros(3, views, 2),
            history=packed.new_zeros(iterations + 1, EXTRA_LOSSES + extra_losses),
        )

    @property
    def gaussians(self) -> Gaussians:
        return Gaussians(self.packed)

    def loss_curves(self, added: Iterable[str]) -> dict[str, np.ndarray]:
        """Each loss by name, for the steps done, from step 1."""
        columns = [*enumerate(LOSS_NAMES), *enumerate(added, EXTRA_LOSSES)]
        history = self.history[1 : self.step + 1].cpu().numpy()
        return {name: history[:, column] for column, name in columns}

    def keep(self, kept: Tensor, added: Tensor | None = None) -> None:
        """Keep the Gaussians at indices `kept`, and append packed ones with zero moments and statistics."""
        self.generation += 1
        sources = kept if added is None else torch.cat([kept, kept.new_zeros(added.shape[1])])
        self.packed = self.packed.index_select(1, sources)
        self.moments = self.moments.index_select(2, sources)
        self.statistics = self.statistics.index_select(1, sources)
        if added is not None:
            self.packed[:, len(kept) :] = added
            self.moments[..., len(kept) :] = 0
            self.statistics[:, len(kept) :] = 0


_WHOLE = ("packed", "moments", "statistics", "exposure", "history")
_BY_VIEW = ("anchors", "unreliable", "alignments")


def save_checkpoint(path: Path, state: TrainingState, views: list[TrainingView]) -> None:
    tensors = {"step": torch.tensor(state.step)} | {name: getattr(state, name) for name in _WHOLE}
    for index in state.anchors:
        tensors |= {f"{name}.{index}": getattr(state, name)[index] for name in _BY_VIEW}
        tensors[f"target.{index}"] = views[index].guides[TARGET:]
    save_tensors(path, tensors)


def load_checkpoint(path: Path, device: torch.device, views: Sequence[TrainingView] = ()) -> TrainingState:
    """The targets of `views` are restored too."""
    tensors = load_tensors(path)
    with reading(path):
        whole: dict[str, Any] = {name: tensors[name].to(device) for name in _WHOLE}
        state = TrainingState(int(tensors["step"]), **whole)
        for index in range(state.exposure.shape[1]):
            if f"target.{index}" not in tensors:
                continue
            for name in _BY_VIEW:
                getattr(state, name)[index] = tensors[f"{name}.{index}"]
            if views:
                views[index].guides[TARGET:] = tensors[f"target.{index}"]
    return state
