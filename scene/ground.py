"""The large planes that bound a scene: its ground, a table, a wall."""

from typing import NamedTuple

import numpy as np

_TRIALS, _MOST_POINTS = 400, 2000
"""Planes that are tried, and points that each is tried on."""
_THICKNESS = 0.004
"""Of a plane, as a share of the points' distance from the cameras."""
_GROUND_SHARE = 0.1
"""The ground holds at least this share of the points."""
_BURIED = 0.5
"""It may have this many points under it for each on it, as a table has."""


class Plane(NamedTuple):
    point: np.ndarray
    normal: np.ndarray
    """Of unit length, towards the cameras."""

    def height(self, points: np.ndarray) -> np.ndarray:
        return (points - self.point) @ self.normal


def planes_under(centers: np.ndarray, points: np.ndarray) -> list[Plane]:
    """Up to three large planes with all cameras (V, 3) and most points (N, 3) on one side, largest first."""
    if len(points) < 30:
        return []
    rng, planes = np.random.default_rng(0), []
    middle = centers.mean(0)
    points, centers = points[:: len(points) // _MOST_POINTS + 1] - middle, centers - middle
    thickness = _THICKNESS * np.median(np.linalg.norm(points - centers[0], axis=1))
    free = points
    for _ in range(3):
        first, second, third = rng.choice(free, (3, _TRIALS))
        tried = np.cross(second - first, third - first)
        lengths = np.linalg.norm(tried, axis=1)
        counts = (np.abs(free @ tried.T - (first * tried).sum(1)) < thickness * lengths).sum(0)
        best = counts.argmax()
        if counts[best] < max(_GROUND_SHARE * len(points), 10):
            break
        origin, normal = first[best], tried[best] / lengths[best]
        for _ in range(4):
            on_it = np.abs((free - origin) @ normal) < thickness
            origin = free[on_it].mean(0)
            normal = np.linalg.svd(free[on_it] - origin, full_matrices=False)[2][2]
        normal = -normal if origin @ normal > 0 else normal
        buried = ((points - origin) @ normal < -5 * thickness).sum()
        if ((centers - origin) @ normal > 0).all() and buried < _BURIED * on_it.sum():
            planes.append(Plane(origin + middle, normal))
        if not len(free := free[np.abs((free - origin) @ normal) > 2 * thickness]):
            break
    return planes
