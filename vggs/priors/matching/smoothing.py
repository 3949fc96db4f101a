"""One surface from noisy matches and a shape to follow: a screened Poisson solve that stops at edges."""

import torch
from torch import Tensor

from vggs.priors.matching.guide import Guide
from vggs.priors.matching.planes import AXES, Pairs, continuity, ends, midway, onto_pixels, with_slopes
from vggs.priors.matching.tune import T


def smooth(
    planes: Tensor,
    colors: Tensor,
    step: Tensor,
    precision: Tensor,
    trust: Tensor,
    guide: Guide | None,
    iterations: int,
) -> Tensor:
    """Planes that follow the photos where these speak, and the prior's shape, else their own, elsewhere.

    Args:
        planes: (3, H, W).
        step: (H, W) change of disparity that the photos ask for.
        precision: (H, W) its inverse variance.
        trust: (H, W) in [0, 1], how well the photos confirm the planes.
    """
    disparity = planes[0]
    joined = continuity(planes)
    own = _blurred(planes[1:], joined, T("blur", 1))
    links, weights, misses = [], [], []
    for axis, link, slope in zip(AXES, joined, own, strict=True):
        wanted, stiffness = (
            midway(slope, axis),
            T("stiff0", 2.0)
            * (T("aff0", 0.05) + 1 / (1 + colors.diff(dim=axis).square().sum(0) / T("aff", 10.0) ** 2)),
        )
        if guide is not None:
            whole = guide.whole[-1 - axis]
            wanted = torch.lerp(wanted, guide.planes[0].diff(dim=axis), whole)
            stiffness = stiffness + whole * (
                T("stiff1", 10.0) * midway(guide.flatness, axis) + T("stiff2", 0.5)
            )
            # Only photos that confirm both sides may tear a surface that the prior holds to be whole.
            link = torch.maximum(
                link, (2 * whole - 1) * (1 - 2 * torch.minimum(*ends(trust, axis))).clamp_min(0)
            )
        links.append(link)
        weights.append(link * stiffness)
        misses.append(wanted - disparity.diff(dim=axis))
    change = solve(
        step, precision + T("hold", 0.01), (weights[0], weights[1]), (misses[0], misses[1]), iterations
    )
    planes = with_slopes((disparity + change).clamp_min(1e-3), (links[0], links[1]), planes)
    planes[1:] = _blurred(planes[1:], (links[0], links[1]), T("oblur", 2))
    return planes


def solve(values: Tensor, precision: Tensor, weights: Pairs, differences: Pairs, iterations: int) -> Tensor:
    """The map u (H, W) that minimises sum precision * (u - values)^2 + sum weights * (diff u - differences)^2.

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
