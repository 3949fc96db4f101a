"""One surface from noisy matches and a shape to follow: a screened Poisson solve that stops at edges."""

import torch
from torch import Tensor

from vggs.stereo.guide import Guide
from vggs.stereo.level import Measures, Sheet
from vggs.stereo.planes import (
    AXES,
    Pairs,
    continuity,
    ends,
    midway,
    onto_pixels,
    with_slopes,
)

# Weights are inverse variances of disparity, like the photos' precision, which is 1 to 10 on good texture.
_OWN_STIFFNESS = 2.0
"""Of a pair of one colour, towards the slope of the planes around it."""
_PRIOR_STIFFNESS = 10.0
"""Of a pair where the prior is flat, towards the prior's slope."""
_ANCHOR = 0.015
"""Of a pixel, towards the corrected prior: over a long way, plain regions return to it."""
_HOLD = 0.01
"""Of a pixel, towards where it is."""
_COLOR_EDGE = 10.0
_ITERATIONS = 24


def smoothed(sheet: Sheet, measures: Measures, guide: Guide | None, expected: Tensor) -> Tensor:
    """Planes (3, H, W) that follow the photos where these speak, else the prior's shape or their own.

    Args:
        expected: (H, W) the corrected prior's disparity, if there is a guide.
    """
    disparity = sheet.planes[0]
    precision, pull = measures.precision + _HOLD, measures.precision * measures.step
    if guide is not None:
        stray = expected - disparity
        anchor = _ANCHOR * guide.reliability / (1 + (stray / (0.005 * expected + 0.5)).square())
        precision, pull = precision + anchor, pull + anchor * stray

    links = list(continuity(sheet.planes))
    slopes = _blurred(sheet.planes[1:], links, passes=1)
    weights, misses = [], []
    for number, axis in enumerate(AXES):
        wanted = midway(slopes[number], axis)
        contrast = sheet.colors.diff(dim=axis).square().sum(0) / _COLOR_EDGE**2
        stiffness = _OWN_STIFFNESS * (0.05 + 1 / (1 + contrast))
        if guide is not None:
            whole = guide.whole[number]
            wanted = torch.lerp(wanted, guide.planes[0].diff(dim=axis), whole)
            stiffness += _PRIOR_STIFFNESS * whole * (0.05 + midway(guide.flatness, axis))
            # Only photos that confirm both sides may tear a surface that the prior holds to be whole.
            unconfirmed = (1 - 2 * torch.minimum(*ends(measures.trust, axis))).clamp_min(0)
            links[number] = torch.maximum(links[number], (2 * whole - 1) * unconfirmed)
        weights.append(links[number] * stiffness)
        misses.append(wanted - disparity.diff(dim=axis))

    change = solve(pull / precision, precision, weights, misses, _ITERATIONS)
    planes = with_slopes((disparity + change).clamp_min(1e-3), links, sheet.planes)
    planes[1:] = _blurred(planes[1:], links, passes=2)
    return planes


def solve(values: Tensor, precision: Tensor, weights: Pairs, differences: Pairs, iterations: int) -> Tensor:
    """The u (H, W) that minimises sum precision * (u - values)^2 + sum weights * (diff u - differences)^2.

    Jacobi's iteration with momentum, from 0: it needs no sums over the map, so it never waits on the
    device and does not depend on the number of threads. Each iteration carries news about a pixel further.
    """
    diagonal = precision + onto_pixels(weights[0], -1) + onto_pixels(weights[1], -2)
    source = precision * values
    for axis, weight, difference in zip(AXES, weights, differences, strict=True):
        first, second = ends(source, axis)
        first.addcmul_(weight, difference, value=-1)
        second.addcmul_(weight, difference)
    current, previous, total = torch.zeros_like(values), torch.zeros_like(values), torch.empty_like(values)
    for iteration in range(iterations):
        total.copy_(source)
        _add_neighbours(total, current, weights)
        # Damping keeps the checkerboard, which plain Jacobi flips for ever, from ringing.
        total.div_(diagonal).lerp_(current, 0.15)
        previous.lerp_(total, 1 + iteration / (iteration + 4))
        current, previous = previous, current
    return current


def _add_neighbours(total: Tensor, values: Tensor, weights: Pairs) -> Tensor:
    for axis, weight in zip(AXES, weights, strict=True):
        (total_first, total_second), (first, second) = ends(total, axis), ends(values, axis)
        total_first.addcmul_(weight, second)
        total_second.addcmul_(weight, first)
    return total


def _blurred(values: Tensor, links: Pairs, passes: int) -> Tensor:
    """Maps (C, H, W) averaged over linked pixels."""
    count = 1 + onto_pixels(links[0], -1) + onto_pixels(links[1], -2)
    for _ in range(passes):
        values = _add_neighbours(values.clone(), values, links).div_(count)
    return values
