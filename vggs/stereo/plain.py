"""Large regions that cannot be matched: a wall, which a plane spans, or a backdrop, which is no surface."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import cv2
import numpy as np
import torch
from torch import Tensor

from vggs.stereo.level import PlaneMap

_PLAIN_LEVELS = 5
"""A pixel is plain if the greys of those adjacent to it, slightly blurred, span fewer levels."""
_LARGE_SHARE = 0.004
"""Of the photo: a smaller plain region is left to the pixels around it."""
_KEPT_SHARE = 0.6
"""A region with this share between or on confirmed pixels needs no help, unless it is vast."""
_VAST_SHARE, _VAGUE_SHARE = 0.02, 0.3
"""A region is vast from this share of the photo. With less of it confirmed, each view guesses other lumps."""
_FAINT_SHARE = 0.02
"""With more confirmed pixels inside it, a region has a faint texture."""
FAINT_TOLERANCE = 0.02
"""Of the depth: how far such matches scatter about their plane, gloss included."""
_RIM_PX = 3
"""A window this near an outline matches it, on whichever side its middle lies."""
_TRIALS = 200
"""Planes through three random points of a region's rim."""
_RIM_SAMPLES = 1500
"""The points that they are held against."""
_ON_PLANE_SHARE = 0.012
"""Of the depth. Pictures and skirting boards stand a little out from a wall."""
_MOST_BEHIND = 0.1
"""Of the rim. Things may stand in front of a wall, but not behind it."""
_LEAST_SPANNED = 0.15
"""Of a wall: what the hull of the rim's points on its plane must cover."""
_FLUSH_SHARE = 0.85
"""A thing that a region surrounds hangs on it if this share of it lies on the plane. A subject bulges."""
_LEAST_HUNG = 0.003
"""Of a wall's area: what must hang on it, and be most of what it surrounds. Nothing hangs on a sky."""
_STILL_WINDOW = 5, 5
"""In which two photos are compared at the same place."""
_LEAST_TURN = math.radians(4)
"""Between cameras that turn less, whatever is far away stays in place."""
_STILL_SHARE = 0.2
"""Of the textured pixels. Fewer stay in place by chance, or by lying on the axis of the turn."""


@dataclass(frozen=True, eq=False)
class FlatRegion:
    """A plain region of one view that lies on a plane."""

    pixels: np.ndarray
    """(H, W) bool."""
    points: np.ndarray
    """(N, 3) the matches in it and on its rim that lie on the plane, in the world."""
    around: np.ndarray
    """(M, 3) if it has faint matches, all that are in it and on its rim: they tell how it is bent."""


def plain_regions(own: PlaneMap, vouched: Tensor, kept: Tensor) -> tuple[list[FlatRegion], Tensor]:
    """Of the large plain regions, mostly not `kept` or `vouched` (H, W): the flat ones, and the backdrop."""
    grey, disparity = own.colors[0].cpu().numpy(), own.planes[0].cpu().numpy()
    known, covered = vouched.cpu().numpy(), kept.cpu().numpy()
    spread = cv2.morphologyEx(cv2.GaussianBlur(grey, (3, 3), 0), cv2.MORPH_GRADIENT, _square(1))
    plain = cv2.morphologyEx((spread < _PLAIN_LEVELS).view(np.uint8), cv2.MORPH_OPEN, _square(2))
    _, labels, boxes, _ = cv2.connectedComponentsWithStats(plain, connectivity=4)
    flat, backdrop = [], np.zeros(grey.shape, bool)
    for label in np.flatnonzero(boxes[1:, cv2.CC_STAT_AREA] > _LARGE_SHARE * grey.size) + 1:
        left, top, width, height = boxes[label, :4]
        left, top = max(left - 2 * _RIM_PX, 0), max(top - 2 * _RIM_PX, 0)
        box = np.s_[top : top + height + 4 * _RIM_PX, left : left + width + 4 * _RIM_PX]
        region = labels[box] == label
        inner = cv2.erode(region.view(np.uint8), _square(_RIM_PX)) > 0
        is_covered = covered[box][region].mean() > _KEPT_SHARE
        is_vague = region.sum() > _VAST_SHARE * grey.size and known[box][region].mean() < _VAGUE_SHARE
        if is_covered and not is_vague:
            continue
        # An outline's gradient reaches into the region, which keeps its colour up to the outline.
        nearby = cv2.dilate(np.where(region, grey[box], -np.inf).astype(np.float32), _square(_RIM_PX))
        region |= np.abs(grey[box] - nearby) < 2 * _PLAIN_LEVELS
        faint = known[box] & inner
        faint &= faint.sum() > _FAINT_SHARE * inner.sum()
        if (support := _plane_support(region, disparity[box], known[box], faint)) is None:
            backdrop[box] |= region & ~faint & (not is_covered)
        else:
            pixels = np.zeros_like(backdrop)
            pixels[box] = region
            points = own.camera.unproject(own.unit / disparity)[box]
            around = (cv2.dilate(region.view(np.uint8), _square(_RIM_PX)) > 0) & known[box] & faint.any()
            flat.append(FlatRegion(pixels, points[support], points[around]))
    dropped = torch.from_numpy(backdrop).to(vouched.device)
    return flat, dropped if own.mask is None else dropped & ~own.mask


