"""What is done to one view at one size: a sweep to start from nothing, and a round of improvement."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from vggs.stereo.guide import Guide
from vggs.stereo.hidden import fill_from_behind
from vggs.stereo.level import Level, Move, Sheet, rings
from vggs.stereo.planes import cut_pixels, dilated, joined
from vggs.stereo.smoothing import smoothed

PRIOR_FIRMNESS = 0.7
"""Of a pixel that only the prior vouches for; and how much firmness a pixel hands on to one that it backs."""
_SWEEP_STEPS = (16, 128)
_INERTIA = 0.02
_PRIOR_INERTIA = 0.2
_SURE = 0.6
"""Evidence above which a pixel is not in doubt."""
_CORRECTION_CELLS = 80
_CORRECTION_TOLERANCES = (0.02, 0.003, 0.001)


def _borrowing(straight: Sequence[int], diagonal: Sequence[int]) -> list[Move]:
    return [Move(right, down) for right, down in rings(straight, diagonal)]


_SETTLE = [
    *_borrowing((1, 3, 9), (5,)),
    Move(tilt=2),
    Move(tilt=1),
    Move(shake_px=1, tilt=0.5),
    Move(tilt=0.25),
]
_PASSES = _borrowing((2, 12), (20,)), _borrowing((1, 6), (3,))
_NUDGES = [Move(offered=True), Move(shake_px=1.5), Move(tilt=1), Move(shake_px=0.5, tilt=0.3)]
_LEAPS = [Move(shake_px=4), Move(shake_px=10)]


def _ladder(sheet: Sheet) -> list[Move]:
    low, high = sheet.unit / sheet.overlap.far, sheet.unit / sheet.overlap.near
    steps = int(np.clip(high - low, *_SWEEP_STEPS))
    return [Move(disparity=rung, shake_px=(high - low) / steps / 2) for rung in np.linspace(low, high, steps)]


def sweep(level: Level, index: int) -> None:
    """Try planes at even steps of inverse depth, then let the good ones tilt and spread; twice."""
    sheet = level.sheets[index]
    ladder = _ladder(sheet)
    sheet.planes[0] = ladder[0].disparity
    nothing, everywhere = torch.zeros_like(sheet.planes), torch.ones_like(sheet.firmness, dtype=torch.bool)
    for moves in 2 * (ladder, _SETTLE, _SETTLE):
        level.update(
            index, level.choose(index, moves, nothing[0], nothing, nothing, everywhere)[0], nothing[0]
        )


@dataclass(frozen=True)
class Round:
    fresh: bool
    """The planes have just come from a smaller size, and lack the prior's detail."""
    finest: bool
    """Only pixels that are in doubt look for other planes."""
    search: bool
    """If false, none do."""
    fill_hidden: bool
    """No network says what lies where the neighbours cannot see."""


def improve(level: Level, index: int, guide: Guide | None, round_: Round) -> None:
    """Choose better planes, measure them against the photos, and smooth the result."""
    sheet = level.sheets[index]
    expected, reliability = sheet.planes, torch.zeros_like(sheet.firmness)
    if guide is not None:
        # A little weight everywhere keeps what coarser sizes found where this one finds nothing.
        weight, reliability = sheet.evidence + 0.003, guide.reliability
        expected = guide.expectation(sheet.planes[0], weight, _CORRECTION_CELLS, _CORRECTION_TOLERANCES)
        if round_.fresh:
            knows_better = (sheet.evidence > 0.3) & ((expected[0] / sheet.planes[0] - 1).abs() > 0.005)
            planes = torch.where(knows_better | (reliability < 0.5), sheet.planes, expected)
            level.update(index, planes, sheet.firmness)
    backing = _search(level, index, guide, expected, reliability, round_) if round_.search else reliability

    measures = level.measure(index)
    sheet.evidence = measures.trust * measures.precision / (measures.precision + 0.5)
    firmness = torch.maximum(measures.trust, PRIOR_FIRMNESS * torch.maximum(reliability, backing))
    level.update(index, smoothed(sheet, measures, guide, expected[0]), firmness)


def _search(
    level: Level, index: int, guide: Guide | None, offered: Tensor, reliability: Tensor, round_: Round
) -> Tensor:
    """Let pixels take other planes, and return the firmness (H, W) of the pixels that back each."""
    sheet = level.sheets[index]
    near_edge = dilated(cut_pixels(joined(sheet.planes)), 3)
    active = (
        _in_doubt(sheet, offered[0], reliability, near_edge) if round_.finest else torch.ones_like(near_edge)
    )
    inertia = _INERTIA + _PRIOR_INERTIA * reliability * ~near_edge
    tether = torch.zeros_like(offered) if guide is None else guide.tether(offered[0])
    if round_.fill_hidden and sheet.overlap.neighbours:
        behind, pull = fill_from_behind(level, index)
        hidden = (pull > 0) & (reliability < 0.5)
        offered = torch.where(hidden, behind, offered)
        tether = torch.where(hidden, torch.stack([behind[0], behind[0], pull]), tether)
    changes = _NUDGES if round_.finest and guide is not None else _NUDGES + _LEAPS
    for borrowing in _PASSES:
        planes, backing = level.choose(index, borrowing + changes, inertia, offered, tether, active)
        level.update(index, planes, sheet.firmness)
    return backing


def _in_doubt(sheet: Sheet, expected: Tensor, reliability: Tensor, near_edge: Tensor) -> Tensor:
    """(H, W) bool. What lies outside a mask is never meshed, so it may stay rough."""
    doubtful = ((reliability < 0.5) & (sheet.evidence < _SURE)) | ((expected - sheet.planes[0]).abs() > 2)
    return near_edge | (doubtful if sheet.mask is None else doubtful & sheet.mask)
