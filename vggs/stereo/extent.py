"""Which pixels hold a surface: those that something vouches for, and those joined to them closely enough."""

import math

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from vggs.stereo.level import PlaneMap
from vggs.stereo.planes import AXES, Pairs, cut_pixels, ends, joined, nearest, pooled
from vggs.utils.filters import dilated

_LABELLED_PIXELS = 400_000
"""Pieces are found on the host, in maps of about this size."""
_CELLS = 100
"""Along the longer side of the coarse grid on which distances are judged."""
_GAP_CELLS = 4
"""Gaps up to twice this wide are closed."""
_REACH = 0.06
"""Of the longer side: how far a surface is carried past what vouches for it."""
_LARGE_PIECE = 400.0
"""In trusted pixels. The largest piece that unrelated photos were seen to match had 140."""
_RIM = 2
"""Pixels added all round."""
_PINHOLE_PX = 2
"""Holes up to twice this wide are filled."""
_RIM_SHARE, _RIM_PX = 0.5, 1.0
"""If this share of the pixels around lie on one plane, to within this much disparity."""
_SMALL_PIECE = 8.0
"""In trusted pixels. A smaller piece never counts."""
_LEAST_VOUCHED = 0.3
"""Of a piece."""


def confirmed(own: PlaneMap) -> Tensor:
    """(H, W) bool: trusted pixels, without the patches that match by chance.

    Chance makes only small pieces of surface, so a small one counts only at the depths of large ones nearby.
    """
    links, measures = joined(own.planes), own.measures
    mass = _mass_of_pieces(cut_pixels(links), measures.trust * (pooled(measures.trust[None], 3)[0] > 0.5))
    large = mass > min(_LARGE_PIECE, 0.04 * mass.numel())
    disparity = own.planes[0]
    spans = _coarse(
        torch.stack([torch.where(large, disparity, 0), torch.where(large, -disparity, -math.inf)])
    )
    highest, lowest = nearest(dilated(spans, 2 * _GAP_CELLS), own.camera)
    cores = large | ((mass > _SMALL_PIECE) & (disparity < 1.02 * highest) & (disparity > -0.98 * lowest))
    return flood(cores, links, 4) & (measures.trust > 0.3)


def surface_extent(own: PlaneMap, vouched: Tensor, margin: Tensor) -> Tensor:
    """(H, W) bool: the `vouched` pixels, and what joins them in gaps, in the `margin`, or where safe."""
    links, measures = joined(own.planes), own.measures
    near = dilated(_coarse(vouched[None].float()) > 0, _GAP_CELLS)
    between = nearest((~dilated(~near, _GAP_CELLS + 1)).float(), own.camera)[0] > 0
    # A textured pixel that no neighbour sees had no chance to match; a plain one may be sky.
    unseen = (measures.visibility < 0.5) & dilated(measures.texture > 0.6, 2)
    if own.mask is not None:
        unseen |= own.mask
    calm = ~dilated(cut_pixels(links), 3) & (own.confidence > 0.05)
    allowed = vouched | margin | ((between | (unseen & calm)) & (measures.conflict < 0.75))
    reached = flood(vouched, within(links, allowed), round(_REACH * max(vouched.shape)))
    # A piece that is nearly all guesswork goes, with the few matches that it grew from.
    unfounded = _mass_of_pieces(cut_pixels(links) | ~reached, vouched.float() - _LEAST_VOUCHED * reached) < 0
    return flood(reached & ~flood(unfounded, links, 4), links, _RIM)


def with_holes_filled(planes: Tensor, kept: Tensor) -> tuple[Tensor, Tensor]:
    """The planes (3, H, W) and `kept` (H, W), where each small hole takes the plane that its rim lies on."""
    holes = ~dilated(~dilated(kept, _PINHOLE_PX), _PINHOLE_PX) & ~kept
    rows, columns = holes.nonzero().T
    steps = torch.arange(-_PINHOLE_PX - 1, _PINHOLE_PX + 2, device=kept.device)
    down, right = torch.cartesian_prod(steps, steps).T[..., None]
    y, x = (rows + down).clamp(0, kept.shape[0] - 1), (columns + right).clamp(0, kept.shape[1] - 1)
    rim, known = planes[:, y, x], kept[y, x]
    rim[0] -= rim[1] * (x - columns) + rim[2] * (y - rows)
    agrees = (rim[0] - rim[0].where(known, torch.nan).nanmedian(0).values).abs().lt(_RIM_PX) & known
    means = (rim * agrees).sum(1) / agrees.sum(0)
    good = (agrees.sum(0) > _RIM_SHARE * known.sum(0)) & (means[0] > 0)
    planes, kept = planes.clone(), kept.clone()
    planes[:, rows[good], columns[good]], kept[rows[good], columns[good]] = means[:, good], True
    return planes, kept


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


def within(links: Pairs, pixels: Tensor) -> Pairs:
    """The links whose ends are both among the pixels (H, W)."""
    return links[0] & torch.logical_and(*ends(pixels, -1)), links[1] & torch.logical_and(*ends(pixels, -2))


def _coarse(values: Tensor) -> Tensor:
    """Maps (C, H, W) as the largest value in each cell."""
    scale = min(1, _CELLS / max(values.shape[1:]))
    return functional.adaptive_max_pool2d(values, [math.ceil(side * scale) for side in values.shape[1:]])


def _mass_of_pieces(cut: Tensor, weight: Tensor) -> Tensor:
    """(H, W) the sum of `weight` over the piece of surface that each pixel lies in; 0 on the cuts."""
    height, width = cut.shape
    stride = max(1, round(math.sqrt(height * width / _LABELLED_PIXELS)))
    blocked, mass = (
        functional.max_pool2d(torch.stack([cut.float(), weight]), stride, ceil_mode=True).cpu().numpy()
    )
    labels = cv2.connectedComponents((blocked == 0).view(np.uint8), connectivity=4)[1]
    totals = np.bincount(labels.ravel(), mass.ravel()).astype(np.float32)
    totals[0] = 0
    spread = torch.from_numpy(totals[labels]).to(cut.device)
    return spread.repeat_interleave(stride, 0).repeat_interleave(stride, 1)[:height, :width]
