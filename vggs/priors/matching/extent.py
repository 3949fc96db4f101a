"""Which pixels hold a surface: those that something vouches for, and those joined to them closely enough."""

import torch
from torch import Tensor
from torch.nn import functional

from vggs.priors.matching.level import Measures, Sheet
from vggs.priors.matching.planes import AXES, Pairs, continuity, dilated, ends, resampled
from vggs.priors.matching.tune import T

_REACH = 0.08
"""Of the photo's longer side: how far a surface is carried past what vouches for it."""


def confirmed(sheet: Sheet, measures: Measures) -> Tensor:
    """(H, W) bool: trusted pixels, without the specks that match by chance."""
    links = _joined(sheet)
    cut = torch.zeros_like(measures.trust, dtype=torch.bool)
    for axis, link in zip(AXES, links, strict=True):
        ends(cut, axis)[0].logical_or_(~link)
    crowd = functional.avg_pool2d(measures.trust[None], 4, ceil_mode=True)
    cores = (resampled(crowd[0], cut.shape) > T("conf", 0.4)) & ~dilated(cut, T("core", 2))
    return flood(cores, links, 10) & (measures.trust > T("conf2", 0.3))


def surface_extent(sheet: Sheet, measures: Measures, vouched: Tensor) -> Tensor:
    """(H, W) bool. Holes in the `vouched` (H, W) pixels are closed; their rim grows only where that is safe."""
    links = _joined(sheet)
    steps = round(_REACH * max(vouched.shape))
    plausible = vouched | (measures.conflict < 0.5)
    reached = flood(vouched, _within(links, plausible), steps)
    rim = flood(~reached & plausible, _within(links, ~vouched), steps)
    # A textured pixel that no neighbour sees had no chance to match; a plain one may be sky.
    excused = (measures.exposure < 0.5) & dilated(measures.texture > 0.6, 2)
    if sheet.mask is not None:
        excused |= sheet.mask
    return (reached & ~rim) | flood(vouched, _within(links, (reached & ~rim) | (excused & plausible)), steps)


def flood(seeds: Tensor, links: Pairs, steps: int) -> Tensor:
    """(H, W) bool: the pixels within about so many steps of a seed, along links."""
    reached = seeds.to(torch.uint8)
    for _ in range(steps):
        for axis, link in zip(AXES, links, strict=True):
            first, second = ends(reached, axis)
            passed = (first | second).bitwise_and_(link.view(torch.uint8))
            first |= passed
            second |= passed
    return reached.bool()


def _joined(sheet: Sheet) -> Pairs:
    across, down = continuity(sheet.planes)
    return across > 0.5, down > 0.5


def _within(links: Pairs, pixels: Tensor) -> Pairs:
    across, down = (
        link & torch.logical_and(*ends(pixels, axis)) for axis, link in zip(AXES, links, strict=True)
    )
    return across, down
