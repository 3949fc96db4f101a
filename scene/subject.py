"""The part of a scene that the photos were taken of, and that deserves their full detail."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from vggs.scene.camera import Camera

_SAMPLES_ACROSS = 64
"""Along each side of a depth map."""
_CENTRAL = 0.2
"""Of a photo's sides: the standard deviation of the weight that favours its middle."""
_FRAMED = 0.45
"""Of a photo's diagonal, at the depth of its middle: the radius of what it was taken of."""


class Subject(NamedTuple):
    """A ball."""

    center: np.ndarray
    radius: float

    def holds(self, points: Tensor) -> Tensor:
        """(...) bool for world points (3, ...)."""
        x, y, z = (points[axis] - float(self.center[axis]) for axis in range(3))
        return x * x + y * y + z * z < self.radius**2


def find_subject(cameras: Sequence[Camera], depths: Sequence[Tensor], weights: Sequence[Tensor]) -> Subject:
    """The ball that holds what each photo frames around its middle; all of space if no pixel has a weight.

    Args:
        depths, weights: (H, W) for each camera.
    """
    middles, radii = [], []
    for camera, *maps in zip(cameras, depths, weights, strict=True):
        down, across = (max(1, side // _SAMPLES_ACROSS) for side in (camera.height, camera.width))
        depth, weight = torch.stack([each[::down, ::across] for each in maps]).double().cpu().numpy()
        y, x = (np.linspace(-0.5, 0.5, side) / _CENTRAL for side in depth.shape)
        weight = np.where(depth > 0, weight, 0) * np.exp(-(x**2 + y[:, None] ** 2) / 2)
        if weight.any():
            middle = np.quantile(depth.ravel(), 0.5, weights=weight.ravel(), method="inverted_cdf")
            middles.append(camera.resized(1, 1).unproject(np.full((1, 1), middle))[0, 0])
            radii.append(_FRAMED * middle * np.hypot(camera.width / camera.fx, camera.height / camera.fy))
    if not middles:
        return Subject(np.zeros(3), np.inf)
    center = np.median(middles, 0)
    spread = np.quantile(np.linalg.norm(middles - center, axis=1), 0.8)
    return Subject(center, float(np.hypot(np.median(radii), spread)))
