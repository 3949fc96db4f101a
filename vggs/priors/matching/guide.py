"""What an aligned prior says about one level of a view's pyramid."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from vggs.priors.matching.alignment import Alignment
from vggs.priors.matching.planes import (
    AXES,
    Pairs,
    continuity,
    dilated,
    ends,
    nearest,
    pooled,
    resampled,
    resized,
    with_slopes,
)
from vggs.priors.matching.tune import T
from vggs.scene.camera import Camera
from vggs.scene.views import Prior

_FARTHEST = 1e3


@dataclass(frozen=True, eq=False)
class Guide:
    planes: Tensor
    """(3, H, W)."""
    reliability: Tensor
    """(H, W) in [0, 1]: 0 where the prior is filled in, or mixes the two sides of an edge."""
    flatness: Tensor
    """(H, W) in [0, 1]: low where the prior bends, and so where its blur has changed the shape."""
    whole: Pairs
    """In [0, 1]: the prior reliably joins the two pixels."""
    given: Tensor
    """(H, W) in [0, 1]: 0 where the prior is filled in."""
    blur_px: int
    """How far the prior smears an edge."""

    def expectation(
        self, disparity: Tensor, evidence: Tensor, cells: int, tolerances: tuple[float, ...]
    ) -> Tensor:
        """The prior's planes (3, H, W), moved by a smooth and robust fit to the correction so far.

        Args:
            evidence: (H, W) how much the photos have said about each pixel's disparity.
        """
        cell = max(1, max(disparity.shape) // cells)
        stride = max(1, cell // 6)
        maps = disparity - self.planes[0], evidence * self.reliability, self.planes[0]
        error, weight, scale = (values[::stride, ::stride] for values in maps)
        correction = torch.zeros_like(error)
        for share in tolerances:
            robust = weight / (1 + ((error - correction) / (share * scale + 0.1)) ** 2)
            sums = functional.avg_pool2d(
                torch.stack([robust * error, robust]), cell // stride, ceil_mode=True
            )
            near = pooled(pooled(sums, 1), 1)
            sums = near + T("wide", 0.02) * pooled(pooled(near, 3), 3)
            smooth = sums[0] / (sums[1] + 1e-5)
            correction = resampled(smooth, error.shape)
        expected = (self.planes[0] + resampled(smooth, disparity.shape)).clamp_min(1e-3)
        return torch.cat([expected[None], self.planes[1:]])

    def tether(self, expected: Tensor) -> Tensor:
        """(3, H, W) the lowest and highest disparity that is expected nearby, and the cost of straying."""
        low, high = -dilated(-expected, self.blur_px), dilated(expected, self.blur_px)
        return torch.stack([low, high, T("pull", 0.3) * self.given])


@dataclass(frozen=True, eq=False)
class AlignedPrior:
    inverse_depth: Tensor
    """(h, w) in the scene's units."""
    confidence: Tensor
    """(h', w')."""

    @classmethod
    def of(cls, prior: Prior, alignment: Alignment, device: torch.device) -> "AlignedPrior":
        depth = alignment.scale * torch.tensor(prior.depth, device=device) + alignment.shift
        # A negative shift can put the nearest pixels behind the camera.
        nearest = 0.1 * depth.flatten()[::17].median()
        return cls(
            1 / depth.clamp(min=nearest).clamp(max=_FARTHEST), torch.tensor(prior.confidence, device=device)
        )

    def guide(self, camera: Camera, unit: float) -> Guide:
        """Smooth interpolation where the prior is smooth; beside an edge, the plane of its nearest pixel."""
        size, magnification = (camera.height, camera.width), camera.width / self.inverse_depth.shape[1]
        own = self.inverse_depth * (unit / magnification)
        footprint = own * (magnification / camera.fx)
        gentler, bend = (values / footprint for values in _steps(own))
        edgy = dilated(bend, 1)
        unmixed = _below(torch.minimum(gentler, edgy), T("mix", 4.5))
        links = [
            _below(own.diff(dim=axis).abs() / ends(footprint, axis)[0], T("lnk", 4.0)) + 1e-3 for axis in AXES
        ]
        if magnification > 1:
            for axis, link in zip(AXES, links, strict=True):
                sides = (1, 1, 0, 0) if axis == -1 else (0, 0, 1, 1)
                both = torch.minimum(*ends(functional.pad(link, sides), axis))
                own = own - T("sharp", 0.2) * both * functional.pad(own.diff(n=2, dim=axis), sides)
        planes = resized(with_slopes(own, (links[0], links[1]), own.new_zeros(3, 1, 1)), camera)
        if magnification > 1:
            smooth = resampled(functional.pad(_below(edgy, T("bend", 6.0))[2:-2, 2:-2], (2, 2, 2, 2)), size)
            planes[0].lerp_(magnification * resampled(own, size, "bicubic"), smooth)
        planes[0].clamp_(min=unit / _FARTHEST)

        given = resampled((self.confidence > 0).float(), size)
        reliability = nearest(unmixed[None], camera)[0] * given
        across, down = (
            link * torch.minimum(*ends(reliability, axis))
            for axis, link in zip(
                AXES, continuity(planes, T("gstep", 1.0) * max(1, magnification)), strict=True
            )
        )
        flatness = resampled(1 / (1 + (edgy / T("flat", 1.0)) ** 2), size)
        return Guide(
            planes, reliability, flatness, (across, down), given, round(T("rad", 1.0) * max(1, magnification))
        )


def _steps(values: Tensor) -> tuple[Tensor, Tensor]:
    """(h, w) the smaller of the steps to either side of a pixel, and their difference, on the worse axis."""
    gentler, bend = torch.zeros_like(values), torch.zeros_like(values)
    for axis in AXES:
        sides = (1, 1, 0, 0) if axis == -1 else (0, 0, 1, 1)
        before, after = ends(functional.pad(values.diff(dim=axis)[None], sides, mode="replicate")[0], axis)
        gentler = torch.maximum(gentler, torch.minimum(before.abs(), after.abs()))
        bend = torch.maximum(bend, (after - before).abs())
    return gentler, bend


def _below(values: Tensor, limit: float) -> Tensor:
    """A soft `values < limit`."""
    return 1 / (1 + (values / limit).square().square())
