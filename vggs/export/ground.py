"""The table, plinth or ground that a subject stands on."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np
from scipy.ndimage import gaussian_filter1d
from scipy.signal import find_peaks

from vggs.export.sightings import Sightings

_AROUND = 0.6
"""Ground is looked for within this share of the cameras' distance from their aim, as are all lengths here."""
_BIN = 0.004
"""The step of the histogram of heights."""
_CONES = np.cos(np.radians([35, 25, 20, 15, 15]))
"""Ever narrower cones, as cosines, whose normals are averaged to find which way the ground faces."""
LEVEL = np.cos(np.radians(30))
"""The cosine within which a sample faces as the ground does."""
_LEAST_SHARE = 0.03
"""The least share of the samples around the aim that is ground."""
_THICKNESS = 0.03
"""How far from its plane uneven ground, or a poor mesh of it, may lie."""
_LEAST_NOISE = 0.002
"""How far above its plane even the smoothest ground reaches."""
_MOST_BELOW = 0.1
"""With more than this share of the attention below it, a plane is a roof or a lid."""
_LEAST_BORDER = 0.01
"""Ground covers this share of the pictures' borders or more. What stays inside them is a subject's base."""
_WATER_STEP = 0.02
"""By how much a water level rises."""
_FLAT, _FLOODED_BORDER, _MOST_FLOODED = 0.6, 0.25, 0.75
"""What is flooded faces up by this mean cosine, covers this share of the borders, and has at most this share
of the attention."""


class Ground(NamedTuple):
    normal: np.ndarray
    """(3,) of unit length, pointing up."""
    point: np.ndarray
    """(3,) on the plane."""
    roughness: float = 0.0
    """The standard deviation of its height near the subject, as a share of the cameras' distance."""

    @property
    def noise(self) -> float:
        """The height below which a point may be ground, in the same units."""
        return max(2 * self.roughness, _LEAST_NOISE)

    def height(self, points: np.ndarray) -> np.ndarray:
        return points @ self.normal - self.point @ self.normal


def find_ground(seen: Sightings, up: np.ndarray) -> Ground | None:
    """The highest plane that faces about `up`, lies under the aim, and runs out of the pictures."""
    offsets = (seen.points - seen.aim) / seen.distance
    around = np.linalg.norm(offsets, axis=1) < _AROUND
    facing = up
    for cosine in _CONES:
        facing = seen.normals[around & (seen.normals @ facing > cosine)].sum(0) + facing
        facing /= np.linalg.norm(facing)
    up = facing if facing @ up > LEVEL else up
    faces_up = seen.normals @ up > LEVEL
    level = around & faces_up
    counts, edges = np.histogram(offsets[level] @ up, np.arange(-_AROUND, _AROUND, _BIN))
    least = _LEAST_SHARE * around.sum()
    for peak in find_peaks(gaussian_filter1d(counts / least, 1.0), prominence=0.05)[0][::-1]:
        plane = _fitted(offsets[level], Ground(up, up * (edges[peak] + _BIN / 2)))
        heights, slack = plane.height(offsets), max(4 * plane.roughness, 2 * _BIN)
        slab = around & (np.abs(heights) < slack)
        members = slab & level
        buried = seen.attention[around & (heights < -slack)].sum() / seen.attention[around].sum()
        border = seen.border[faces_up & (np.abs(heights) < _THICKNESS)].sum()
        # A slice through walls or through something round is mostly not level.
        if members.sum() > max(least, slab.sum() / 2) and buried < _MOST_BELOW and border > _LEAST_BORDER:
            return plane._replace(point=seen.aim + plane.point * seen.distance)
    return None


def water_levels(seen: Sightings, up: np.ndarray) -> Iterator[Ground]:
    """Rising level planes, for ground that is no plane, such as grass, rocks or a plate: they flood it."""
    offsets = (seen.points - seen.aim) / seen.distance
    heights, around = offsets @ up, np.linalg.norm(offsets, axis=1) < _AROUND
    for level in np.arange(-_AROUND, _AROUND, _WATER_STEP):
        under = heights < level
        if seen.attention[under].sum() > _MOST_FLOODED:
            return
        is_flat = (seen.normals[under & around] @ up - _FLAT).sum() > 0
        if is_flat and seen.border[under].sum() > _FLOODED_BORDER:
            yield Ground(up, seen.aim + level * seen.distance * up)


def _fitted(offsets: np.ndarray, plane: Ground) -> Ground:
    """A robust fit to points (N, 3) about the aim. Ground is seldom flat all over: the near counts most."""
    nearness = np.exp(-((offsets**2).sum(1) - (offsets @ plane.normal) ** 2) / (_AROUND / 2) ** 2)
    # Where the points are few, or on a line, the first guess settles the plane.
    leaning = 1e-4 * (np.eye(3) - np.outer(plane.normal, plane.normal))
    spread = _BIN
    for _ in range(8):
        heights = plane.height(offsets)
        weights = nearness * (1 - (heights / np.clip(6 * spread, _BIN, _THICKNESS)) ** 2).clip(0) ** 2 + 1e-12
        weights /= weights.sum()
        middle = weights @ offsets
        scatter = (weights * (offsets - middle).T) @ (offsets - middle)
        normal = np.linalg.eigh(scatter + leaning)[1][:, 0]
        spread = float(np.sqrt(max(normal @ scatter @ normal, 0)))
        plane = Ground(normal * np.sign(normal @ plane.normal), middle, spread)
    return plane
