"""Coarse to fine over all views. The views take turns, so that each sees the others' latest surfaces."""

from collections.abc import Sequence
from dataclasses import dataclass

import torch

from vggs.scene.camera import Camera
from vggs.scene.subject import find_subject
from vggs.scene.views import View
from vggs.stereo.guide import AlignedPrior, Guide
from vggs.stereo.level import Level
from vggs.stereo.neighbours import Overlap
from vggs.stereo.planes import nearest, resized
from vggs.stereo.propagation import carried_planes, matches_of
from vggs.stereo.steps import Round, improve, sweep

COARSEST_PIXELS = 40_000
"""About the size of the level at which all depths are tried."""
_SMALL_PIXELS = 200_000
"""A level up to this size is cheap, and is searched everywhere; a larger one only on the subject."""
_LARGE_PIXELS = 800_000
"""A level beyond this size adds precision, but hardly any surface."""
_ROUNDS = 4, 3, 1
"""At small, middling and large levels."""


def pyramid(cameras: Sequence[Camera]) -> list[list[Camera]]:
    """Each level's cameras, coarsest first. A small photo stops shrinking before a large one does."""
    levels = [list(cameras)]
    while max(camera.width * camera.height for camera in levels[0]) > 1.5 * COARSEST_PIXELS:
        levels.insert(0, [c.reduced(2) if c.width * c.height > COARSEST_PIXELS / 2 else c for c in levels[0]])
    return levels


@dataclass(frozen=True, eq=False)
class Cascade:
    views: Sequence[View]
    overlaps: Sequence[Overlap]
    device: torch.device

    def refine(
        self, cameras: list[Camera], coarser: Level | None, priors: Sequence[AlignedPrior | None] = ()
    ) -> tuple[Level, list[Guide | None]]:
        """The level of these cameras, from a coarser one or from nothing, and what the priors said at it."""
        level = Level(self.views, cameras, self.overlaps, self.device)
        for index, own in enumerate(level.maps):
            if coarser is None:
                sweep(level, index)
            else:
                before = coarser.maps[index]
                confidence, own.evidence = nearest(
                    torch.stack([before.confidence, before.evidence]), own.camera
                )
                level.update(index, resized(before.planes, own.camera), confidence)
        guides = [
            prior and prior.guide(own)
            for own, prior in zip(level.maps, priors or [None] * len(cameras), strict=True)
        ]
        pixels, subject = max(camera.width * camera.height for camera in cameras), None
        if pixels > _SMALL_PIXELS:
            subject = find_subject(
                cameras, [own.depth for own in level.maps], [own.evidence for own in level.maps]
            )
        for number in range(_ROUNDS[(pixels > _SMALL_PIXELS) + (pixels > _LARGE_PIXELS)]):
            matches = [matches_of(own) for own in level.maps]
            for index, guide in enumerate(guides):
                improve(level, index, guide, carried_planes(level, index, matches), Round(number, subject))
        return level, guides
