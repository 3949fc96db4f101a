"""Which way is up, from how the cameras were held and from the ground that they see."""

from collections.abc import Sequence

import numpy as np

from vggs.scene.camera import Camera
from vggs.scene.ground import planes_under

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
    for _, normal in planes_under(centers, points):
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
