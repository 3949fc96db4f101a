"""Large regions that cannot be matched: a wall, which a plane spans, or a backdrop, which is no surface."""

import math
from collections.abc import Sequence
from typing import NamedTuple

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
"""A region with this share between or on confirmed pixels needs no help."""
_FAINT_SHARE = 0.05
"""With more confirmed pixels inside it, a region has a faint texture, and those stay."""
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
"""Of a wall's area: what must hang on it. Nothing does on a sky or a backdrop."""
_STILL_WINDOW = 5, 5
"""In which two photos are compared at the same place."""
_LEAST_TURN = math.radians(4)
"""Between cameras that turn less, whatever is far away stays in place."""
_STILL_SHARE = 0.2
"""Of the textured pixels. Fewer stay in place by chance, or by lying on the axis of the turn."""


class PlainRegions(NamedTuple):
    walls: Tensor
    """(3, H, W) planes; 0 outside walls."""
    backdrop: Tensor
    """(H, W) bool."""


def plain_regions(own: PlaneMap, vouched: Tensor, kept: Tensor) -> PlainRegions:
    """The large plain regions that are mostly not `kept` (H, W). What a mask holds is no backdrop."""
    grey, disparity = own.colors[0].cpu().numpy(), own.planes[0].cpu().numpy()
    known, covered = vouched.cpu().numpy(), kept.cpu().numpy()
    spread = cv2.morphologyEx(cv2.GaussianBlur(grey, (3, 3), 0), cv2.MORPH_GRADIENT, _square(1))
    plain = cv2.morphologyEx((spread < _PLAIN_LEVELS).view(np.uint8), cv2.MORPH_OPEN, _square(2))
    _, labels, boxes, _ = cv2.connectedComponentsWithStats(plain, connectivity=4)
    walls, backdrop = np.zeros((3, *grey.shape), np.float32), np.zeros(grey.shape, bool)
    for label in np.flatnonzero(boxes[1:, cv2.CC_STAT_AREA] > _LARGE_SHARE * grey.size) + 1:
        left, top, width, height = boxes[label, :4]
        left, top = max(left - 2 * _RIM_PX, 0), max(top - 2 * _RIM_PX, 0)
        box = np.s_[top : top + height + 4 * _RIM_PX, left : left + width + 4 * _RIM_PX]
        region = labels[box] == label
        inner = cv2.erode(region.view(np.uint8), _square(_RIM_PX)) > 0
        if covered[box][region].mean() > _KEPT_SHARE:
            continue
        # An outline's gradient reaches into the region, which keeps its colour up to the outline.
        nearby = cv2.dilate(np.where(region, grey[box], -np.inf).astype(np.float32), _square(_RIM_PX))
        region |= np.abs(grey[box] - nearby) < 2 * _PLAIN_LEVELS
        plane = _wall(region, disparity[box], known[box])
        if plane is None:
            backdrop[box] |= (
                region & ~(known[box] & inner)
                if known[box][inner].sum() > _FAINT_SHARE * inner.sum()
                else region
            )
        else:
            rows, columns = np.nonzero(region)
            walls[0][box][region] = (plane[0] + plane[1] * columns + plane[2] * rows).clip(0)
            walls[1][box][region], walls[2][box][region] = plane[1:]
    found = PlainRegions(*(torch.from_numpy(each).to(vouched.device) for each in (walls, backdrop)))
    return found if own.mask is None else found._replace(backdrop=found.backdrop & ~own.mask)


def still_pixels(own: PlaneMap, neighbours: Sequence[PlaneMap]) -> Tensor:
    """(H, W) bool: what stays in place in the photos while the cameras turn, as a room behind a turntable."""
    grey = own.colors[0].cpu().numpy()
    variance = cv2.blur(grey**2, _STILL_WINDOW) - cv2.blur(grey, _STILL_WINDOW) ** 2
    textured, still = variance > _PLAIN_LEVELS**2 / 2, np.zeros(grey.shape, np.uint8)
    for other in neighbours:
        turn = np.arccos(np.clip((np.trace(own.camera.rotation @ other.camera.rotation.T) - 1) / 2, -1, 1))
        if other.colors.shape == own.colors.shape and turn > _LEAST_TURN:
            change = grey - other.colors[0].cpu().numpy()
            change = cv2.blur(change**2, _STILL_WINDOW) - cv2.blur(change, _STILL_WINDOW) ** 2
            same = change < 0.1 * variance + 2 * own.noise
            if (same & textured).sum() > _STILL_SHARE * textured.sum():
                still |= cv2.morphologyEx(same.view(np.uint8), cv2.MORPH_OPEN, _square(2))
    return torch.from_numpy(cv2.dilate(still, _square(2)) > 0).to(own.colors.device)


def _square(radius: int) -> np.ndarray:
    return np.ones((2 * radius + 1, 2 * radius + 1), np.uint8)


def _wall(region: np.ndarray, disparity: np.ndarray, known: np.ndarray) -> np.ndarray | None:
    """Disparity at pixel (0, 0) and its slopes, if the known pixels on a region's rim make it a wall."""
    rows, columns = np.nonzero((cv2.dilate(region.view(np.uint8), _square(_RIM_PX)) > 0) & known)
    some = slice(None, None, math.ceil(len(rows) / _RIM_SAMPLES) or 1)
    rows, columns = rows[some], columns[some]
    others = cv2.connectedComponents((~region).view(np.uint8))[1]
    outer = np.concatenate([[0], others[0], others[-1], others[:, 0], others[:, -1]])
    islands = known & ~np.isin(others, outer)
    if islands.sum() < 3:
        return None

    design, values = np.stack([np.ones(len(rows)), columns, rows], 1), disparity[rows, columns]
    triples = np.random.default_rng(0).integers(len(rows), size=(_TRIALS, 3))
    planes = (np.linalg.pinv(design[triples]) @ values[triples, None])[..., 0]
    ahead = (values - planes @ design.T) / (_ON_PLANE_SHARE * values)
    on_plane = np.abs(ahead[np.argmax((np.abs(ahead) < 1).sum(1) - 3 * (ahead < -2).sum(1))]) < 1
    for _ in range(3):
        plane = np.linalg.lstsq(design[on_plane], values[on_plane])[0]
        ahead = (values - design @ plane) / (_ON_PLANE_SHARE * values)
        on_plane = np.abs(ahead) < 1
    if on_plane.sum() < 3 or np.mean(ahead < -2) > _MOST_BEHIND:
        return None
    down, across = np.nonzero(islands)
    flush = (
        np.abs((plane[0] + plane[1] * across + plane[2] * down) / disparity[islands] - 1)
        < 2 * _ON_PLANE_SHARE
    )
    sizes = np.bincount(others[islands])
    if sizes[np.bincount(others[islands], flush) > _FLUSH_SHARE * sizes].sum() < _LEAST_HUNG * region.sum():
        return None
    hull = cv2.convexHull(np.stack([columns, rows], 1)[on_plane].astype(np.int32))
    spanned = cv2.fillConvexPoly(np.zeros(region.shape, np.uint8), hull, (1,))[region].mean()
    return plane if spanned > _LEAST_SPANNED else None
