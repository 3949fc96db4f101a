"""The pinhole camera, and the similarity between the user's frame and the one we train in."""

from dataclasses import dataclass, replace
from typing import Self

import numpy as np


@dataclass(frozen=True, eq=False)
class Camera:
    """OpenCV's axes (x right, y down, z forward), with pixel centres at index + 0.5 as in COLMAP."""

    width: int
    height: int
    fx: float
    fy: float
    cx: float
    cy: float
    world_to_camera: np.ndarray
    """(4, 4) float64, rigid."""

    @property
    def rotation(self) -> np.ndarray:
        return self.world_to_camera[:3, :3]

    @property
    def translation(self) -> np.ndarray:
        return self.world_to_camera[:3, 3]

    @property
    def center(self) -> np.ndarray:
        return -self.rotation.T @ self.translation

    @property
    def intrinsics(self) -> np.ndarray:
        return np.array([[self.fx, 0, self.cx], [0, self.fy, self.cy], [0, 0, 1]])

    def resized(self, width: int, height: int) -> Self:
        """The camera of the same photo, resampled to another size."""
        x, y = width / self.width, height / self.height
        return replace(
            self, width=width, height=height, fx=self.fx * x, fy=self.fy * y, cx=self.cx * x, cy=self.cy * y
        )

    def reduced(self, factor: float) -> Self:
        return self.resized(max(1, round(self.width / factor)), max(1, round(self.height / factor)))

    def rays(self) -> np.ndarray:
        """(H, W, 3) directions through the pixels' centres, in the camera's frame, with z = 1."""
        x = (np.arange(self.width) + 0.5 - self.cx) / self.fx
        y = (np.arange(self.height) + 0.5 - self.cy) / self.fy
        return np.stack(np.broadcast_arrays(x[None], y[:, None], 1.0), -1)

    def project(self, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Pixel coordinates (..., 2) and depth (...) of world points (..., 3)."""
        local = points @ self.rotation.T + self.translation
        with np.errstate(divide="ignore", invalid="ignore"):
            pixels = local[..., :2] / local[..., 2:] * (self.fx, self.fy) + (self.cx, self.cy)
        return pixels, local[..., 2]

    def unproject(self, depth: np.ndarray) -> np.ndarray:
        """World points (H, W, 3) of a depth map (H, W)."""
        return (self.rays() * depth[..., None] - self.translation) @ self.rotation


@dataclass(frozen=True, eq=False)
class Frame:
    """normalised = (user - origin) * scale, in float64, with no rotation."""

    origin: tuple[float, float, float] = (0.0, 0.0, 0.0)
    scale: float = 1.0

    def from_user(self, points: np.ndarray) -> np.ndarray:
        return (np.asarray(points, np.float64) - self.origin) * self.scale

    def to_user(self, points: np.ndarray) -> np.ndarray:
        return np.asarray(points, np.float64) / self.scale + self.origin

    def camera_from_user(self, camera: Camera) -> Camera:
        return _placed_at(camera, self.from_user(camera.center))

    def camera_to_user(self, camera: Camera) -> Camera:
        return _placed_at(camera, self.to_user(camera.center))


def _placed_at(camera: Camera, center: np.ndarray) -> Camera:
    world_to_camera = camera.world_to_camera.copy()
    world_to_camera[:3, 3] = -camera.rotation @ center
    return replace(camera, world_to_camera=world_to_camera)
