"""Cameras while they are being estimated, and the similarity between two sets of them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Self

import numpy as np

from vggs.scene.camera import Camera

_SAME_LENS_FOCAL_RATIO = 1.25


@dataclass(frozen=True, eq=False)
class Rig:
    cameras: list[Camera]
    radial: np.ndarray
    """(V,) k of COLMAP's SIMPLE_RADIAL model: a ray (x, y, 1) is seen at (x, y) * (1 + k * (x² + y²))."""
    lens: np.ndarray
    """(V,) for each view, the first of those that share its intrinsics."""
    unplaced: frozenset[int] = frozenset()
    """The views whose pose means nothing."""

    @classmethod
    def sharing_lenses(cls, cameras: Sequence[Camera], tags: Sequence[object] | None = None) -> Self:
        """Cameras with one size, principal point and tag, and like focal lengths, get their median."""
        lens = np.arange(len(cameras))
        for index, camera in enumerate(cameras):
            alike = (
                first
                for first in sorted(set(lens[:index].tolist()))
                if _alike(camera, cameras[first]) and (tags is None or tags[index] == tags[first])
            )
            lens[index] = next(alike, index)
        focals = np.array([(camera.fx, camera.fy) for camera in cameras])
        shared = []
        for camera, first in zip(cameras, lens.tolist(), strict=True):
            fx, fy = np.median(focals[lens == first], 0).tolist()
            shared.append(replace(camera, fx=fx, fy=fy, cx=cameras[first].cx, cy=cameras[first].cy))
        return cls(shared, np.zeros(len(cameras)), lens)

    @property
    def placed(self) -> set[int]:
        return set(range(len(self.cameras))) - self.unplaced

    @property
    def centers(self) -> np.ndarray:
        return np.array([camera.center for camera in self.cameras])

    def _gather(self, views: np.ndarray) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        intrinsics = np.array([(c.fx, c.fy, c.cx, c.cy) for c in self.cameras])[views]
        rotations = np.array([camera.rotation for camera in self.cameras])[views]
        return intrinsics[:, :2], intrinsics[:, 2:], rotations

    def project(self, views: np.ndarray, points: np.ndarray) -> np.ndarray:
        """Pixels (N, 2) of points (N, 3), each in its view (N,); NaN behind the camera."""
        focal, principal, rotations = self._gather(views)
        local = np.einsum("nij,nj->ni", rotations, points - self.centers[views])
        plane = local[:, :2] / np.where(local[:, 2:] > 0, local[:, 2:], np.nan)
        return plane * (1 + self.radial[views] * (plane**2).sum(1))[:, None] * focal + principal

    def directions(self, views: np.ndarray, pixels: np.ndarray) -> np.ndarray:
        """Unit rays (N, 3) in the world through pixels (N, 2), each in its view (N,)."""
        focal, principal, rotations = self._gather(views)
        plane = distorted = (pixels - principal) / focal
        for _ in range(10 if self.radial.any() else 0):
            plane = distorted / (1 + self.radial[views] * (plane**2).sum(1)).clip(0.3)[:, None]
        rays = np.einsum("nji,nj->ni", rotations, np.column_stack([plane, np.ones(len(plane))]))
        return rays / np.linalg.norm(rays, axis=1, keepdims=True)


def _alike(a: Camera, b: Camera) -> bool:
    return (
        (a.width, a.height) == (b.width, b.height)
        and abs(a.cx - b.cx) + abs(a.cy - b.cy) < 0.1
        and max(a.fx / b.fx, b.fx / a.fx) < _SAME_LENS_FOCAL_RATIO
    )


@dataclass(frozen=True, eq=False)
class Similarity:
    """x' = scale * rotation @ (x - origin) + target."""

    origin: np.ndarray
    rotation: np.ndarray
    scale: float
    target: np.ndarray

    @classmethod
    def between(cls, source: Sequence[Camera], target: Sequence[Camera]) -> Self:
        """The best fit of centres. Orientations have a small say, which decides it for centres in a line."""
        before, after = (np.array([camera.center for camera in cameras]) for cameras in (source, target))
        means = before.mean(0), after.mean(0)
        before, after = before - means[0], after - means[1]
        spreads = float(np.linalg.norm(before)) or 1.0, float(np.linalg.norm(after)) or 1.0
        turns = np.mean([b.rotation.T @ a.rotation for a, b in zip(source, target, strict=True)], 0)
        left, _, right = np.linalg.svd(after.T @ before / (spreads[0] * spreads[1]) + 0.1 * turns)
        rotation = left * (1, 1, np.linalg.det(left @ right)) @ right
        return cls(means[0], rotation, spreads[1] / spreads[0], means[1])

    def points(self, points: np.ndarray) -> np.ndarray:
        return self.scale * (points - self.origin) @ self.rotation.T + self.target

    def camera(self, camera: Camera) -> Camera:
        return posed(camera, camera.rotation @ self.rotation.T, self.points(camera.center))


def posed(camera: Camera, rotation: np.ndarray, center: np.ndarray) -> Camera:
    world_to_camera = np.eye(4)
    world_to_camera[:3] = np.column_stack([rotation, -rotation @ center])
    return replace(camera, world_to_camera=world_to_camera)


def upright(cameras: Sequence[Camera], points: np.ndarray) -> Similarity:
    """Into a frame with y up, the first camera towards +z, and the points (N, 3) at the origin, 1 away.

    People hold a camera level and tip it freely, so up is perpendicular to the photos' x axes. Where those
    are parallel they leave it open, and the photos' own up settles it.
    """
    right, down, forward = np.array([camera.rotation for camera in cameras]).transpose(1, 0, 2)
    up = np.linalg.solve(right.T @ right / len(right) + 0.003 * np.eye(3), -down.mean(0))
    if np.linalg.norm(up) < 1e-3:
        up = -forward.mean(0)  # A full turn, looking straight down.
    up = up / np.linalg.norm(up)
    toward = max(np.cross(right[0], up), np.cross(down[0], up) / 2, key=lambda axis: axis @ axis)
    toward = toward / np.linalg.norm(toward)
    origin = np.median(points, 0)
    distance = np.median([np.linalg.norm(camera.center - origin) for camera in cameras])
    return Similarity(origin, np.array([np.cross(up, toward), up, toward]), float(1 / distance), np.zeros(3))
