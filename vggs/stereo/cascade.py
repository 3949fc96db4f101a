"""Coarse to fine over all views. The views take turns, so that each sees the others' latest surfaces."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch

from vggs.scene.camera import Camera
from vggs.scene.views import View
from vggs.stereo.extent import confirmed
from vggs.stereo.guide import AlignedPrior, Guide
from vggs.stereo.level import Level
from vggs.stereo.neighbours import Overlap
from vggs.stereo.planes import nearest, resized
from vggs.stereo.propagation import matches_of
from vggs.stereo.steps import Round, improve, sweep

COARSEST_PIXELS = 40_000
"""About the size of the level at which all depths are tried."""
_SWEPT_PIXELS = 200_000
"""In views up to this size, what has not matched tries all depths once more."""
_LARGE_PIXELS = 800_000
"""Views beyond this size add precision, but hardly any surface. They get one round."""
_EFFORT = 6e6
"""A level's pixels times its rounds, so that a few photos, which need more rounds, get them."""
_ROUNDS = 2, 4
"""The fewest and the most at a level."""
_LAST_ROUNDS = 7
"""The most at the last level."""
_SURROUNDINGS_EFFORT = 5e6
"""After this much, only the subject is searched."""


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
        self,
        cameras: list[Camera],
        coarser: Level | None,
        priors: Sequence[AlignedPrior | None] = (),
        is_last: bool = False,
    ) -> tuple[Level, list[Guide | None]]:
        """The level of these cameras, from a coarser one or from nothing, and what the priors said at it."""
        level = Level(self.views, cameras, self.overlaps, self.device)
        for index, own in enumerate(level.maps):
            if coarser is None:
                sweep(level, index)
            else:
                before = coarser.maps[index]
                # Chance matches must not count against a prior.
                evidence = before.evidence * confirmed(before) if any(priors) else before.evidence
                confidence, own.evidence = nearest(torch.stack([before.confidence, evidence]), own.camera)
                own.drift = before.drift
                level.update(index, resized(before.planes, own.camera), confidence)
        guides = [
            prior.guide(own) if prior else None
            for own, prior in zip(level.maps, priors or [None] * len(cameras), strict=True)
        ]
        sizes = [camera.width * camera.height for camera in cameras]
        rounds = int(
            np.clip(round(_EFFORT / sum(sizes)), _ROUNDS[0], _LAST_ROUNDS if is_last else _ROUNDS[1])
        )
        rounds, subject = 1 if max(sizes) > _LARGE_PIXELS else rounds, None
        for number in range(rounds + is_last):
            if subject is None and coarser and (number + 1) * sum(sizes) > _SURROUNDINGS_EFFORT:
                subject = level.subject()
            round_ = Round(number, number < rounds, number == 1 and max(sizes) < _SWEPT_PIXELS, subject)
            matches = [matches_of(own) for own in level.maps]
            for index, guide in enumerate(guides):
                improve(level, index, guide, matches, round_)
        return level, guides
