"""What an aligned prior says about one level of a view's pyramid."""

import math
from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from vggs.scene.camera import Camera
from vggs.scene.views import Prior
from vggs.stereo.alignment import Alignment
from vggs.stereo.planes import (
    AXES,
    Pairs,
    continuity,
    dilated,
    ends,
    nearest,
    padded,
    pooled,
    resampled,
    resized,
    with_slopes,
)

_FARTHEST = 1e3
_MOST_PIXELS = 2.5e6
_SHORTEST_SIDE = 8
_TETHER_COST = 0.3
_SHARPENING = 0.2
"""A prior's pixel is a mean over its area, which rounds every ridge; this much of its bend is given back."""
# Steps and bends of the prior's depth, in widths of its own pixel on the surface.
_MIXED_STEP = 5.0
_EDGE_STEP = 4.0
_EDGE_BEND = 6.0


@dataclass(frozen=True, eq=False)
class Guide:
    planes: Tensor
    """(3, H, W)."""
    given: Tensor
    """(H, W) in [0, 1]: 0 where the prior is filled in."""
    reliability: Tensor
    """(H, W) in [0, 1]: 0 there, and where the prior mixes the two sides of an edge."""
    flatness: Tensor
    """(H, W) in [0, 1]: low where the prior bends, and so where its blur has changed the shape."""
    whole: Pairs
    """In [0, 1]: the prior reliably joins the two pixels."""
    blur_px: int
    """How far the prior smears an edge."""

    def expectation(
        self, disparity: Tensor, evidence: Tensor, cells: int, tolerances: tuple[float, ...]
    ) -> Tensor:
        """The prior's planes (3, H, W), moved by a smooth and robust fit to a disparity map (H, W).

        Args:
            evidence: (H, W) the weight of each pixel. Far from any, the prior stays where it is.
            cells: along the longer side; the fit is smooth over a few.
            tolerances: for each round of reweighting, the share of the depth at which a pixel counts half.
        """
        cell = max(1, max(disparity.shape) // cells)
        stride = max(1, cell // 6)
        maps = disparity - self.planes[0], evidence * self.reliability, self.planes[0]
        error, weight, scale = (values[::stride, ::stride] for values in maps)
        fit = error.new_zeros(1, 1)
        for share in tolerances:
            robust = weight / (1 + ((error - resampled(fit, error.shape)) / (share * scale + 0.1)).square())
            sums = functional.avg_pool2d(
                torch.stack([robust * error, robust]), cell // stride, ceil_mode=True
            )
            near = pooled(pooled(sums, 1), 1)
            sums = near + 0.02 * pooled(pooled(near, 3), 3)
            fit = sums[0] / (sums[1] + 1e-5)
        expected = (self.planes[0] + resampled(fit, disparity.shape)).clamp_min(1e-3)
        return torch.cat([expected[None], self.planes[1:]])

    def tether(self, expected: Tensor) -> Tensor:
        """(3, H, W) the lowest and highest disparity that is expected nearby, and the cost of straying."""
        low, high = -dilated(-expected, self.blur_px), dilated(expected, self.blur_px)
        return torch.stack([low, high, _TETHER_COST * self.given])


@dataclass(frozen=True, eq=False)
class AlignedPrior:
    inverse_depth: Tensor
    """(h, w) in the scene's units."""
    confidence: Tensor
    """(h', w')."""

    @classmethod
    def of(cls, prior: Prior, alignment: Alignment, device: torch.device) -> "AlignedPrior":
        depth = alignment.scale * torch.tensor(prior.depth, device=device) + alignment.shift
        shrink = min(1, math.sqrt(_MOST_PIXELS / depth.numel()))
        depth = resampled(depth, [max(_SHORTEST_SIDE, round(side * shrink)) for side in depth.shape])
        # A negative shift can put the nearest pixels behind the camera.
        depth = depth.clamp(min=0.02 * depth.clamp(0, _FARTHEST).mean()).clamp(1 / _FARTHEST, _FARTHEST)
        return cls(1 / depth, torch.tensor(prior.confidence, device=device))

    def guide(self, camera: Camera, unit: float) -> Guide:
        """Smooth interpolation where the prior is smooth; beside an edge, the plane of its nearest pixel."""
        size, magnification = (camera.height, camera.width), camera.width / self.inverse_depth.shape[1]
        disparity = self.inverse_depth * (unit / magnification)
        footprint = disparity * (magnification / camera.fx)
        gentler_step, bend = (values / footprint for values in _steps(disparity))
        bend = dilated(bend, 1)
        links = [
            _below(disparity.diff(dim=axis) / ends(footprint, axis)[0], _EDGE_STEP) + 1e-3 for axis in AXES
        ]
        if magnification > 1:
            disparity = _sharpened(disparity, links)
        planes = resized(with_slopes(disparity, links, disparity.new_zeros(3, 1, 1)), camera)
        if magnification > 1:
            # Interpolation bends a slope at the border too.
            smooth = resampled(functional.pad(_below(bend, _EDGE_BEND)[2:-2, 2:-2], (2, 2, 2, 2)), size)
            planes[0].lerp_(magnification * resampled(disparity, size, "bicubic"), smooth)
        planes[0].clamp_(min=unit / _FARTHEST)

        given = resampled((self.confidence > 0).float(), size)
        unmixed = _below(torch.minimum(gentler_step, bend), _MIXED_STEP)
        reliability = nearest(unmixed[None], camera)[0] * given
        blur = max(1.0, magnification)
        whole = [
            link * torch.minimum(*ends(reliability, axis))
            for axis, link in zip(AXES, continuity(planes, blur), strict=True)
        ]
        return Guide(planes, given, reliability, resampled(1 / (1 + bend.square()), size), whole, round(blur))


def _steps(values: Tensor) -> tuple[Tensor, Tensor]:
    """(h, w) the smaller of the steps to either side of a pixel, and their difference, on the worse axis."""
    gentler, bend = torch.zeros_like(values), torch.zeros_like(values)
    for axis in AXES:
        before, after = ends(padded(values.diff(dim=axis)[None], axis, "replicate")[0], axis)
        gentler = torch.maximum(gentler, torch.minimum(before.abs(), after.abs()))
        bend = torch.maximum(bend, (after - before).abs())
    return gentler, bend


def _sharpened(values: Tensor, links: Pairs) -> Tensor:
    for axis, link in zip(AXES, links, strict=True):
        on_both_sides = torch.minimum(*ends(padded(link, axis), axis))
        values = values - _SHARPENING * on_both_sides * padded(values.diff(n=2, dim=axis), axis)
    return values


def _below(values: Tensor, limit: float) -> Tensor:
    """A soft `abs(values) < limit`."""
    return 1 / (1 + (values / limit).square().square())
