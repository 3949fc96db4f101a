"""SIFT features, whose nearest neighbours seed the dense matches."""

from typing import NamedTuple

import cv2
import numpy as np

from vggs.cameras.growing import Seeds
from vggs.scene.pictures import resize_photo

_CONTRAST = 0.01
"""SIFT's threshold. It is low, since only the strongest features are kept anyway."""
_TILT = 1.8
"""How much a squeezed copy of a photo is squeezed."""
_DISTINCT_RATIO = 0.9
"""A match's distance is at most this share of the runner-up's."""
_CHUNK = 128
"""Features that are compared at once, so that their similarities stay in the cache."""


class Features(NamedTuple):
    pixels: np.ndarray
    """(N, 2), with pixel centres at index + 0.5."""
    frames: np.ndarray
    """(N, 2, 2) each feature's axes in the photo."""
    descriptors: np.ndarray
    """(N, 128) float32, of unit length."""

    @classmethod
    def joined(cls, *parts: "Features") -> "Features":
        return cls(*map(np.concatenate, zip(*parts, strict=True)))


def _turns(angles: np.ndarray) -> np.ndarray:
    cos, sin = np.cos(angles), np.sin(angles)
    return np.stack([cos, -sin, sin, cos], -1).reshape(*np.shape(angles), 2, 2)


def detect(grey: np.ndarray, count: int, scale: float = 1.0, tilt_deg: float | None = None) -> Features:
    """Up to `count` features of a uint8 photo.

    Args:
        scale: look in a copy of this relative size.
        tilt_deg: and squeezed in this direction, as in ASIFT: it then looks as it would from further round.
    """
    size = np.maximum(np.round(np.multiply(grey.shape[::-1], scale)), 1).astype(int)
    copy, to_photo = resize_photo(grey, tuple(size)), np.divide(grey.shape[::-1], size)
    warp, offset = np.eye(2), np.zeros(2)
    if tilt_deg is not None:
        warp = _turns(np.radians(-tilt_deg))
        corners = np.array([[0, 0], [0, 1], [1, 0], [1, 1]]) * (size - 1) @ warp.T
        offset, size = -corners.min(0), np.ptp(corners, axis=0).round().astype(int) + 1
        copy = cv2.warpAffine(
            copy, np.column_stack([warp, offset]), tuple(size), borderValue=int(copy.mean())
        )
        copy = resize_photo(copy, (max(round(size[0] / _TILT), 1), size[1]))
        squeeze = np.array([copy.shape[1] / size[0], 1])
        warp, offset = warp * squeeze[:, None], (offset + 0.5) * squeeze - 0.5
    sift = cv2.SIFT.create(count, contrastThreshold=_CONTRAST, enable_precise_upscale=True)
    keypoints, histograms = sift.detectAndCompute(copy, None)
    table = np.array([(*point.pt, point.size, point.angle) for point in keypoints]).reshape(-1, 4)
    histograms = np.asarray(histograms if keypoints else np.zeros((0, 128)), np.float32)

    back = np.linalg.inv(warp)
    pixels = ((table[:, :2] - offset) @ back.T + 0.5) * to_photo
    frames = to_photo[:, None] * back @ _turns(np.radians(table[:, 3])) * table[:, 2, None, None]
    # RootSIFT: dot products of these compare the histograms by Hellinger's kernel.
    descriptors = np.sqrt(histograms / histograms.sum(1, keepdims=True).clip(1))
    # OpenCV's order depends on its threads.
    order = np.lexsort(table.T)
    order = order[((pixels[order] > 0) & (pixels[order] < grey.shape[::-1])).all(1)]
    return Features(pixels[order], frames[order], descriptors[order])


def match(first: Features, second: Features) -> Seeds:
    """The mutually nearest features that are distinct, the most distinct first."""
    if not len(first.pixels) or not len(second.pixels):
        return Seeds(np.zeros((0, 2)), np.zeros((0, 2, 3)))
    nearest, (best, runner_up) = np.zeros(len(first.pixels), int), np.zeros((2, len(first.pixels)))
    column_best = np.zeros(len(second.pixels), np.float32)
    for start in range(0, len(nearest), _CHUNK):
        chunk = slice(start, start + _CHUNK)
        similarity = first.descriptors[chunk] @ second.descriptors.T
        np.maximum(column_best, similarity.max(0), out=column_best)
        nearest[chunk] = similarity.argmax(1)
        winners = np.arange(len(similarity)), nearest[chunk]
        best[chunk], similarity[winners] = similarity[winners], 0
        runner_up[chunk] = similarity.max(1)
    (rows,) = np.nonzero(best >= column_best[nearest])
    nearest, ratios = nearest[rows], np.sqrt((1 - best[rows]).clip(0) / (1 - runner_up[rows]).clip(1e-6))
    kept = np.argsort(ratios, kind="stable")[: np.count_nonzero(ratios < _DISTINCT_RATIO)]
    rows, nearest = rows[kept], nearest[kept]
    shapes = second.frames[nearest] @ np.linalg.inv(first.frames[rows])
    return Seeds(first.pixels[rows], np.dstack([shapes, second.pixels[nearest]]))
