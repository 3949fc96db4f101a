"""SIFT features, and nearest neighbours among them."""

from dataclasses import astuple, dataclass
from functools import cached_property

import cv2
import numpy as np
from scipy.spatial import KDTree

_CONTRAST = 0.01
_TILT = 1.8
_TILT_DIRECTIONS_DEG = (0, 45, 90, 135)
_UNWARPED = np.eye(2)
_CHUNK = 1024
_SAME_SPOT_PX = 1.5


@dataclass(frozen=True, eq=False)
class Features:
    pixels: np.ndarray
    """(N, 2), with pixel centres at index + 0.5."""
    sizes: np.ndarray
    """(N,) in pixels."""
    descriptors: np.ndarray
    """(N, 128) float32, of unit length."""

    def coarsest(self, count: int) -> np.ndarray:
        """The descriptors of the largest features."""
        return self.descriptors[np.argsort(-self.sizes, kind="stable")[:count]]

    @cached_property
    def spots(self) -> np.ndarray:
        """(N,) for each feature, the first of those at its place: SIFT repeats one for each orientation."""
        return KDTree(self.pixels).query(self.pixels, k=8, distance_upper_bound=_SAME_SPOT_PX)[1].min(1)

    def with_tilted(self, grey: np.ndarray, count: int) -> "Features":
        """These, then up to `count` from each of four squeezed copies of the photo, as in ASIFT."""
        parts, blurred = [self], cv2.GaussianBlur(grey, (0, 0), 0.6)
        for angle in np.radians(_TILT_DIRECTIONS_DEG):
            turn = np.array([[np.cos(angle), np.sin(angle)], [-np.sin(angle), np.cos(angle)]])
            parts.append(detect(blurred, count, turn / [[_TILT], [1]]))
        return Features(*(np.concatenate(arrays) for arrays in zip(*map(astuple, parts), strict=True)))


def detect(grey: np.ndarray, count: int, warp: np.ndarray = _UNWARPED) -> Features:
    """Up to `count` features of a uint8 photo, found in a copy under the linear `warp` (2, 2)."""
    corners = np.array([[0, 0], [0, 1], [1, 0], [1, 1]]) * np.subtract(grey.shape[::-1], 1) @ warp.T
    offset, size = -corners.min(0), tuple(int(side) + 1 for side in np.ptp(corners, axis=0))
    affine = np.column_stack([warp, offset])
    warped = cv2.warpAffine(grey, affine, size, borderMode=cv2.BORDER_REPLICATE)
    sift = cv2.SIFT.create(count, contrastThreshold=_CONTRAST, enable_precise_upscale=True)
    keypoints, histograms = sift.detectAndCompute(warped, None)
    table = np.array([(*point.pt, point.size, point.angle) for point in keypoints]).reshape(-1, 4)
    histograms = np.asarray(histograms if keypoints else np.zeros((0, 128)), np.float32)

    pixels = (table[:, :2] - offset) @ np.linalg.inv(warp).T + 0.5
    # RootSIFT: dot products of these compare the histograms by Hellinger's kernel.
    descriptors = np.sqrt(histograms / histograms.sum(1, keepdims=True).clip(1))
    # OpenCV's order depends on its threads.
    order = np.lexsort(table.T)
    order = order[((pixels[order] > 0) & (pixels[order] < grey.shape[::-1])).all(1)]
    return Features(pixels[order], table[order, 2], descriptors[order])


def nearest_neighbours(
    first: np.ndarray, second: np.ndarray, second_pixels: np.ndarray | None = None
) -> tuple[np.ndarray, np.ndarray]:
    """Mutually nearest descriptors (M, 2), and the ratio (M,) of their distance to the runner-up's.

    With `second_pixels`, a runner-up at the winner's own spot is passed over: it is the same feature again.
    """
    if not len(first) or not len(second):
        return np.zeros((0, 2), int), np.zeros(0)
    nearest, best, runner_up = np.zeros(len(first), int), np.zeros(len(first)), np.zeros(len(first))
    column_best = np.zeros(len(second), np.float32)
    for start in range(0, len(first), _CHUNK):
        chunk = slice(start, start + _CHUNK)
        similarity = first[chunk] @ second.T
        rows = np.arange(len(similarity))
        np.maximum(column_best, similarity.max(0), out=column_best)
        nearest[chunk] = similarity.argmax(1)
        best[chunk] = similarity[rows, nearest[chunk]]
        (rows,) = np.nonzero(best[chunk] >= column_best[nearest[chunk]])
        similarity, winners = similarity[rows], nearest[chunk][rows]
        similarity[np.arange(len(rows)), winners] = 0
        if second_pixels is not None:
            x, y = (np.abs(axis[winners, None] - axis) for axis in second_pixels.T.astype(np.float32))
            similarity[np.maximum(x, y) < 2 * _SAME_SPOT_PX] = 0
        runner_up[start + rows] = similarity.max(1)
    (mutual,) = np.nonzero(best >= column_best[nearest])
    ratios = np.sqrt((1 - best[mutual]).clip(0) / (1 - runner_up[mutual]).clip(1e-6))
    return np.column_stack([mutual, nearest[mutual]]), ratios
