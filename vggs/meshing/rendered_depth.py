"""The depth that is fused: a view's surface, corrected by what the trained Gaussians render."""

import torch
from torch import Tensor
from torch.nn.functional import interpolate

from vggs.scene.camera import Camera

_CORRECTION_PX = 4
"""The correction is smooth over this many training pixels. Finer detail is beyond the Gaussians."""
_NOISE_PX = 0.17
"""Discs are about this far off the surface that they were made from, so a correction this small is halved."""


def corrected_depth(depth: Tensor, rendered: Tensor, trained_at: Camera, tolerance_px: float) -> Tensor:
    """`depth` (H, W) with its own detail and outlines, and the broad shape of `rendered` (H, W).

    The two are compared only where they are within `tolerance_px` widths of their own pixel: a Gaussian
    is wider than a pixel, so at an outline the rendered depth mixes near and far.
    """
    change = rendered / depth.clamp(min=1e-9) - 1
    focal_px = trained_at.fx * depth.shape[1] / trained_at.width
    agreement = (1 - (change * (focal_px / max(tolerance_px, 1e-6))).square()).clamp(min=0).nan_to_num() * (
        depth > 0
    )
    cells = trained_at.reduced(_CORRECTION_PX)
    sums = torch.stack([(change * agreement).nan_to_num(), agreement])[None]
    sums = interpolate(sums, (cells.height, cells.width), mode="bilinear", antialias=True)
    total, share = interpolate(sums, depth.shape, mode="bilinear")[0]
    # Among few agreeing pixels the correction fades, so that it ends in no step.
    correction = total / share.clamp(min=0.5)
    return depth * (1 + correction**3 / (correction**2 + (_NOISE_PX / focal_px) ** 2))
