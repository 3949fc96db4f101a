"""Coarse to fine over all views: choose planes, measure them against the photos, smooth, and repeat."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from vggs.priors.matching.guide import AlignedPrior, Guide
from vggs.priors.matching.level import Level, Measures, Move, rings
from vggs.priors.matching.overlap import Overlap
from vggs.priors.matching.planes import AXES, continuity, dilated, enlarged, nearest, onto_pixels, with_slopes
from vggs.priors.matching.smoothing import smooth
from vggs.priors.matching.tune import T
from vggs.scene.camera import Camera
from vggs.scene.views import View

COARSEST_PIXELS = 40_000
_SWEEP_STEPS = 128


def capped(camera: Camera, pixels: float) -> Camera:
    return camera.reduced(max(1, math.sqrt(camera.width * camera.height / pixels)))


def pyramid(cameras: Sequence[Camera], coarsest_pixels: float = COARSEST_PIXELS) -> list[list[Camera]]:
    """Each level's cameras, coarsest first. A small photo stops shrinking before a large one does."""
    levels = [list(cameras)]
    while max(camera.width * camera.height for camera in levels[0]) > 1.5 * coarsest_pixels:
        levels.insert(0, [c.reduced(2) if c.width * c.height > coarsest_pixels / 2 else c for c in levels[0]])
    return levels


def _borrowing(straight: Sequence[int], diagonal: Sequence[int]) -> list[Move]:
    return [Move(right, down) for right, down in rings(straight, diagonal)]


@dataclass(eq=False)
class Cascade:
    views: Sequence[View]
    overlaps: Sequence[Overlap]
    priors: Sequence[AlignedPrior] | None
    """None to match from nothing."""
    device: torch.device

    def run(self, levels: list[list[Camera]]) -> tuple[Level, list[Measures]]:
        coarser = None
        for number, cameras in enumerate(levels):
            level = Level(self.views, cameras, self.overlaps, self.device)
            guides = [
                self.priors and self.priors[index].guide(sheet.camera, sheet.unit)
                for index, sheet in enumerate(level.sheets)
            ]
            self._start(level, coarser, guides)
            coarse = number < len(levels) - 1
            for turn in range(T("first", 4) if coarser is None else T("mid", 3) if coarse else T("last", 2)):
                for index, guide in enumerate(guides):
                    self._improve(level, index, guide, turn, coarse)
            coarser = level
        return level, [level.measure(index) for index in range(len(self.views))]

    def _start(self, level: Level, coarser: Level | None, guides: Sequence[Guide | None]) -> None:
        for index, (sheet, guide) in enumerate(zip(level.sheets, guides, strict=True)):
            if coarser is not None:
                before = coarser.sheets[index]
                firmness = nearest(before.firmness[None], sheet.camera)[0]
                level.update(index, enlarged(before.planes, sheet.camera), firmness)
            elif guide is not None:
                links = [(guide.disparity.diff(dim=axis).abs() < 3).float() for axis in AXES]
                level.update(
                    index, with_slopes(guide.disparity, links, sheet.planes), 0.7 * guide.reliability
                )
            else:
                self._sweep(level, index)

    def _sweep(self, level: Level, index: int) -> None:
        """Planes at even steps of inverse depth, then freer tilts and a search among the neighbours'."""
        sheet = level.sheets[index]
        low, high = sheet.unit / sheet.overlap.far, sheet.unit / sheet.overlap.near
        steps = int(np.clip(high - low, 16, _SWEEP_STEPS))
        sweep = [
            Move(disparity=value, shake_px=(high - low) / steps / 2)
            for value in np.linspace(low, high, steps)
        ]
        settle = [
            *_borrowing((1, 3, 9), (5,)),
            Move(tilt=2),
            Move(tilt=1),
            Move(shake_px=1, tilt=0.5),
            Move(tilt=0.25),
        ]
        sheet.planes[0] = low
        nothing, everywhere = (
            torch.zeros_like(sheet.firmness),
            torch.ones_like(sheet.firmness, dtype=torch.bool),
        )
        for moves in (sweep, settle, settle, sweep, settle, settle):
            level.update(index, level.choose(index, moves, nothing, everywhere)[0], nothing)

    def _improve(self, level: Level, index: int, guide: Guide | None, turn: int, coarse: bool) -> None:
        sheet = level.sheets[index]
        reliability = torch.zeros_like(sheet.firmness) if guide is None else guide.reliability
        joined = sum(
            onto_pixels(1 - link, axis) for axis, link in zip(AXES, continuity(sheet.planes), strict=True)
        )
        near_edge = dilated(joined > 0.5, 2)
        active = near_edge | (sheet.firmness < 0.5) | (reliability < 0.5)
        moves = _borrowing((1, 6), (3,)) if turn % 2 else _borrowing((2, 12), (1,))
        moves += [Move(shake_px=1.5), Move(tilt=1.0), Move(shake_px=0.5, tilt=0.3)]
        if coarse:
            active = torch.ones_like(active)
            moves += [Move(shake_px=4), Move(shake_px=10)]
        inertia = T("inertia", 0.2) * reliability * ~near_edge + T("inertia0", 0.02)
        planes, backing = level.choose(index, moves, inertia, active)
        level.update(index, planes, sheet.firmness)
        measures = level.measure(index)
        planes = smooth(planes, measures.step, measures.precision, measures.trust, guide, T("its", 24))
        firmness = torch.maximum(torch.maximum(measures.trust, 0.7 * reliability), T("back", 0.5) * backing)
        level.update(index, planes, firmness)
