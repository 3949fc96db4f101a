"""The pinhole camera, and the similarity between the user's frame and the one we train in."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Self

import numpy as np

if TYPE_CHECKING:
    from torch import Tensor, device


@dataclass(frozen=True, eq=False)
class Camera:
    """OpenCV's axes (x right, y down, z forward), with pixel centres at index + 0.5 as in COLMAP.

    Arrays of points are (..., 3). Tensors, in the `torch_` methods, are (3, ...) and stay on their device.
    """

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

    def capped(self, pixels: float) -> Self:
        """Reduced, if need be, to about this many pixels."""
        return self.reduced(max(1, (self.width * self.height / pixels) ** 0.5))

    def rays(self, down: int = 1, across: int = 1) -> np.ndarray:
        """(H, W, 3) directions through the pixels' centres, at these strides, in its frame, with z = 1."""
        x = (np.arange(0, self.width, across) + 0.5 - self.cx) / self.fx
        y = (np.arange(0, self.height, down) + 0.5 - self.cy) / self.fy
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

    def in_frustum(self, points: np.ndarray) -> np.ndarray:
        """(...) bool: which world points (..., 3) are in front of the camera and inside its photo."""
        with np.errstate(over="ignore", invalid="ignore"):
            pixels, depth = self.project(points)
        return (depth > 0) & ((pixels >= 0) & (pixels < (self.width, self.height))).all(-1)

    def torch_rays(self, device: "device") -> tuple["Tensor", "Tensor"]:
        """x (1, W) and y (H, 1) of `rays`, in float32."""
        import torch

        x = (torch.arange(self.width, device=device) + (0.5 - self.cx)) / self.fx
        y = (torch.arange(self.height, device=device) + (0.5 - self.cy)) / self.fy
        return x[None], y[:, None]

    def torch_points(self, depth: "Tensor") -> "Tensor":
        """Points (3, H, W) of a depth map (H, W), in the camera's frame."""
        import torch

        x, y = self.torch_rays(depth.device)
        return torch.stack([x * depth, y * depth, depth])

    def torch_unproject(self, depth: "Tensor") -> "Tensor":
        """World points (3, H, W) of a depth map (H, W)."""
        return transform(np.linalg.inv(self.world_to_camera), self.torch_points(depth))

    def torch_project(self, points: "Tensor") -> tuple["Tensor", "Tensor", "Tensor"]:
        """Pixel coordinates x and y, and depth, of world points (3, ...). All three are finite."""
        x, y, depth = transform(self.world_to_camera, points)
        inverse = depth.clamp(min=1e-9).reciprocal()
        return x * inverse * self.fx + self.cx, y * inverse * self.fy + self.cy, depth


def transform(matrix: np.ndarray, points: "Tensor") -> "Tensor":
    """Points (3, ...) under an affine matrix (3 or 4, 4), or vectors under a linear one (3, 3).

    A matmul would start cuBLAS, and may round to TF32.
    """
    columns = points.new_tensor(matrix[:3].T.tolist()).view(matrix.shape[1], -1, *[1] * (points.ndim - 1))
    result = (columns[0] * points[0]).addcmul_(columns[1], points[1]).addcmul_(columns[2], points[2])
    return result.add_(columns[3]) if len(columns) == 4 else result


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
