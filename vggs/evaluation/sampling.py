"""The DTU protocol's grid of points on each triangle."""

import numba
import numpy as np

from vggs.utils.errors import VggsError

MAX_SAMPLES = 100_000_000
"""A mesh that needs more, 4 m² at DTU's spacing, is refused."""
_MAX_STEPS = 2.0**52
"""Along an edge. Past this, float64 cannot tell neighbouring cells apart."""


def sample_triangles(vertices: np.ndarray, faces: np.ndarray, spacing: float, box: np.ndarray) -> np.ndarray:
    """(N, 3) points a + u * (b - a) + v * (c - a) at the centres of a grid's cells, where u + v < 1.

    Only those in `box` (2, 3) are made, so a huge triangle costs no more than its part in there.
    """
    mesh = np.ascontiguousarray(vertices, np.float64), np.ascontiguousarray(faces, np.int64)
    count = _sample(*mesh, spacing, box, np.empty((0, 3)))
    if count > MAX_SAMPLES:
        raise VggsError(
            f"the mesh needs more than {MAX_SAMPLES:,} samples, far more surface than a scan has; "
            "remove its stray triangles"
        )
    samples = np.empty((count, 3))
    _sample(*mesh, spacing, box, samples)
    return samples


@numba.njit(inline="always")
def _narrow(low: float, high: float, slope: float, bound: float) -> tuple[float, float]:
    """The part of [low, high] where slope * t <= bound."""
    if slope > 0:
        return low, min(high, bound / slope)
    if slope < 0:
        return max(low, bound / slope), high
    return low, high if bound >= 0 else -1.0


@numba.njit(inline="always")
def _cells(low: float, high: float, steps: float) -> tuple[int, int]:
    """The range of the cells of [0, 1] whose centres lie in [low, high]."""
    if not low <= high:
        return 0, 0
    return int(np.ceil(low * steps - 0.5)), int(np.floor(high * steps - 0.5)) + 1


@numba.njit
def _feasible_u(limits: np.ndarray) -> tuple[float, float]:
    """The u in [0, 1] at which some v has p * u + q * v <= r for each row (p, q, r), by eliminating v."""
    low, high = 0.0, 1.0
    for i in range(len(limits)):
        p, q, r = limits[i, 0], limits[i, 1], limits[i, 2]
        if q == 0:
            low, high = _narrow(low, high, p, r)
        for j in range(len(limits)):
            if q > 0 > limits[j, 1]:
                slope, bound = limits[j, 0] * q - p * limits[j, 1], limits[j, 2] * q - r * limits[j, 1]
                low, high = _narrow(low, high, slope, bound)
    return low, high


@numba.njit(cache=True)
def _sample(vertices: np.ndarray, faces: np.ndarray, spacing: float, box: np.ndarray, out: np.ndarray) -> int:
    """Count the samples, and write them if `out` has rows."""
    count = 0
    limits = np.zeros((8, 3))
    limits[6, 1] = -1  # v >= 0
    limits[7] = 1  # u + v <= 1
    along_u, along_v = limits[:3, 0], limits[:3, 1]
    for face in range(len(faces)):
        corner = vertices[faces[face, 0]]
        length_u2 = length_v2 = area2 = 0.0
        for k in range(3):
            along_u[k] = vertices[faces[face, 1], k] - corner[k]
            along_v[k] = vertices[faces[face, 2], k] - corner[k]
            limits[3 + k, 0], limits[3 + k, 1] = -along_u[k], -along_v[k]
            limits[k, 2], limits[3 + k, 2] = box[1, k] - corner[k], corner[k] - box[0, k]
        for k in range(3):
            length_u2 += along_u[k] ** 2
            length_v2 += along_v[k] ** 2
            area2 += (
                along_u[(k + 1) % 3] * along_v[(k + 2) % 3] - along_u[(k + 2) % 3] * along_v[(k + 1) % 3]
            ) ** 2
        if not 0 < area2 < np.inf:
            continue
        # Steps are longer on a skewed triangle, so that each cell has an area of about spacing².
        length_u, length_v = np.sqrt(length_u2), np.sqrt(length_v2)
        step = spacing * np.sqrt(length_u * length_v / np.sqrt(area2))
        steps_u, steps_v = np.floor(length_u / step), np.floor(length_v / step)
        if not (0 < steps_u < _MAX_STEPS and 0 < steps_v < _MAX_STEPS):
            continue
        low, high = _feasible_u(limits)
        first_row, end_row = _cells(low, high, steps_u)
        if max(count, end_row - first_row) > MAX_SAMPLES:
            return MAX_SAMPLES + 1
        for row in range(first_row, end_row):
            u = (row + 0.5) / steps_u
            low, high = 0.0, 1.0
            for k in range(6):
                low, high = _narrow(low, high, limits[k, 1], limits[k, 2] - limits[k, 0] * u)
            first, end = _cells(low, min(high, 1 - u + 1 / steps_v), steps_v)
            # Centres often fall on the long edge, where the protocol's own rounding decides.
            while end > first and u + (end - 0.5) / steps_v >= 1:
                end -= 1
            if len(out):
                for column in range(first, end):
                    v = (column + 0.5) / steps_v
                    for k in range(3):
                        out[count + column - first, k] = along_u[k] * u + along_v[k] * v + corner[k]
            count += end - first
    return count
