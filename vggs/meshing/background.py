"""Where the subject's surroundings end, and a background begins that is not worth a mesh."""

import math
from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np
from torch.nn.functional import max_pool2d

from vggs.meshing.depth_map import DepthMap
from vggs.scene.camera import Camera
from vggs.scene.surface import depth_slopes

_NEAR, _ROOM = 2.0, 5.0
"""In subject depths. All stays up to the first, and nothing unconfirmed beyond the second."""
_SHARE_PER_DOUBLING = 0.05
"""Between the two, doubling the depth must gain this share of the pixels. Walls do; scraps do not."""
_SPECK = 0.001
"""A smaller share of a photo can match by chance."""
_LEAST_PARALLAX = math.radians(3)
"""For each subject depth of distance, since an error in depth grows as the distance over the parallax."""
_CONFIRMED = 0.5
"""The mean weight of a confirmed piece, counting 0 for a pixel that no other view resolves."""
_PROBES_PER_PIECE = 100
"""The pixels that are looked up in the other views."""
_MARGIN = 1.1
"""The limit lies this many times as far as what it must hold."""
_AGREEMENT = 0.03
"""Two views see the same surface if their depths differ by less than this share."""
_THUMBNAIL_PIXELS = 15_000
"""The size at which each view is examined."""


class _Thumbnail(NamedTuple):
    """Every `stride`-th pixel of a view, on the host. The arrays are flat."""

    camera: Camera
    stride: int
    depth: np.ndarray
    weight: np.ndarray
    """0 where there is no depth."""
    points: np.ndarray

    def look_up(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The indices of the points (N, 3) that are in view, and their pixels and depths."""
        camera = self.camera
        pixels, depth = camera.project(points)
        x, y = pixels.T
        seen = np.flatnonzero((depth > 0) & (x >= 0) & (x < camera.width) & (y >= 0) & (y < camera.height))
        return seen, y[seen].astype(int) * camera.width + x[seen].astype(int), depth[seen]


def _thumbnail(view: DepthMap) -> _Thumbnail:
    stride = max(1, math.isqrt(view.depth.numel() // _THUMBNAIL_PIXELS))
    small = view.strided(stride)
    depth = small.depth.cpu().numpy()
    weight = (depth > 0).astype(float)
    if small.weight is not None:
        weight *= small.weight.nan_to_num().clamp(0, 1).cpu().numpy()
    points = small.camera.unproject(depth).reshape(-1, 3)
    return _Thumbnail(small.camera, stride, depth.flatten(), weight.ravel(), points)


def surroundings_depth(views: Sequence[DepthMap]) -> float:
    """The depth that holds the subject, the floors and walls around it, and all that the photos confirm.

    Args:
        views: with depth 0 at the pixels that are left out.
    """
    thumbnails = [_thumbnail(view) for view in views]
    depths = np.concatenate([small.depth for small in thumbnails])
    weights = np.concatenate([small.weight for small in thumbnails])
    if not weights.any():
        return math.inf
    subject = float(np.quantile(depths, 0.5, weights=weights, method="inverted_cdf"))
    reach = filled = _filled_depth(depths[depths > 0], subject)
    for view, small in zip(views, thumbnails, strict=True):
        if small.depth.max() > reach:
            for piece in _pieces_beyond(filled, view, small):
                if _is_confirmed(piece, small, thumbnails, subject):
                    reach = max(reach, _MARGIN * float(np.quantile(small.depth[piece], 0.99)))
    return reach


def _filled_depth(depths: np.ndarray, subject: float) -> float:
    """How far back the scene fills enough of the photos to stay, confirmed or not."""
    near = _NEAR * subject
    limits = np.append(near, np.sort(depths[(depths > near) & (depths < _ROOM * subject)]))
    gain = np.arange(len(limits)) / len(depths) - _SHARE_PER_DOUBLING * np.log2(limits / near)
    return _MARGIN * float(limits[gain.argmax()])


def _pieces_beyond(depth: float, view: DepthMap, small: _Thumbnail) -> list[np.ndarray]:
    """The thumbnail's pixels in each stretch of far surface that no depth edge divides."""
    inverse = view.depth.reciprocal().nan_to_num_(posinf=0, neginf=0)
    edges = depth_slopes(inverse, view.camera.fx, 1)[1] | depth_slopes(inverse, view.camera.fy, 0)[1]
    cut = max_pool2d((edges | (view.depth <= depth))[None].float(), small.stride, ceil_mode=True)[0]
    labels = cv2.connectedComponents((cut == 0).byte().cpu().numpy(), connectivity=4)[1].ravel()
    pieces = np.split(labels.argsort(kind="stable"), np.bincount(labels).cumsum())[1:]
    return [piece for piece in pieces if len(piece) > _SPECK * labels.size]


def _is_confirmed(piece: np.ndarray, own: _Thumbnail, others: Sequence[_Thumbnail], subject: float) -> bool:
    """Whether the photos match there, and from places far enough apart to tell its depth."""
    probes = piece[:: math.ceil(len(piece) / _PROBES_PER_PIECE)]
    points, resolved = own.points[probes], np.zeros(len(probes), bool)
    for other in others:
        seen, pixel, depth = other.look_up(points)
        one, two = points[seen] - own.camera.center, points[seen] - other.camera.center
        parallax = np.arctan2(np.linalg.norm(np.cross(one, two), axis=1), (one * two).sum(1))
        agrees = np.abs(other.depth[pixel] - depth) < _AGREEMENT * depth
        resolved[seen] |= agrees & (parallax * subject > _LEAST_PARALLAX * depth)
    return bool((own.weight[probes] * resolved).mean() > _CONFIRMED)
