"""How the rasterizer's tensors are laid out."""

import torch
from torch import Tensor

Number = float | Tensor

MEAN, LOG_SCALE, QUATERNION, OPACITY_LOGIT, HARMONICS = 0, 3, 6, 10, 11
"""Gaussians are one (rows, N) tensor, so that neighbouring lanes read neighbouring memory."""

ROTATION, TRANSLATION, INTRINSICS, CENTER, NEAR, CAMERA_SIZE = 0, 9, 12, 16, 19, 20
"""A camera is one vector, so that a captured graph can read another each time."""

COLOR, ALPHA, NORMAL, DISTANCE, DEPTH, MAPS = 0, 3, 4, 7, 8, 9
"""Rendered maps are one (MAPS, H, W) tensor."""

SCREEN_GRADIENT, SCREEN_ABSOLUTE_GRADIENT, SCREEN_OBSERVED, SCREEN_ROWS = 0, 2, 4, 5
"""The backward pass also gives (SCREEN_ROWS, N): gradients of the means in pixels, and the observed flag."""

SPLAT_COLOR, SPLAT_SIZE = 6, 16
"""A projected Gaussian is one row, read in fours:

    x, y, falloff xx, xy | falloff yy, opacity, red, green | blue, normal x, y, z |
    distance, first tile column, first tile row, tile columns

The falloff F gives alpha = opacity * 2^(d' F d) at an offset d. Its gradient row holds sums over
pixels, with g = dL/d(ln alpha) and u = F d:

    g ux, g uy, g ux ux, g ux uy | g uy uy, g, red, green | blue, normal x, y, z |
    distance, |g ux|, |g uy|, its weight where it is observed
"""

TILE_HEIGHT = 8
"""In pixels."""
MIN_ALPHA, MAX_ALPHA = 1 / 255, 0.99
"""A splat is skipped at a pixel below the first, and capped at the second."""
MIN_TRANSMITTANCE = 1e-4
"""A pixel ends before the splat that would take it under this."""
OBSERVED_TRANSMITTANCE = 0.5
"""A splat is observed if it is blended at a pixel that still has more than this."""
DILATION_PX2 = 0.3
"""Added to the diagonal of each screen covariance."""


def gaussian_rows(sh_degree: int) -> int:
    return HARMONICS + 3 * (sh_degree + 1) ** 2


def pack_gaussians(
    means: Tensor, log_scales: Tensor, quaternions: Tensor, opacity_logits: Tensor, harmonics: Tensor
) -> Tensor:
    """(rows, N) from (N, 3), (N, 3), (N, 4) as w, x, y, z, (N,) and (N, (degree + 1)^2, 3)."""
    return torch.cat([means.T, log_scales.T, quaternions.T, opacity_logits[None], harmonics.flatten(1).T])


def pack_camera(
    world_to_camera: Tensor, fx: Number, fy: Number, cx: Number, cy: Number, near: float
) -> Tensor:
    """(CAMERA_SIZE,) float32 from a rigid (4, 4) and intrinsics with pixel centres at index + 0.5."""
    rotation, translation = world_to_camera[:3, :3], world_to_camera[:3, 3]
    numbers = torch.stack([rotation.new_zeros(()) + each for each in (fx, fy, cx, cy, near)])
    center = -(rotation * translation[:, None]).sum(0)
    return torch.cat([rotation.flatten(), translation, numbers[:4], center, numbers[4:]]).float()
