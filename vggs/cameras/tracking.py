"""Finding a patch of one photo in another: affine Lucas-Kanade, and its normalised correlation.

Pixel centres are at index + 0.5. A warp (2, 3) takes an offset (x, y, 1) from a patch's centre to a pixel.
"""

from typing import NamedTuple

import cv2
import numba
import numpy as np

from vggs.scene.camera import Camera
from vggs.scene.pictures import resize_photo

_RADIUS = 5
"""A patch has this many samples on each side of its centre."""
_SIDE = 2 * _RADIUS + 1
"""Samples across a patch."""
_SPACING_PX = 1.25
"""Between samples."""
PATCH_PX = _SIDE * _SPACING_PX
"""A patch's width."""
_BLUR_PX = 0.7
"""Photos are smoothed by this much, so that the samples miss nothing between them."""
_SHAPE_DAMPING = 0.6
"""Holds back a step's change of shape, which a small patch fixes less well than its shift."""
_SETTLED_PX = 0.02
"""Tracking ends with a step shorter than this."""
_HOPELESS = 0.45
"""Tracking is given up if the correlation is below this after two steps."""
_LEAST_NOISE = 0.01
"""The share of a patch's variance that is taken to be noise, however well it correlates."""
_INDEPENDENT_SAMPLES = 15.0
"""Neighbouring samples share their noise, so a patch is worth only this many."""
STEPS = 8
"""The most steps that a patch takes."""

compiled = numba.njit(cache=True, nogil=True, fastmath=True, error_model="numpy")
"""The decorator of this package's loops."""


class Tracked(NamedTuple):
    warps: np.ndarray
    """(N, 2, 3); the last column is where the patch's centre lies."""
    correlation: np.ndarray
    """(N,) in [-1, 1]; -1 for a patch that is not wholly inside both photos."""
    precision: np.ndarray
    """(N, 2, 2) the inverse covariance of the centre, in the second photo's pixels."""


def grey_photo(image: np.ndarray, camera: Camera) -> np.ndarray:
    """(H, W) uint8 at the camera's size."""
    return resize_photo(cv2.cvtColor(image, cv2.COLOR_RGB2GRAY), (camera.width, camera.height))


def smoothed(grey: np.ndarray) -> np.ndarray:
    """(H, W) float32: a grey photo, ready to be tracked in."""
    return cv2.GaussianBlur(grey.astype(np.float32), (0, 0), _BLUR_PX)


def texture(photo: np.ndarray) -> np.ndarray:
    """(H, W) the root mean square slope of each pixel's patch in its flattest direction, in grey levels."""
    x, y = (cv2.Sobel(photo, cv2.CV_32F, *order, ksize=1, scale=0.5) for order in ((1, 0), (0, 1)))
    xx, xy, yy = (cv2.GaussianBlur(product, (0, 0), PATCH_PX / 5) for product in (x * x, x * y, y * y))
    return np.sqrt(((xx + yy) / 2 - np.sqrt(((xx - yy) / 2) ** 2 + xy**2)).clip(0))


def track(
    source: np.ndarray, target: np.ndarray, pixels: np.ndarray, warps: np.ndarray, steps: int = STEPS
) -> Tracked:
    """Move the patches at `pixels` (N, 2) of a `smoothed` photo to where they fit another, from `warps`.

    With no steps, they are compared where they are.
    """
    count = len(pixels)
    tracked = Tracked(np.array(warps, np.float64, order="C"), np.zeros(count), np.zeros((count, 2, 2)))
    _track_all(source, target, np.ascontiguousarray(pixels, np.float64), steps, *tracked)
    return tracked


@compiled
def _track_all(
    source: np.ndarray,
    target: np.ndarray,
    pixels: np.ndarray,
    steps: int,
    warps: np.ndarray,
    correlation: np.ndarray,
    precision: np.ndarray,
) -> None:
    for index in range(len(pixels)):
        correlation[index] = track_patch(source, target, pixels[index], steps, warps[index], precision[index])


@compiled
def _sample(photo: np.ndarray, warp: np.ndarray, radius: int, values: np.ndarray) -> bool:
    """Fill `values` with a patch's rows, bilinearly. False if it leaves the photo."""
    height, width = photo.shape
    for axis, size in enumerate((width, height)):
        reach = radius * _SPACING_PX * (abs(warp[axis, 0]) + abs(warp[axis, 1]))
        if warp[axis, 2] - reach < 0.51 or warp[axis, 2] + reach > size - 0.51:
            return False
    step_x, step_y = np.float32(warp[0, 0] * _SPACING_PX), np.float32(warp[1, 0] * _SPACING_PX)
    side = 2 * radius + 1
    for row in range(side):
        down = (row - radius) * _SPACING_PX
        x = np.float32(warp[0, 2] + warp[0, 1] * down - radius * step_x - 0.5)
        y = np.float32(warp[1, 2] + warp[1, 1] * down - radius * step_y - 0.5)
        for column in range(side):
            # The bounds also hold a warp that is not finite inside the photo.
            left, top = min(np.uint32(x), np.uint32(width - 2)), min(np.uint32(y), np.uint32(height - 2))
            across, below = x - np.float32(left), y - np.float32(top)
            upper = photo[top, left] + across * (photo[top, left + 1] - photo[top, left])
            lower = photo[top + 1, left] + across * (photo[top + 1, left + 1] - photo[top + 1, left])
            values[np.uint32(row * side + column)] = upper + below * (lower - upper)
            x, y = x + step_x, y + step_y
    return True


