"""Which way is up, from how the cameras were held and from the ground that they see."""

from collections.abc import Sequence

import numpy as np

from vggs.scene.camera import Camera

_TRIALS, _MOST_POINTS = 400, 2000
"""Planes that are tried, and points that each is tried on."""
_THICKNESS = 0.004
"""Of a plane, as a share of the points' distance from the cameras."""
_GROUND_SHARE = 0.1
"""The ground holds at least this share of the points."""
_BURIED = 0.5
"""It may have this many points under it for each on it, as a table has."""
_ROLL_DEG = 12.0
"""The ground's normal may leave the cameras this far from level, as a root mean square."""
_UPSIDE_DOWN = np.sin(np.radians(15))
"""A photo's own up may point this far below the horizon, as when looking straight down."""
_WALL_DEG = 20.0
"""A plane that the photos face to within this angle may be a wall as well as the ground."""


def up_direction(cameras: Sequence[Camera], points: np.ndarray) -> np.ndarray:
    """The unit vector (3,) that points up, in the frame of the cameras and the points (N, 3).

    It is the normal of the ground or a table, if one is in view; else it comes from the cameras alone.
    """
    right, down, forward = np.array([camera.rotation for camera in cameras]).transpose(1, 0, 2)
    # People hold a camera level and tip it freely, so up is perpendicular to the photos' x axes. Where those
    # are parallel they leave it open, and the photos' own up settles it.
    held = np.linalg.solve(right.T @ right / len(right) + 0.003 * np.eye(3), -down.mean(0))
    # Photos whose own ups cancel were taken looking down, at several headings.
    headings_differ = np.linalg.norm(down.mean(0)) < 0.5 < np.linalg.norm(forward.mean(0))
    held = -forward.mean(0) if headings_differ else held
    held /= np.linalg.norm(held) + 1e-300

    centers = np.array([camera.center for camera in cameras])
    for normal in _planes_under(centers, points[:: len(points) // _MOST_POINTS + 1]):
        level = np.sqrt(((right @ normal) ** 2).mean()) < np.sin(np.radians(_ROLL_DEG))
        faced = np.median(-forward @ normal) > np.cos(np.radians(_WALL_DEG))
        if faced and not headings_differ and not _flown(centers, down.mean(0), normal):
            continue
        if (level or faced) and np.median(down @ normal) < _UPSIDE_DOWN:
            return normal
    return held


def _flown(centers: np.ndarray, down: np.ndarray, normal: np.ndarray) -> bool:
    """Whether the cameras travel up their photos at one height, as a drone's do; along a wall they do not."""
    offsets = centers - centers.mean(0)
    least = max(0.3 * np.linalg.norm(offsets), 10 * np.linalg.norm(offsets @ normal))
    return len(centers) > 2 and bool(np.linalg.norm(offsets @ down) > least)


def _planes_under(centers: np.ndarray, points: np.ndarray) -> list[np.ndarray]:
    """Normals of up to three large planes with all cameras and most points on that side, largest first."""
    if len(points) < 30:
        return []
    rng, normals = np.random.default_rng(0), []
    points, centers = points - centers.mean(0), centers - centers.mean(0)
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
            normals.append(normal)
        if not len(free := free[np.abs((free - origin) @ normal) > 2 * thickness]):
            break
    return normals
