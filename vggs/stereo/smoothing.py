"""One surface from noisy matches and a shape to follow: a screened Poisson solve that stops at edges."""

import torch
from torch import Tensor
from torch.nn import functional

from vggs.stereo.guide import Guide
from vggs.stereo.level import Measures, PlaneMap
from vggs.stereo.planes import (
    AXES,
    Pairs,
    continuity,
    ends,
    midway,
    onto_pixels,
    pooled,
    with_slopes,
)
from vggs.utils.kernels.language import LANES, Array, Value, lanes, load, maximum, store
from vggs.utils.kernels.launch import kernel

# Weights are inverse variances of disparity, like the photos' precision, which is 1 to 10 on good texture.
_OWN_STIFFNESS = 1.6
"""Of a pair of one colour, towards the slope of the planes around it."""
_PRIOR_STIFFNESS = 15.0
"""Of a pair where the prior is flat, towards the prior's slope."""
_ANCHOR = 0.015
"""Of a pixel, towards the corrected prior: over a long way, plain regions return to it."""
_HOLD = 0.01
"""Of a pixel, towards where it is."""
_COLOR_EDGE = 10.0
"""Grey levels between two pixels at which their stiffness halves."""
_ITERATIONS = 24
"""Of the solver, in each round."""
_GRAIN_SCALES = 1, 2, 4
"""In pixels."""
_GRAIN_PX = 0.1
"""Of disparity: bends this strong are half noise."""
_DAMPING = 0.15
"""Keeps the checkerboard, which plain Jacobi flips for ever, from ringing."""


def smoothed(own: PlaneMap, measures: Measures, guide: Guide | None, expected: Tensor) -> Tensor:
    """Planes (3, H, W) that follow the photos where these speak, else the prior's shape or their own.

    Args:
        expected: (H, W) the corrected prior's disparity, if there is a guide.
    """
    disparity = own.planes[0]
    precision, pull = measures.precision + _HOLD, measures.precision * measures.step
    if guide is not None:
        stray = expected - disparity
        anchor = _ANCHOR * guide.reliability / (1 + (stray / (0.005 * expected + 0.5)).square())
        precision, pull = precision + anchor, pull + anchor * stray

    links = list(continuity(own.planes))
    slopes = _blurred(own.planes[1:], links, passes=1)
    weights, misses = [], []
    for number, axis in enumerate(AXES):
        wanted = midway(slopes[number], axis)
        contrast = own.colors.diff(dim=axis).square().sum(0) / _COLOR_EDGE**2
        stiffness = _OWN_STIFFNESS * (0.05 + 1 / (1 + contrast))
        if guide is not None:
            whole = guide.whole[number]
            wanted = torch.lerp(wanted, guide.planes[0].diff(dim=axis), whole)
            stiffness += (
                _PRIOR_STIFFNESS
                * midway(guide.authority, axis)
                * whole
                * (0.05 + midway(guide.flatness, axis))
            )
            # Only photos that confirm both sides may tear a surface that the prior holds to be whole.
            unconfirmed = (1 - 2 * torch.minimum(*ends(measures.trust, axis))).clamp_min(0)
            links[number] = torch.maximum(links[number], (2 * whole - 1) * unconfirmed)
        weights.append(links[number] * stiffness)
        misses.append(wanted - disparity.diff(dim=axis))

    change = solve(pull / precision, precision, weights, misses, _ITERATIONS)
    planes = with_slopes((disparity + change).clamp_min(1e-3), links, own.planes)
    planes[1:] = _blurred(planes[1:], links, passes=2)
    return planes


def without_grain(own: PlaneMap, guide: Guide | None) -> Tensor:
    """Planes (3, H, W) without the bends that are no larger than the noise of matching.

    At each scale, a second difference is taken out unless those around it are strong: so planes, edges and
    clear detail stay as they are. What an accurate prior shapes has no grain, and is left alone.
    """
    disparity, share = own.planes[0].clone(), 0.5 if guide is None else 0.5 * (1 - guide.given)
    for reach in _GRAIN_SCALES:
        for axis in AXES:
            if (length := disparity.shape[axis] - 2 * reach) > 0:
                before, middle, after = (disparity.narrow(axis, step * reach, length) for step in range(3))
                bend = torch.zeros_like(disparity)
                bend.narrow(axis, reach, length).copy_((before + after) / 2 - middle)
                strength = pooled((bend / _GRAIN_PX).square_()[None], 2)[0]
                disparity += share * bend / (1 + strength.square_())
    # That also flattens whatever is evenly curved, so its smooth part is given back.
    disparity -= pooled((disparity - own.planes[0])[None], _GRAIN_SCALES[-1] + 2)[0] * (2 * share)
    links = continuity(own.planes)
    planes = with_slopes(disparity.clamp_min_(1e-3), links, own.planes)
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
    links, current, previous = _padded_links(weights), torch.zeros_like(values), torch.zeros_like(values)
    for iteration in range(iterations):
        momentum = 1 + iteration / (iteration + 4)
        _relax.over(
            values.numel(), links, *values.shape, source, diagonal, _DAMPING, momentum, current, previous
        )
        current, previous = previous, current
    return current


def _blurred(values: Tensor, links: Pairs, passes: int) -> Tensor:
    """Maps (C, H, W) averaged over linked pixels."""
    count, padded_links = 1 + onto_pixels(links[0], -1) + onto_pixels(links[1], -2), _padded_links(links)
    for _ in range(passes):
        before, values = values, torch.zeros_like(values)
        for old, new in zip(before, values, strict=True):
            _relax.over(old.numel(), padded_links, *old.shape, old, count, 0.0, 1.0, old, new)
    return values


def _padded_links(weights: Pairs) -> Tensor:
    """(2, H, W) each pixel's weights to the next across and the next down; 0 where there is none."""
    return torch.stack([functional.pad(weights[0], (0, 1)), functional.pad(weights[1], (0, 0, 0, 1))])


@kernel()
def _relax(
    program: Value,
    links: Array,
    height: Value,
    width: Value,
    source: Array,
    diagonal: Array,
    damping: Value,
    momentum: Value,
    current: Array,
    previous: Array,
) -> None:
    """One step of Jacobi's iteration from `current`, written over the step before it."""
    pixel, count = program * LANES + lanes(LANES), width * height
    inside = pixel < count
    left, up = inside & (pixel > 0), inside & (pixel >= width)
    total = load(source, pixel, inside)
    total += load(links, pixel, inside) * load(current, pixel + 1, pixel + 1 < count)
    total += load(links, pixel - 1, left) * load(current, pixel - 1, left)
    total += load(links, pixel + count, inside) * load(current, pixel + width, pixel + width < count)
    total += load(links, pixel + count - width, up) * load(current, pixel - width, up)
    total /= maximum(load(diagonal, pixel, inside), 1e-20)
    total += damping * (load(current, pixel, inside) - total)
    before = load(previous, pixel, inside)
    store(previous, pixel, before + momentum * (total - before), inside)
