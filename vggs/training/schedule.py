"""What happens at each step, worked out in advance.

A step reads its row of the table from device memory, so one captured graph serves many steps. The
table depends only on the settings and the seed, so a resumed run goes on exactly.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from vggs.arguments.optimization import OptimizationParams
from vggs.diff_plane_rasterization.layout import CAMERA_SIZE

# A row is the packed camera, then these.
STEP, VIEW, SLOT, OFFSET_X, OFFSET_Y, UPDATES, POSITION_RATE = range(CAMERA_SIZE, CAMERA_SIZE + 7)
CORRECTIONS = POSITION_RATE + 1
"""Adam's two bias corrections."""
EXPOSURE_CORRECTIONS = CORRECTIONS + 2
ROW_SIZE = EXPOSURE_CORRECTIONS + 2


def random_stream(seed: int, purpose: str, step: int = 0) -> np.random.Generator:
    return np.random.default_rng([seed, step, *purpose.encode()])


@dataclass(frozen=True)
class Schedule:
    """Steps count from 1. The last step changes nothing: its Gaussians are the result."""

    params: OptimizationParams
    max_sh_degree: int

    def _recurs(self, step: int, interval: int) -> bool:
        return (
            interval > 0
            and step % interval == 0
            and step < min(self.params.iterations, self.params.densify_until_iter)
        )

    def densifies(self, step: int) -> bool:
        return step > self.params.densify_from_iter and self._recurs(step, self.params.densification_interval)

    def trims(self, step: int) -> bool:
        return self._recurs(step, self.params.trim_interval)

    def resets_opacity(self, step: int) -> bool:
        return self._recurs(step, self.params.opacity_reset_interval)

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
        events = (
            self.densifies(step),
            self.trims(step),
            self.resets_opacity(step),
            self.updates_anchors(step + 1),
        )
        kinds = {(self.has_geometry(each), self.sh_degree(each)) for each in (step, step + 1)}
        return step < self.params.iterations and len(kinds) == 1 and not any(events)

    def table(self, cameras: Tensor, slots: list[int], extent: float, seed: int) -> Tensor:
        """(iterations + 1, ROW_SIZE), by step, for (V, CAMERA_SIZE) cameras. Row 0 is unused."""
        params, steps = self.params, np.arange(self.params.iterations + 1)
        rounds = np.tile(np.arange(len(cameras)), (len(steps) // len(cameras) + 1, 1))
        views = np.r_[0, random_stream(seed, "views").permuted(rounds, axis=1).flatten()][: len(steps)]
        reach = params.max_range
        side = 2 * reach + 1
        cells = random_stream(seed, "offsets").integers(side**2 - 1, size=len(steps))
        cells += cells >= side**2 // 2  # The middle cell is the offset (0, 0).
        updates = np.array(
            [0 < step < params.iterations and not self.densifies(step) for step in steps.tolist()]
        )
        progress = steps / params.iterations

        table = np.zeros((len(steps), ROW_SIZE))
        table[:, :CAMERA_SIZE] = cameras.numpy()[views]
        table[:, STEP], table[:, VIEW], table[:, SLOT] = steps, views, np.take(slots, views)
        table[:, OFFSET_X], table[:, OFFSET_Y] = cells % side - reach, cells // side - reach
        table[:, UPDATES] = updates
        table[:, POSITION_RATE] = (
            extent * params.position_lr_init ** (1 - progress) * params.position_lr_final**progress
        )
        for column, beta2, counts in (
            (CORRECTIONS, params.adam_beta2, updates),
            (EXPOSURE_CORRECTIONS, params.exposure_beta2, updates & (steps >= params.geometry_from_iter)),
        ):
            done = counts.cumsum().clip(1)
            table[:, column], table[:, column + 1] = 1 - params.adam_beta1**done, 1 - beta2**done
        return torch.from_numpy(table).float()
