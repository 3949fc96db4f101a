"""What happens at each step, worked out in advance.

A step reads its plan from device memory, so one captured graph serves many steps. The plans depend only
on the settings and the seed, so a resumed run goes on exactly.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from vggs.arguments.optimization import OptimizationParams


def random_stream(seed: int, purpose: str, step: int = 0) -> np.random.Generator:
    return np.random.default_rng([seed, step, *purpose.encode()])


class StepPlan(NamedTuple):
    """What differs from step to step, as small float32 vectors."""

    step: Tensor
    view: Tensor
    """(2,) the view's index, and its slot in its stack."""
    neighbour: Tensor
    """(2,) likewise."""
    offset: Tensor
    """(2,) L_RDC's, as x and y."""
    updates: Tensor
    """1 if the step changes the parameters."""
    position_rate: Tensor
    corrections: Tensor
    """(2,) Adam's bias corrections."""
    exposure_corrections: Tensor
    """(2,) likewise, for the exposure."""


class StepPlans:
    """Every step's plan, on a device. Step 0 is unused."""

    def __init__(self, columns: StepPlan, device: torch.device) -> None:
        self.views, self.neighbours = (
            each[:, 0].long().tolist() for each in (columns.view, columns.neighbour)
        )
        self._widths = [column.shape[1] for column in columns]
        self._table = torch.cat(columns, 1).to(device)

    def at(self, step: Tensor) -> StepPlan:
        """`step` is (1,), on the device."""
        return StepPlan(*self._table.index_select(0, step)[0].split(self._widths))


@dataclass(frozen=True)
class Schedule:
    """Steps count from 1. The last step changes nothing: its Gaussians are the result."""

    params: OptimizationParams
    max_sh_degree: int
    strategy_acts: Callable[[int, OptimizationParams], bool]

    def densifies(self, step: int) -> bool:
        """Whether the densification strategy acts just after this step."""
        return 0 < step < self.params.iterations and self.strategy_acts(step, self.params)

    def has_geometry(self, step: int) -> bool:
        return step >= self.params.geometry_from_iter

    def updates_anchors(self, step: int) -> bool:
        """Whether the targets are renewed just before this step."""
        interval = self.params.anchor_interval
        return (
            self.has_geometry(step)
            and interval > 0
            and step % interval == 0
            and step < self.params.iterations
        )

    def sh_degree(self, step: int) -> int:
        return min(step // self.params.sh_interval, self.max_sh_degree)

    def runs_on(self, step: int) -> bool:
        """Whether the next step is of the same kind, with nothing to do in between."""
        kinds = {(self.has_geometry(each), self.sh_degree(each)) for each in (step, step + 1)}
        is_eventful = self.densifies(step) or self.updates_anchors(step + 1)
        return step < self.params.iterations and len(kinds) == 1 and not is_eventful

    def plans(
        self, slots: Sequence[int], neighbours: Sequence[Sequence[int]], extent: float, seed: int
    ) -> StepPlan:
        """Each field as (iterations + 1, its size), given each view's slot and the views to pair it with."""
        params, steps = self.params, np.arange(self.params.iterations + 1)
        rounds = np.tile(np.arange(len(slots)), (len(steps) // len(slots) + 1, 1))
        views = np.r_[0, random_stream(seed, "views").permuted(rounds, axis=1).flatten()][: len(steps)]
        draws = random_stream(seed, "partners").random(len(steps))
        partners = [
            neighbours[view][int(draw * len(neighbours[view]))]
            for view, draw in zip(views, draws, strict=True)
        ]
        side = 2 * params.max_range + 1
        cells = random_stream(seed, "offsets").integers(side**2 - 1, size=len(steps))
        cells += cells >= side**2 // 2  # The middle cell is the offset (0, 0).
        updates = np.array(
            [0 < step < params.iterations and not self.densifies(step) for step in steps.tolist()]
        )
        progress = steps / max(params.iterations, 1)

        def columns(*values: Sequence[int] | np.ndarray) -> Tensor:
            return torch.from_numpy(np.stack(values, 1)).float()

        def corrections(counts: np.ndarray, beta2: float) -> Tensor:
            done = counts.cumsum().clip(1)
            return columns(1 - params.adam_beta1**done, 1 - beta2**done)

        return StepPlan(
            step=columns(steps),
            view=columns(views, np.take(slots, views)),
            neighbour=columns(partners, np.take(slots, partners)),
            offset=columns(cells % side, cells // side) - params.max_range,
            updates=columns(updates),
            position_rate=columns(
                extent * params.position_lr_init ** (1 - progress) * params.position_lr_final**progress
            ),
            corrections=corrections(updates, params.adam_beta2),
            exposure_corrections=corrections(
                updates & (steps >= params.geometry_from_iter), params.exposure_beta2
            ),
        )
