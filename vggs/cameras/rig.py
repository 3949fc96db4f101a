"""Cameras while they are being estimated, and the similarity between two sets of them."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Self

import numpy as np

from vggs.scene.camera import Camera

_SAME_LENS_FOCAL_RATIO = 1.25
"""Cameras whose focal lengths differ by more have different lenses."""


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
    def placed(self) -> list[int]:
        return [view for view in range(len(self.cameras)) if view not in self.unplaced]

    @cached_property
    def centers(self) -> np.ndarray:
        return np.array([camera.center for camera in self.cameras])

    @cached_property
    def rotations(self) -> np.ndarray:
        return np.array([camera.rotation for camera in self.cameras])

    @cached_property
    def focals(self) -> np.ndarray:
        """(V, 2)"""
        return np.array([(camera.fx, camera.fy) for camera in self.cameras])

    @cached_property
    def principals(self) -> np.ndarray:
        """(V, 2)"""
        return np.array([(camera.cx, camera.cy) for camera in self.cameras])

    def with_cameras(self, cameras: Mapping[int, Camera]) -> Self:
        """With these views placed anew."""
        merged = [cameras.get(view, camera) for view, camera in enumerate(self.cameras)]
        return replace(self, cameras=merged, unplaced=self.unplaced.difference(cameras))

    def posed_as(self, other: "Rig") -> Self:
        """These lenses, in the other's poses."""
        poses = (camera.world_to_camera for camera in other.cameras)
        cameras = [replace(c, world_to_camera=pose) for c, pose in zip(self.cameras, poses, strict=True)]
        return replace(self, cameras=cameras, unplaced=other.unplaced)

    def zoomed(self, factor: float) -> Self:
        return replace(self, cameras=[replace(c, fx=c.fx * factor, fy=c.fy * factor) for c in self.cameras])

    def to_plane(self, views: np.ndarray | int, pixels: np.ndarray) -> np.ndarray:
        """Where (N, 2) the rays through pixels (N, 2), each in its view, meet the plane z = 1."""
        plane = distorted = (pixels - self.principals[views]) / self.focals[views]
        for _ in range(8 if self.radial.any() else 0):
            plane = distorted / (1 + self.radial[views] * squared(plane)).clip(0.3)[:, None]
        return plane

    def to_pixels(self, views: np.ndarray | int, plane: np.ndarray) -> np.ndarray:
        """The inverse of `to_plane`."""
        stretch = 1 + self.radial[views] * squared(plane)
        return plane * stretch[:, None] * self.focals[views] + self.principals[views]

    def rays(self, views: np.ndarray | int, pixels: np.ndarray) -> np.ndarray:
        """Directions (N, 3) in the world, of unit depth, through pixels (N, 2), each in its view."""
        plane, rotations = self.to_plane(views, pixels), self.rotations[views]
        return (
            plane[:, :1] * rotations[..., 0, :] + plane[:, 1:] * rotations[..., 1, :] + rotations[..., 2, :]
        )

    def project(self, views: np.ndarray | int, directions: np.ndarray) -> np.ndarray:
        """Pixels (N, 2) of directions (N, 3) in the world, each in its view; NaN behind the camera."""
        local = np.einsum("...ij,...j->...i", self.rotations[views], directions)
        return self.to_pixels(views, local[:, :2] / np.where(local[:, 2:] > 0, local[:, 2:], np.nan))

    def fundamental(self, source: int, target: int) -> np.ndarray:
        """(3, 3) from a pixel of one view to its epipolar line in another, distortion aside."""
        first, second = (
            np.linalg.inv(self.cameras[v].intrinsics @ self.rotations[v]) for v in (source, target)
        )
        return second.T @ np.cross(self.centers[source] - self.centers[target], first.T).T


def squared(vectors: np.ndarray) -> np.ndarray:
    """The squared lengths (N,) of vectors (N, D)."""
    return np.einsum("ni,ni->n", vectors, vectors)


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
