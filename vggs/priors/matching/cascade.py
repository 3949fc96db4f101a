"""Coarse to fine over all views: choose planes, measure them against the photos, smooth, and repeat."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor

from vggs.priors.matching.guide import AlignedPrior, Guide
from vggs.priors.matching.level import Level, Measures, Move, rings
from vggs.priors.matching.overlap import Overlap
from vggs.priors.matching.planes import AXES, continuity, dilated, resized, nearest, onto_pixels, with_slopes
from vggs.priors.matching.poses import find_turns
from vggs.priors.matching.smoothing import smooth
from vggs.priors.matching.tune import T
from vggs.scene.camera import Camera
from vggs.scene.views import View

COARSEST_PIXELS = 40_000
_SWEEP_STEPS = 128


def capped(camera: Camera, pixels: float) -> Camera:
    return camera.reduced(max(1, math.sqrt(camera.width * camera.height / pixels)))


def pyramid(cameras: Sequence[Camera], coarsest_pixels: float) -> list[list[Camera]]:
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
    correct_poses: bool = False

    def run(self, levels: list[list[Camera]]) -> tuple[Level, list[Measures]]:
        coarser, turns = None, None
        for number, cameras in enumerate(levels):
            if (
                coarser is not None
                and number == len(levels) - 1
                and self.correct_poses
                and (turns := find_turns(coarser.sheets))
            ):
                cameras = [
                    replace(c, world_to_camera=turn @ c.world_to_camera)
                    for c, turn in zip(cameras, turns, strict=True)
                ]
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
                firmness, sheet.evidence = nearest(
                    torch.stack([before.firmness, before.evidence]), sheet.camera
                )
                level.update(index, resized(before.planes, sheet.camera), firmness)
            elif guide is not None:
                level.update(index, guide.planes, 0.7 * guide.reliability)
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
        nothing = torch.zeros_like(sheet.planes)
        everywhere = torch.ones_like(sheet.firmness, dtype=torch.bool)
        for moves in (sweep, settle, settle, sweep, settle, settle):
            level.update(
                index, level.choose(index, moves, nothing[0], nothing, nothing, everywhere)[0], nothing[0]
            )

    def _improve(self, level: Level, index: int, guide: Guide | None, turn: int, coarse: bool) -> None:
        sheet = level.sheets[index]
        reliability = torch.zeros_like(sheet.firmness) if guide is None else guide.reliability
        offered, tether = sheet.planes, torch.zeros_like(sheet.planes)
        if guide is not None:
            offered = guide.expectation(
                sheet.planes[0],
                sheet.evidence + T("self", 0.003),
                T("cells", 80),
                T("irls", (0.02, 0.003, 0.001)),
            )
            tether = guide.tether(offered[0])
            if turn == 0 and T("reset", 1):
                keep = (sheet.evidence > T("keepev", 0.3)) & (
                    (offered[0] - sheet.planes[0]).abs() > T("keepd", 0.005) * offered[0]
                )
                level.update(
                    index, torch.where(keep | (reliability < 0.5), sheet.planes, offered), sheet.firmness
                )
        cuts = sum(
            onto_pixels(1 - link, axis) for axis, link in zip(AXES, continuity(sheet.planes), strict=True)
        )
        near_edge = dilated(cuts > 0.5, 2)
        active = (
            near_edge
            | (sheet.firmness < 0.5)
            | (reliability < 0.5)
            | ((offered[0] - sheet.planes[0]).abs() > 2)
        )
        if sheet.mask is not None:
            active &= sheet.mask | near_edge
        inertia = T("inertia", 0.2) * reliability * ~near_edge + T("inertia0", 0.02)
        for step in range(T("passes", 2)):
            moves = _borrowing((1, 6), (3,)) if step % 2 else _borrowing((2, 12), (T("far", 20),))
            moves += [Move(offered=True), Move(shake_px=1.5), Move(tilt=1.0), Move(shake_px=0.5, tilt=0.3)]
            if coarse:
                active = torch.ones_like(active)
            if coarse or guide is None:
                moves += [Move(shake_px=4), Move(shake_px=10)]
            planes, backing = level.choose(index, moves, inertia, offered, tether, active)
            level.update(index, planes, sheet.firmness)
        measures = level.measure(index)
        sheet.evidence = measures.trust * measures.precision / (measures.precision + T("ev", 0.5))
        stray = offered[0] - planes[0]
        anchor = T("anchor", 0.015) * reliability / (1 + (stray / (0.005 * offered[0] + 0.5)) ** 2)
        precision = measures.precision + anchor
        step = (measures.precision * measures.step + anchor * stray) / (precision + 1e-9)
        planes = smooth(planes, sheet.colors, step, precision, measures.trust, guide, T("its", 24))
        firmness = torch.maximum(
            torch.maximum(measures.trust, T("rel", 0.7) * reliability), T("back", 0.7) * backing
        )
        level.update(index, planes, firmness)
