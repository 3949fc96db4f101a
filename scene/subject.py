"""The part of a scene that the photos were taken of, and that deserves their full detail."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from vggs.scene.camera import Camera
from vggs.scene.ground import planes_under

_SAMPLES_ACROSS = 64
"""Along each side of a depth map."""
_CENTRAL = 0.2
"""Of a photo's sides: the standard deviation of the weight that favours its middle."""
_UNANIMITY = 4
"""The power of that weight's mean over the photos. What is behind the subject is central in few of them."""
_FRAMED = 0.45
"""Of a photo's diagonal, at the depth of its middle: the radius of what it was taken of."""
_LEVEL = 0.3
"""The ground's normal has at least this cosine with the photos' own up."""
_CLEARANCE = 0.04
"""Of the framed radius: what is higher above the ground stands on it."""
_LEAST_STANDING = 0.15
"""Of the weight in the framed ball. With less on it, the ground itself is the subject."""
_CORE, _LIMBS = 0.8, (1.5, 2.4)
"""What stands has this share of its weight in a core, and reaches so many times as far in each round."""
_ENCLOSED, _MARGIN = 0.995, 1.15
"""Its ball holds this share of the weight within that reach, and is then this much wider."""
_SMALLEST = 0.3
"""Of the framed radius."""


class Subject(NamedTuple):
    """A ball."""

    center: np.ndarray
    radius: float

    def holds(self, points: Tensor) -> Tensor:
        """(...) bool for world points (3, ...)."""
        x, y, z = (points[axis] - float(self.center[axis]) for axis in range(3))
        return x * x + y * y + z * z < self.radius**2

    def outline(self, camera: Camera, device: torch.device) -> Tensor:
        """(H, W) bool: the pixels whose rays meet the ball."""
        x, y, z = (camera.rotation @ (self.center - camera.center)).tolist()
        ray_x, ray_y = camera.torch_rays(device)
        along = (x * ray_x + y * ray_y + z).clamp(min=0).square() / (ray_x**2 + ray_y**2 + 1)
        return x * x + y * y + z * z - along < self.radius**2


class _Samples(NamedTuple):
    """A view on a coarse grid, flat."""

    points: np.ndarray
    depth: np.ndarray
    weight: np.ndarray
    """Favours what many photos have in their middles."""

    @classmethod
    def of(cls, cameras: Sequence[Camera], camera: Camera, *maps: Tensor) -> "_Samples":
        down, across = (max(1, side // _SAMPLES_ACROSS) for side in (camera.height, camera.width))
        depth, weight = torch.stack([each[::down, ::across] for each in maps]).double().cpu().numpy()
        kept = (depth > 0) & (weight > 0)
        points = (camera.rays(down, across)[kept] * depth[kept, None] - camera.translation) @ camera.rotation
        aimed_at = np.mean([_centrality(each, points) for each in cameras], 0)
        return cls(points, depth[kept], weight[kept] * aimed_at**_UNANIMITY)


def _centrality(camera: Camera, points: np.ndarray) -> np.ndarray:
    """(N,) from 1 in the middle of the photo to 0 far outside it, or behind the camera."""
    places, depth = camera.resized(1, 1).project(points)
    return np.where(depth > 0, np.exp(-(((places - 0.5) / _CENTRAL) ** 2).sum(-1) / 2), 0)


def find_subject(cameras: Sequence[Camera], depths: Sequence[Tensor], weights: Sequence[Tensor]) -> Subject:
    """The ball that holds what the photos were taken of; all of space if no pixel has a weight.

    That is what each frames around its middle or, if that is a ground with things on it, those things.

    Args:
        depths, weights: (H, W) for each camera.
    """
    samples = [_Samples.of(cameras, *each) for each in zip(cameras, depths, weights, strict=True)]
    middles, radii = [], []
    for camera, own in zip(cameras, samples, strict=True):
        if len(own.depth):
            middle = _quantile(own.depth, 0.5, own.weight)
            middles.append(camera.resized(1, 1).unproject(np.full((1, 1), middle))[0, 0])
            radii.append(_FRAMED * middle * np.hypot(camera.width / camera.fx, camera.height / camera.fy))
    if not middles:
        return Subject(np.zeros(3), np.inf)
    center = np.median(middles, 0)
    spread = np.quantile(np.linalg.norm(middles - center, axis=1), 0.8)
    framed = Subject(center, float(np.hypot(np.median(radii), spread)))
    points, _, weight = map(np.concatenate, zip(*samples, strict=True))
    inside = np.linalg.norm(points - center, axis=1) < framed.radius
    return _standing(framed, cameras, points[inside], weight[inside])


def _standing(framed: Subject, cameras: Sequence[Camera], points: np.ndarray, weight: np.ndarray) -> Subject:
    """The ball of those points (N, 3) that stand on a ground, if there is one."""
    centers, downs = np.array([(camera.center, camera.rotation[1]) for camera in cameras]).transpose(1, 0, 2)
    grounds = [plane for plane in planes_under(centers, points) if np.median(downs @ plane.normal) < -_LEVEL]
    if not grounds:
        return framed
    stands = np.all([plane.height(points) > _CLEARANCE * framed.radius for plane in grounds], 0)
    if weight[stands].sum() < _LEAST_STANDING * weight.sum():
        return framed
    points, weight = points[stands], weight[stands]
    # The first round sheds what is behind. The second counts limbs, which are far from the photos' middles.
    reached = np.ones(len(points), bool)
    for counted, limbs in zip((weight, weight ** (1 / _UNANIMITY)), _LIMBS, strict=True):
        center = np.average(points, 0, counted * reached)
        distances = np.linalg.norm(points - center, axis=1)
        reached = distances <= limbs * _quantile(distances, _CORE, counted * reached)
    radius = _MARGIN * _quantile(distances, _ENCLOSED, counted * reached)
    return Subject(center, max(radius, _SMALLEST * framed.radius)) if radius < framed.radius else framed


def _quantile(values: np.ndarray, share: float, weights: np.ndarray) -> float:
    return float(np.quantile(values, share, weights=weights, method="inverted_cdf"))
