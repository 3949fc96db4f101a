"""What fusion takes from each view, and the local geometry of a depth map."""

from dataclasses import dataclass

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


def pixel_rays(camera: Camera, device: torch.device) -> tuple[Tensor, Tensor]:
    """x (1, W) and y (H, 1) of the rays through the pixels' centres, whose z is 1."""
    x = (torch.arange(camera.width, device=device) + (0.5 - camera.cx)) / camera.fx
    y = (torch.arange(camera.height, device=device) + (0.5 - camera.cy)) / camera.fy
    return x[None], y[:, None]


def transform(matrix: list[list[float]], points: Tensor) -> Tensor:
    """An affine map (3 rows of 4) of points (3, N); a matmul would start cuBLAS, and may round to TF32."""
    columns = points.new_tensor(matrix).T[..., None]
    result = torch.addcmul(columns[3], columns[0], points[0])
    return result.addcmul_(columns[1], points[1]).addcmul_(columns[2], points[2])


def slopes(inverse_depth: Tensor, focal_px: float, dim: int) -> tuple[Tensor, Tensor]:
    """The derivative per pixel along `dim`, never taken across a depth edge, and the ramps between surfaces.

    A ramp pixel is joined to neither neighbour, and lies between them in depth.

    Args:
        inverse_depth: (H, W), 0 where there is nothing. It is linear in the pixel on a plane.
    """
    size = inverse_depth.shape[dim]
    steps = pad(inverse_depth, (0, 0, 1, 1) if dim == 0 else (1, 1)).diff(dim=dim)
    before, after = steps.narrow(dim, 0, size), steps.narrow(dim, 1, size)
    limit = inverse_depth * (STEEPEST_SLOPE / focal_px)
    joined_before, joined_after = (before.abs() < limit).float(), (after.abs() < limit).float()
    joined = joined_before + joined_after
    ramp = (joined == 0) & (before * after > 0)
    return (before * joined_before).addcmul_(after, joined_after).div_(joined.clamp_(min=1)), ramp
