"""A camera made of tensors, so that it can be learnt, and chosen on the device."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn.functional import grid_sample, normalize, pad


@dataclass(frozen=True, eq=False)
class Pinhole:
    """OpenCV's axes, with pixel centres at index + 0.5. Points are (3, ...), in this camera's frame."""

    width: int
    height: int
    intrinsics: Tensor
    """(4,) fx, fy, cx, cy."""
    world_to_camera: Tensor
    """(4, 4), rigid."""

    def pixel_centers(self) -> tuple[Tensor, Tensor]:
        """x (1, W) and y (H, 1)."""
        x, y = (torch.arange(size, device=self.intrinsics.device) + 0.5 for size in (self.width, self.height))
        return x[None], y[:, None]

    def rays(self, x: Tensor, y: Tensor) -> Tensor:
        """(3, ...) directions through pixel coordinates, with z = 1."""
        fx, fy, cx, cy = self.intrinsics
        return torch.stack(torch.broadcast_tensors((x - cx) / fx, (y - cy) / fy, torch.ones_like(fx)))

    def project(self, points: Tensor) -> tuple[Tensor, Tensor]:
        """Pixel coordinates x and y. A point behind the camera lands far outside the picture."""
        fx, fy, cx, cy = self.intrinsics
        depth = points[2].clamp(min=1e-6)
        return points[0] / depth * fx + cx, points[1] / depth * fy + cy

    def contains(self, x: Tensor, y: Tensor) -> Tensor:
        return (x > 0) & (x < self.width) & (y > 0) & (y < self.height)

    def send(self, points: Tensor, other: "Pinhole") -> Tensor:
        """The points in the other camera's frame. A matmul would start cuBLAS, and may round to TF32."""
        own, theirs = self.world_to_camera[:3], other.world_to_camera[:3]
        rotation = (theirs[:, None, :3] * own[None, :, :3]).sum(2)
        translation = theirs[:, 3] - (rotation * own[:, 3]).sum(1)
        x, y, z, shift = torch.cat([rotation.T, translation[None]]).view(4, 3, *[1] * (points.ndim - 1))
        return x * points[0] + y * points[1] + z * points[2] + shift

    def sample(self, picture: Tensor, x: Tensor, y: Tensor) -> Tensor:
        """Read a picture (h, w) or (C, h, w) of any size bilinearly, at 2-D arrays of pixel coordinates."""
        grid = torch.stack([x * (2 / self.width) - 1, y * (2 / self.height) - 1], -1).nan_to_num()
        planes = picture.reshape(1, -1, *picture.shape[-2:])
        samples = grid_sample(planes, grid[None], padding_mode="border", align_corners=False)
        return samples.view(*picture.shape[:-2], *x.shape)


def depth_normal(points: Tensor, alpha: Tensor) -> Tensor:
    """N_d (3, H, W): unit normals of the points times alpha, which gets no gradient; 0 on the border."""
    rightward = points[:, 1:-1, 2:] - points[:, 1:-1, :-2]
    upward = points[:, :-2, 1:-1] - points[:, 2:, 1:-1]
    return pad(normalize(rightward.cross(upward, dim=0), dim=0), (1, 1, 1, 1)) * alpha.detach()


def rigid_motion(turn: Tensor, shift: Tensor) -> Tensor:
    """(4, 4) from a small rotation vector (3,) in radians, and a shift (3,).

    This is Cayley's map. Unlike `matrix_exp`, it never makes a GPU wait for the host.
    """
    half, identity = turn / 2, torch.eye(4, dtype=turn.dtype, device=turn.device)
    skew, size = torch.linalg.cross(identity[:3, :3], half.expand(3, 3)), (half * half).sum()
    rotation = ((1 - size) * identity[:3, :3] + 2 * (half[:, None] * half + skew)) / (1 + size)
    return torch.cat([torch.cat([rotation, shift[:, None]], 1), identity[3:]])