@compiled
def _dot(first: np.ndarray, second: np.ndarray) -> float:
    total = np.float32(0)
    for index in range(len(first)):
        total += first[index] * second[index]
    return float(total)


@compiled
def _normalise(values: np.ndarray) -> float:
    """To a mean of 0 and a length of 1. Returns the length that was divided by."""
    total = np.float32(0)
    for index in range(len(values)):
        total += values[index]
    for index in range(len(values)):
        values[index] -= total / np.float32(len(values))
    length = np.sqrt(_dot(values, values)) + 1e-3
    for index in range(len(values)):
        values[index] *= np.float32(1 / length)
    return length


@compiled
def _invert(matrix: np.ndarray) -> None:
    """In place, by Gauss-Jordan elimination; it must be positive definite."""
    size = len(matrix)
    for pivot in range(size):
        scale, matrix[pivot, pivot] = 1 / matrix[pivot, pivot], 1.0
        for column in range(size):
            matrix[pivot, column] *= scale
        for row in range(size):
            if row != pivot:
                factor, matrix[row, pivot] = matrix[row, pivot], 0.0
                for column in range(size):
                    matrix[row, column] -= factor * matrix[pivot, column]


@compiled
def _template(padded: np.ndarray, rows: np.ndarray, covariance: np.ndarray) -> None:
    """From a patch with a rim: its derivatives by the warp in rows[:6], and itself in rows[6]."""
    template, wide = rows[6], _SIDE + 2
    for row in range(_SIDE):
        for column in range(_SIDE):
            at, index = (row + 1) * wide + column + 1, row * _SIDE + column
            template[index] = padded[at]
            for axis, stride in enumerate((1, wide)):
                slope = (padded[at + stride] - padded[at - stride]) / (2 * _SPACING_PX)
                rows[3 * axis, index] = slope * (column - _RADIUS) * _SPACING_PX
                rows[3 * axis + 1, index] = slope * (row - _RADIUS) * _SPACING_PX
                rows[3 * axis + 2, index] = slope
    length = _normalise(template)
    for first in range(6):
        # A change of brightness or contrast is no reason to move.
        scale = np.float32(_normalise(rows[first]) / length)
        along = np.float32(_dot(rows[first], template))
        for index in range(len(template)):
            rows[first, index] = scale * (rows[first, index] - along * template[index])
        for second in range(first + 1):
            covariance[first, second] = covariance[second, first] = _dot(rows[first], rows[second])
        covariance[first, first] += 1e-4 if first % 3 == 2 else _SHAPE_DAMPING
    _invert(covariance)


@compiled
def track_patch(
    source: np.ndarray,
    target: np.ndarray,
    pixel: np.ndarray,
    steps: int,
    warp: np.ndarray,
    precision: np.ndarray,
) -> float:
    """One patch of `track`, by inverse compositional steps. Writes `warp` and `precision`."""
    padded, rows = np.empty((_SIDE + 2) ** 2, np.float32), np.empty((8, _SIDE**2), np.float32)
    scratch = np.zeros((10, 6))
    covariance, pull, step, upright = scratch[:6], scratch[6], scratch[7], scratch[8].reshape(2, 3)
    upright[0, 0], upright[1, 1], upright[0, 2], upright[1, 2] = 1, 1, pixel[0], pixel[1]
    if not _sample(source, upright, _RADIUS + 1, padded):
        return -1.0
    _template(padded, rows, covariance)
    template, patch, correlation, moved = rows[6], rows[7], -1.0, 1.0
    for taken in range(steps + 1):
        if not _sample(target, warp, _RADIUS, patch):
            return -1.0
        _normalise(patch)
        correlation = _dot(patch, template)
        if taken == steps or moved < _SETTLED_PX or (taken >= 2 and correlation < _HOPELESS):
            break
        for index in range(6):
            pull[index] = _dot(rows[index], patch) / max(correlation, _HOPELESS)
        for index in range(6):
            limit, total = 1.5 if index % 3 == 2 else 0.2, 0.0
            for other in range(6):
                total += covariance[index, other] * pull[other]
            step[index] = min(max(total, -limit), limit)
        for axis in range(2):
            first, second = warp[axis, 0], warp[axis, 1]
            for column in range(3):
                warp[axis, column] -= first * step[column] + second * step[3 + column]
        moved = max(abs(step[2]), abs(step[5]), abs(step[0]) + abs(step[1]) + abs(step[3]) + abs(step[4]))
    noise = (2 * (1 - correlation) + _LEAST_NOISE) / _INDEPENDENT_SAMPLES
    for row in range(2):
        for column in range(2):
            total = 0.0
            for first in range(2):
                for second in range(2):
                    total += (
                        warp[row, first] * covariance[3 * first + 2, 3 * second + 2] * warp[column, second]
                    )
            precision[row, column] = noise * total + (1e-9 if row == column else 0.0)
    _invert(precision)
    return correlation
