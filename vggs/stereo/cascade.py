"""Coarse to fine over all views. The views take turns, so that each sees the others' latest surfaces."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch

from vggs.scene.camera import Camera
from vggs.scene.views import View
from vggs.stereo.guide import AlignedPrior, Guide
from vggs.stereo.level import Level
from vggs.stereo.neighbours import Overlap
from vggs.stereo.planes import nearest, resized
from vggs.stereo.poses import find_turns
from vggs.stereo.steps import PRIOR_FIRMNESS, Round, improve, sweep

COARSEST_PIXELS = 40_000
_ROUNDS = 2
_FIRST_ROUNDS = 3
_SMALL_FINEST_ROUNDS = 4
_SMALL_PIXELS = 600_000
"""A finest level up to this size is cheap, and a pixel of error there is large."""


def pyramid(cameras: Sequence[Camera], coarsest_pixels: float) -> list[list[Camera]]:
    """Each level's cameras, coarsest first. A small photo stops shrinking before a large one does."""
    levels = [list(cameras)]
    while max(camera.width * camera.height for camera in levels[0]) > 1.5 * coarsest_pixels:
        levels.insert(0, [c.reduced(2) if c.width * c.height > coarsest_pixels / 2 else c for c in levels[0]])
    return levels


@dataclass(frozen=True, eq=False)
class Cascade:
    views: Sequence[View]
    overlaps: Sequence[Overlap]
    device: torch.device
    priors: Sequence[AlignedPrior] | None = None
    """None to match from nothing."""
    fill_hidden: bool = True
    search: bool = True
    correct_poses: bool = False

    def run(self, levels: list[list[Camera]]) -> Level:
        """The finest level, finished."""
        level = self._refine(levels[0], None, finest=len(levels) == 1)
        for cameras in levels[1:]:
            finest = cameras is levels[-1]
            if finest and self.correct_poses and (turns := find_turns(level.sheets)):
                cameras = [
                    replace(camera, world_to_camera=turn @ camera.world_to_camera)
                    for camera, turn in zip(cameras, turns, strict=True)
                ]
            level = self._refine(cameras, level, finest)
        return level

    def _refine(self, cameras: list[Camera], coarser: Level | None, finest: bool) -> Level:
        level = Level(self.views, cameras, self.overlaps, self.device, narrow=self.priors is not None)
        guides = [self._start(level, index, coarser) for index in range(len(cameras))]
        rounds = _FIRST_ROUNDS if coarser is None else _ROUNDS
        if finest and max(camera.width * camera.height for camera in cameras) <= _SMALL_PIXELS:
            rounds = _SMALL_FINEST_ROUNDS
        for turn in range(rounds):
            for index, guide in enumerate(guides):
                improve(level, index, guide, Round(turn == 0, finest, self.search, self.fill_hidden))
        return level

    def _start(self, level: Level, index: int, coarser: Level | None) -> Guide | None:
        """Give a view its first planes at this size, and return its guide."""
        sheet = level.sheets[index]
        guide = None if self.priors is None else self.priors[index].guide(sheet.camera, sheet.unit)
        if coarser is not None:
            before = coarser.sheets[index]
            firmness, sheet.evidence = nearest(torch.stack([before.firmness, before.evidence]), sheet.camera)
            level.update(index, resized(before.planes, sheet.camera), firmness)
        elif guide is not None:
            level.update(index, guide.planes, PRIOR_FIRMNESS * guide.reliability)
        else:
            sweep(level, index)
        return guide
