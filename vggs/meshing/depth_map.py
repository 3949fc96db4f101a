"""What fusion takes from each view, and the local geometry of a depth map."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import pad

from vggs.scene.camera import Camera

STEEPEST_SLOPE = 12.0
"""Neighbouring pixels further apart in depth than this many pixel widths (85 degrees) are not joined."""


@dataclass(frozen=True, eq=False)
class DepthMap:
    """A view's rendered maps, all of the camera's size and on one device, in the normalised frame."""

    camera: Camera
    depth: Tensor
    """(H, W); 0 where there is nothing."""
    color: Tensor
    """(3, H, W) in [0, 1]."""
    mask: Tensor | None = None
    """(H, W) bool, true on the subject."""
    weight: Tensor | None = None
    """(H, W) in [0, 1]: how far each depth is trusted. Pixels of weight 0 are left out."""

    def strided(self, stride: int) -> "DepthMap":
        """Every `stride`-th pixel of each row and column, with the camera that sees them."""
        depth, camera = self.depth[::stride, ::stride], self.camera
        cx, cy = ((centre - 0.5) / stride + 0.5 for centre in (camera.cx, camera.cy))
        lens = camera.fx / stride, camera.fy / stride, cx, cy
        camera = Camera(depth.shape[1], depth.shape[0], *lens, camera.world_to_camera)
        mask, weight = (
            None if part is None else part[::stride, ::stride] for part in (self.mask, self.weight)
        )
        return DepthMap(camera, depth, self.color[:, ::stride, ::stride], mask, weight)


def pixel_rays(camera: Camera, device: torch.device) -> tuple[Tensor, Tensor]:
    """x (1, W) and y (H, 1) of the rays through the pixels' centres, whose z is 1."""
    x = (torch.arange(camera.width, device=device) + (0.5 - camera.cx)) / camera.fx
    y = (torch.arange(camera.height, device=device) + (0.5 - camera.cy)) / camera.fy
    return x[None], y[:, None]


def transform(matrix: np.ndarray, points: Tensor) -> Tensor:
    """Points (3, N) under an affine matrix. A matmul would start cuBLAS, and may round to TF32."""
    columns = points.new_tensor(matrix[:3].tolist()).T[..., None]
    result = torch.addcmul(columns[3], columns[0], points[0])
    return result.addcmul_(columns[1], points[1]).addcmul_(columns[2], points[2])


def _steps(inverse_depth: Tensor, focal_px: float, dim: int) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """The differences from the pixel before and to the one after, and whether each is joined to it."""
    size = inverse_depth.shape[dim]
    steps = pad(inverse_depth, (0, 0, 1, 1) if dim == 0 else (1, 1)).diff(dim=dim)
    before, after = steps.narrow(dim, 0, size), steps.narrow(dim, 1, size)
    limit = inverse_depth * min(STEEPEST_SLOPE / focal_px, 0.4)
    return before, after, before.abs() < limit, after.abs() < limit


def slopes(inverse_depth: Tensor, focal_px: float, dim: int) -> tuple[Tensor, Tensor, Tensor]:
    """The derivative per pixel along `dim`, never taken across a depth edge; the edges; and the ramps.

    An edge pixel lacks a joined neighbour. A ramp has none, and lies between the two in depth.

    Args:
        inverse_depth: (H, W), 0 where there is nothing. It is linear in the pixel on a plane.
    """
    before, after, joined_before, joined_after = _steps(inverse_depth, focal_px, dim)
    inner = joined_before & joined_after
    slope = (before * joined_before).add_(after * joined_after).div_(inner + 1.0)
    ramp = ~(joined_before | joined_after) & (before * after > 0)
    return slope, ~inner & (inverse_depth > 0), ramp


def smoothed(inverse_depth: Tensor, focal_px: float, dim: int) -> Tensor:
    """Blurred by (1, 2, 1) / 4 along `dim`, which leaves planes and depth edges as they are."""
    before, after, joined_before, joined_after = _steps(inverse_depth, focal_px, dim)
    return inverse_depth.add((after - before).mul_(joined_before & joined_after), alpha=0.25)
