"""The crop volume of a Tanks and Temples scene."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from vggs.scene.strict_json import read_object
from vggs.utils.files import reading

_AXES = {"X": (1, 2, 0), "Y": (0, 2, 1), "Z": (0, 1, 2)}
"""By orthogonal_axis: the polygon's two axes, then the one it is extruded along."""


@dataclass(frozen=True, eq=False)
class CropVolume:
    """A polygon in the plane of two axes, extruded along the third from `low` to `high`."""

    axes: tuple[int, int, int]
    polygon: np.ndarray
    """(K, 2) corners."""
    low: float
    high: float

    def contains(self, points: np.ndarray) -> np.ndarray:
        """(N,) bool for points (N, 3): an odd number of edges cross the line to a point's left."""
        u, v, w = (np.ascontiguousarray(points[:, axis]) for axis in self.axes)
        inside = np.zeros(len(points), bool)
        for (u0, v0), (u1, v1) in zip(self.polygon, np.roll(self.polygon, -1, axis=0), strict=True):
            level = np.flatnonzero((v0 < v) != (v1 < v))
            inside[level] ^= u0 + (v[level] - v0) / (v1 - v0) * (u1 - u0) < u[level]
        return inside & (w >= self.low) & (w <= self.high)


def read_crop_volume(path: Path) -> CropVolume:
    content = read_object(path)
    with reading(path, TypeError):
        axes = _AXES.get(str(content["orthogonal_axis"]).upper())
        corners = np.array(content["bounding_polygon"], np.float64)
        if axes is None or corners.shape[1:] != (3,) or len(corners) < 3:
            raise ValueError("it needs an orthogonal_axis X, Y or Z, and a bounding_polygon of 3D corners")
        low, high = np.array([content["axis_min"], content["axis_max"]], np.float64).tolist()
        if not (low < high and np.isfinite(corners).all()):
            raise ValueError("axis_min must be a number below axis_max, and the polygon's corners finite")
        return CropVolume(axes, corners[:, axes[:2]], low, high)