def still_pixels(own: PlaneMap, neighbours: Sequence[PlaneMap]) -> Tensor:
    """(H, W) bool: what stays in place in the photos while the cameras turn, as a room behind a turntable."""
    grey = own.colors[0].cpu().numpy()
    variance = cv2.blur(grey**2, _STILL_WINDOW) - cv2.blur(grey, _STILL_WINDOW) ** 2
    textured, still = variance > _PLAIN_LEVELS**2 / 2, np.zeros(grey.shape, bool)
    for other in neighbours:
        turn = np.arccos(np.clip((np.trace(own.camera.rotation @ other.camera.rotation.T) - 1) / 2, -1, 1))
        if other.colors.shape == own.colors.shape and turn > _LEAST_TURN:
            change = grey - other.colors[0].cpu().numpy()
            change = cv2.blur(change**2, _STILL_WINDOW) - cv2.blur(change, _STILL_WINDOW) ** 2
            same = change < 0.1 * variance + 2 * own.noise
            if (same & textured).sum() > _STILL_SHARE * textured.sum():
                still |= cv2.morphologyEx(same.view(np.uint8), cv2.MORPH_OPEN, _square(2)) > 0
    return torch.from_numpy(cv2.dilate(still.view(np.uint8), _square(2)) > 0).to(own.colors.device)


def _square(radius: int) -> np.ndarray:
    return np.ones((2 * radius + 1, 2 * radius + 1), np.uint8)


def _plane_support(
    region: np.ndarray, disparity: np.ndarray, known: np.ndarray, faint: np.ndarray
) -> tuple[np.ndarray, np.ndarray] | None:
    """Rows and columns of known pixels that put a region on a plane; None if it may be a backdrop.

    It is a surface if it has `faint` matches of its own, or if flat things hang on it.
    """
    rows, columns = np.nonzero((cv2.dilate(region.view(np.uint8), _square(_RIM_PX)) > 0) & known)
    some = slice(None, None, math.ceil(len(rows) / _RIM_SAMPLES) or 1)
    rows, columns = rows[some], columns[some]
    others = cv2.connectedComponents((~region).view(np.uint8))[1]
    outer = np.concatenate([[0], others[0], others[-1], others[:, 0], others[:, -1]])
    islands = known & ~np.isin(others, outer)
    if len(rows) < 3 or not (islands.any() or faint.any()):
        return None

    tolerance = FAINT_TOLERANCE if faint.any() else _ON_PLANE_SHARE
    design, values = np.stack([np.ones(len(rows)), columns, rows], 1), disparity[rows, columns]
    triples = np.random.default_rng(0).integers(len(rows), size=(_TRIALS, 3))
    planes = (np.linalg.pinv(design[triples]) @ values[triples, None])[..., 0]
    ahead = (values - planes @ design.T) / (tolerance * values)
    on_plane = np.abs(ahead[np.argmax((np.abs(ahead) < 1).sum(1) - (ahead < -2).sum(1))]) < 1
    for _ in range(3):
        plane = np.linalg.lstsq(design[on_plane], values[on_plane])[0]
        ahead = (values - design @ plane) / (tolerance * values)
        on_plane = np.abs(ahead) < 1
    if on_plane.sum() < 3:
        return None
    down, across = np.arange(region.shape[0])[:, None], np.arange(region.shape[1])
    flush = np.abs((plane[0] + plane[1] * across + plane[2] * down) / disparity - 1) < 2 * tolerance
    sizes = np.bincount(others[islands], minlength=1)
    hung = sizes[np.bincount(others[islands], flush[islands], 1) > _FLUSH_SHARE * sizes].sum()
    is_wall = hung > max(_LEAST_HUNG * region.sum(), sizes.sum() / 2) and np.mean(ahead < -2) < _MOST_BEHIND
    if not (is_wall or (faint.any() and on_plane.mean() > 0.5 and flush[faint].mean() > 0.5)):
        return None
    hull = cv2.convexHull(np.stack([columns, rows], 1)[on_plane].astype(np.int32))
    spanned = cv2.fillConvexPoly(np.zeros(region.shape, np.uint8), hull, (1,))[region].mean()
    return (rows[on_plane], columns[on_plane]) if spanned > _LEAST_SPANNED else None
