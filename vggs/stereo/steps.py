"""What is done to one view at one size: a sweep to start from nothing, and a round of improvement."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from vggs.scene.subject import Subject
from vggs.stereo.guide import Guide
from vggs.stereo.hidden import fill_from_behind
from vggs.stereo.level import Level, Move, PlaneMap
from vggs.stereo.planes import cut_pixels, joined, pooled
from vggs.stereo.propagation import Matches, carried_planes
from vggs.stereo.smoothing import smoothed
from vggs.utils.filters import dilated

PRIOR_CONFIDENCE = 0.7
"""Of a pixel that only the prior vouches for."""
_HANDED_ON = 0.5, 0.7
"""The share of its confidence that a pixel gives to one that it backs; the second with one neighbour."""
_SWEEP_STEPS = (16, 96)
"""The fewest and the most depths that a sweep tries."""
_PRIOR_INERTIA = 0.2
"""The gain that it takes to leave a reliable prior."""
_SURE = 0.35
"""Evidence above which a pixel is not in doubt."""
_CORRECTION_CELLS = 80
"""Along the longer side. The prior is bent towards the matches, smoothly over a few of these."""
_CORRECTION_TOLERANCES = (0.02, 0.003, 0.001)
"""Of the depth, for each round of that fit."""
_UNMATCHED = 0.15
"""Evidence below which a pixel has found nothing."""
_EDGE_PX = 2
"""Pixels this near a depth edge are in doubt."""


def _borrowing(*rings: tuple[int, int]) -> list[Move]:
    """From the pixels at these offsets and at their quarter turns."""
    return [Move(*turn) for x, y in rings for turn in ((x, y), (-y, x), (-x, -y), (y, -x))]


_SETTLE = [
    *_borrowing((1, 0), (3, 3), (9, 0)),
    Move(tilt=2),
    Move(tilt=1),
    Move(shake_px=1, tilt=0.5),
    Move(tilt=0.25),
]
"""After a sweep."""
_NUDGES = [Move(shake_px=1.5), Move(tilt=1), Move(shake_px=0.5, tilt=0.3)]
"""Small changes of the best plane so far."""
_LEAPS = [Move(shake_px=4), Move(shake_px=10)]
"""Large ones."""
_PASSES = [
    [[*_borrowing((2, 0), (9, 9)), *_LEAPS], [*_borrowing((1, 1), (5, 0)), *_NUDGES]],
    [[*_borrowing((3, 3), (20, 0)), *_LEAPS], [*_borrowing((1, 0), (6, 3)), *_NUDGES]],
]
"""The moves of each pass, for even and for odd rounds."""


def _ladder(own: PlaneMap) -> list[Move]:
    low, high = own.unit / own.overlap.far, own.unit / own.overlap.near
    steps = int(np.clip(high - low, *_SWEEP_STEPS))
    return [Move(disparity=rung, shake_px=(high - low) / steps / 2) for rung in np.linspace(low, high, steps)]


def sweep(level: Level, index: int) -> None:
    """Try planes at even steps of inverse depth, then let the good ones tilt and spread."""
    own = level.maps[index]
    ladder = _ladder(own)
    own.planes[0] = ladder[0].disparity
    everywhere = torch.ones_like(own.confidence, dtype=torch.bool)
    level.update(index, level.choose(index, [ladder, _SETTLE, _SETTLE], everywhere)[0], own.confidence)


@dataclass(frozen=True)
class Round:
    number: int
    """In the first, the planes have just come from a smaller size, and lack the prior's detail."""
    searches: bool
    """A search leaves planes a little rough, so the last round of all does none."""
    sweeps_again: bool
    """Textured pixels that have not matched try all depths: a smaller size may have lost a thin thing."""
    subject: Subject | None
    """If given, only pixels within its outline look for other planes."""


def improve(level: Level, index: int, guide: Guide | None, matches: Sequence[Matches], round_: Round) -> None:
    """Choose better planes, measure them against the photos, and smooth the result."""
    own = level.maps[index]
    expected, reliability = own.planes, torch.zeros_like(own.confidence)
    if guide is not None:
        # A little weight everywhere keeps what coarser sizes found where this one finds nothing.
        weight, reliability = own.evidence + 0.003, guide.reliability
        expected = guide.expectation(own.planes[0], weight, _CORRECTION_CELLS, _CORRECTION_TOLERANCES)
        if not round_.number:
            differs = (expected[0] / own.planes[0] - 1).abs() > 0.005
            taken = reliability > 0.5
            planes = torch.where(taken, expected, own.planes)
            own.evidence = own.evidence * ~(taken & differs)
            level.update(index, planes, own.confidence)
    backing = own.confidence
    if round_.searches:
        level.follow_drift(index)
        backing = _search(
            level, index, guide, expected, carried_planes(level, index, matches), reliability, round_
        )

    measures = own.measures = level.measure(index)
    own.evidence = measures.trust * measures.precision / (measures.precision + 0.5)
    handed_on = _HANDED_ON[len(own.overlap.neighbours) == 1]
    confidence = torch.maximum(
        measures.trust, torch.maximum(PRIOR_CONFIDENCE * reliability, handed_on * backing)
    )
    level.update(index, smoothed(own, measures, guide, expected[0]), confidence)


def _search(
    level: Level,
    index: int,
    guide: Guide | None,
    offered: Tensor,
    carried: Tensor,
    reliability: Tensor,
    round_: Round,
) -> Tensor:
    """Let pixels take other planes, and return the confidence (H, W) of the pixels that back each."""
    own = level.maps[index]
    near_edge = dilated(cut_pixels(joined(own.planes)), _EDGE_PX)
    active = (
        near_edge
        | ((reliability < 0.5) & (pooled(own.evidence[None], 2)[0] < _SURE))
        | ((offered[0] - own.planes[0]).abs() > 2)
    )
    active |= (carried[0] - own.planes[0]) > 2
    if round_.subject is not None:
        active &= round_.subject.outline(own.camera, level.device)
        if own.mask is not None:
            active &= dilated(own.mask, 2)
    offered = torch.zeros_like(offered) if guide is None else offered
    inertia = _PRIOR_INERTIA * reliability * ~near_edge * (0 if guide is None else guide.authority)
    band = torch.zeros_like(offered) if guide is None else guide.band(offered[0])
    if len(own.overlap.neighbours) == 1:
        # With more, a pixel is seldom hidden from all, and one that matches none is as likely in front.
        behind, pull = fill_from_behind(level, index)
        hidden = (pull > 0) & (reliability < 0.5)
        active |= hidden
        offered = torch.where(hidden, behind, offered)
        band = torch.where(hidden, torch.stack([behind[0], behind[0], pull]), band)
    if round_.sweeps_again:
        unmatched = (
            (pooled(own.evidence[None], 1)[0] < _UNMATCHED)
            & (own.measures.texture > 0.5)
            & (reliability < 0.5)
        )
        own.planes = level.choose(index, [_ladder(own)], unmatched, [], inertia, band)[0]
    first, second = _PASSES[round_.number % len(_PASSES)]
    planes, backing = level.choose(
        index,
        [[Move(offer=1), Move(offer=2), *first], [*second, Move(offer=1)]],
        active,
        [offered, carried],
        inertia,
        band,
    )
    own.planes = planes
    return backing
