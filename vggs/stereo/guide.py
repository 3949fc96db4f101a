"""What an aligned prior says about one level of a view's pyramid."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from vggs.method.alignment import Alignment
from vggs.scene.views import Prior
from vggs.stereo.level import Level, PlaneMap
from vggs.stereo.planes import (
    AXES,
    Pairs,
    continuity,
    ends,
    local_means,
    nearest,
    padded,
    resampled,
    resized,
    with_slopes,
)
from vggs.utils.filters import dilated

RELIABLE = 2.0
"""Confidence above this is reliable, on VGGT's scale."""
_FARTHEST = 1e3
"""In the normalised frame, and its inverse is the nearest depth."""
_MOST_PIXELS = 2.5e6
"""A larger prior is reduced."""
_SHORTEST_SIDE = 8
"""A smaller prior is enlarged, so that it has bends to measure."""
_STRAY_COST = 0.7
"""In units of correlation, for a plane outside the band of an accurate prior."""
_CONFIDENCE_PERCENTILES = 5, 90
"""What counts as a map's low and high confidence."""
_CONFIDENCE_SHARE = 0.15
"""Of the high confidence's excess over `RELIABLE`: how far above the low one a surface begins."""
_LARGEST_CORRECTION = 0.025
"""Of the depth. A match that is farther from the prior does not bend it."""
_JUDGED_CELLS = 24
"""Along the longer side. A prior is judged after a correction that is smooth over a few of these."""
_JUDGED_TOLERANCES = 0.02, 0.005, 0.003
"""Of that correction's rounds."""
_ACCURATE_SHARE, _ACCURATE_PX = 0.002, 0.15
"""A prior predicts a match if it is within this share of the depth, plus this much disparity."""
_MISSES = 0.28, 0.42
"""The shares of the matches that a prior may miss and count fully, and at which it ceases to count."""
_MISSES_OVERALL = 0.1, 0.25
"""Between these shares in a whole view, a prior loses its authority, and the benefit of the doubt."""
_CELLS_NEARBY = 48
"""Along the longer side; a few of these are around a pixel."""
_DISPUTED = 0.008, 0.06
"""Of the depth. Two priors that differ by less agree, and by more they may show two surfaces."""
_PATCH_CELLS = 160
"""Along the longer side. A patch of a few of these can be refuted, however good the prior is around it."""
_FEW_MATCHES = 0.005
"""A view with this mean evidence judges its prior by half."""
_SPARSE = 0.08
"""Matches of this mean evidence judge a prior by half."""
_SHARPENING = 0.2
"""A prior's pixel is a mean over its area, which rounds every ridge; this much of its bend is given back."""
_MIXED_STEP = 5.0
"""A prior's pixel with such a step to both sides mixes two surfaces. Like the next two, in its own widths."""
_EDGE_STEP = 4.0
"""Pixels of the prior this far apart in depth are half joined."""
_EDGE_BEND = 6.0
"""Where the prior bends more, it is not interpolated."""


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
    believed: Tensor
    """(H, W) bool: the prior is confident of a surface, and the photos bear it out where they can."""
    authority: Tensor
    """(H, W) in [0, 1]: how far it may overrule the photos. A prior that is only fair fills their gaps."""

    def expectation(
        self, disparity: Tensor, evidence: Tensor, cells: int, tolerances: tuple[float, ...]
    ) -> Tensor:
        """The prior's planes (3, H, W), moved by a smooth and robust fit to a disparity map (H, W).

        Args:
            evidence: (H, W) the weight of each pixel. Far from any, the prior stays where it is.
            cells: along the longer side; the fit is smooth over a few.
            tolerances: for each round of reweighting, the share of the depth at which a pixel counts half.
        """
        expected = _corrected(self.planes[0], disparity, evidence * self.reliability, cells, tolerances)
        return torch.cat([expected[None], self.planes[1:]])

    def band(self, expected: Tensor) -> Tensor:
        """(3, H, W) the lowest and highest disparity that is expected nearby, and the cost of straying."""
        low, high = -dilated(-expected, self.blur_px), dilated(expected, self.blur_px)
        return torch.stack([low, high, _STRAY_COST * self.authority * self.given])


@dataclass(frozen=True, eq=False)
class AlignedPrior:
    inverse_depth: Tensor
    """(h, w) in the scene's units."""
    confidence: Tensor
    """(h', w')."""
    confident: float
    """The least confidence that marks a surface, and not sky."""
    shared: Tensor
    """(4, h'', w'') 1 where the neighbours' priors share the surface; cannot see it; do not frame it; and
    put it elsewhere."""

    @classmethod
    def of(cls, prior: Prior, alignment: Alignment, device: torch.device) -> "AlignedPrior":
        depth = alignment.w * torch.tensor(prior.depth, device=device) + alignment.q
        shrink = min(1, math.sqrt(_MOST_PIXELS / depth.numel()))
        depth = resampled(depth, [max(_SHORTEST_SIDE, round(side * shrink)) for side in depth.shape])
        # A negative shift can put the nearest pixels behind the camera.
        depth = depth.clamp(min=0.02 * depth.clamp(0, _FARTHEST).mean()).clamp(1 / _FARTHEST, _FARTHEST)
        return cls(
            1 / depth,
            torch.tensor(prior.confidence, device=device),
            least_confidence(prior.confidence),
            depth.new_zeros(4, 1, 1),
        )

    def guide(self, own: PlaneMap) -> Guide:
        """Smooth interpolation where the prior is smooth; beside an edge, the plane of its nearest pixel."""
        camera, unit = own.camera, own.unit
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
        # A reflection matches as well as paint does, but lies behind the surface.
        reflected = own.planes[0] < (1 - _LARGEST_CORRECTION) * planes[0]
        shared, unseen, unframed, disputed = nearest(self.shared, camera) > 0.5
        evidence = own.evidence * reliability * ~(reflected & shared | unseen)
        expected = planes[0]
        # A mean flattens a warp's crests, and the second fit restores them.
        for _ in range(2):
            expected = _corrected(expected, own.planes[0], evidence, _JUDGED_CELLS, _JUDGED_TOLERANCES)
        accuracy, authority = _accuracy(expected, own.planes[0], evidence, unframed)
        given *= accuracy * _unrefuted(expected, own.planes[0], own.evidence * reliability, disputed)
        reliability *= given
        believed = (resampled(self.confidence, size) >= 0.999 * self.confident) & (given > 0.5)
        blur = max(1.0, magnification)
        whole = [
            link * torch.minimum(*ends(reliability, axis))
            for axis, link in zip(AXES, continuity(planes, blur), strict=True)
        ]
        flatness = resampled(1 / (1 + bend.square()), size)
        return Guide(
            planes, given, reliability, flatness, whole, round(blur), believed, authority.where(~unseen, 1)
        )


def compared(priors: Sequence[AlignedPrior | None], level: Level) -> list[AlignedPrior | None]:
    """The priors, each with the part that the others share."""
    result = list(priors)
    for index, (prior, own) in enumerate(zip(priors, level.maps, strict=True)):
        if prior is None:
            continue
        points = own.camera.torch_unproject(1 / resampled(prior.inverse_depth, own.evidence.shape))
        # How far behind each neighbour's prior a point is. A spare row serves a view with no neighbour.
        ratios = points.new_full((len(own.overlap.neighbours) + 1, *own.evidence.shape), torch.inf)
        for ratio, other in zip(ratios, own.overlap.neighbours, strict=False):
            if (theirs := priors[other]) is not None:
                height, width = theirs.inverse_depth.shape
                x, y, depth = level.maps[other].camera.resized(width, height).torch_project(points)
                there = theirs.inverse_depth[y.clamp(0, height - 1).long(), x.clamp(0, width - 1).long()]
                seen = (x >= 0) & (x < width) & (y >= 0) & (y < height)
                ratio.copy_((depth * there - 1).where(seen, torch.inf))
        agreeing = (ratios.abs() < _LARGEST_CORRECTION).sum(0)
        opposing = (ratios < -_LARGEST_CORRECTION).sum(0)
        closest = ratios.abs().amin(0)
        is_disputed = (closest > _DISPUTED[0]) & (closest < _DISPUTED[1])
        flags = agreeing > opposing, agreeing + opposing == 0, closest.isinf(), is_disputed
        result[index] = replace(prior, shared=torch.stack(flags).float())
    return result


def least_confidence(confidence: np.ndarray) -> float:
    """A low percentile, and more only as far as the map has reliable pixels to set the doubtful ones against.

    VGGT gives about 1 everywhere when the photos overlap little.
    """
    given = confidence[confidence > 0]
    low, high = np.percentile(given, _CONFIDENCE_PERCENTILES) if len(given) else (RELIABLE, RELIABLE)
    return float(min(low + _CONFIDENCE_SHARE * max(high - RELIABLE, 0), RELIABLE))


def _corrected(
    prior: Tensor, disparity: Tensor, evidence: Tensor, cells: int, tolerances: tuple[float, ...]
) -> Tensor:
    cell = max(1, max(disparity.shape) // cells)
    stride = max(1, cell // 6)
    error, weight, scale = (values[::stride, ::stride] for values in (disparity - prior, evidence, prior))
    fit = error.new_zeros(1, 1)
    for share in tolerances:
        miss = (error - resampled(fit, error.shape)).div_(share * scale + 0.1)
        robust = weight / (1 + miss.square()) * ((error / scale).abs() < _LARGEST_CORRECTION)
        sums = local_means(torch.stack([robust * error, robust]), cell // stride)
        fit = sums[0] / (sums[1] + 1e-5)
    return (prior + resampled(fit, disparity.shape)).clamp_min(1e-3)


def _accuracy(prior: Tensor, disparity: Tensor, evidence: Tensor, unframed: Tensor) -> tuple[Tensor, Tensor]:
    """In [0, 1]: the prior's shape predicts the matches in the view and nearby (H, W); and its authority."""
    misses = 1 - _below((disparity - prior) / (_ACCURATE_SHARE * prior + _ACCURATE_PX), 1)
    overall = (evidence * misses).sum() / (evidence.sum() + _FEW_MATCHES * evidence.numel())
    sums = local_means(torch.stack([evidence * misses, evidence]), max(1, max(prior.shape) // _CELLS_NEARBY))
    # A prior that misses many of the easy matches is no better where matching is hard.
    authority = _fading(overall, *_MISSES_OVERALL)
    nearby = resampled((sums[0] + _SPARSE * (1 - authority)) / (sums[1] + _SPARSE), prior.shape)
    # Beyond the neighbours' frames, the prior is all there is. In a thing's shadow, it is often a ramp.
    return _fading((overall + nearby.where(~unframed, overall / 2)) / 2, *_MISSES), authority


def _unrefuted(prior: Tensor, disparity: Tensor, evidence: Tensor, disputed: Tensor) -> Tensor:
    """(H, W) in [0, 1]: 0 on a patch that both the photos and the neighbours' priors put elsewhere."""
    refuting = evidence * (disputed & ((disparity / prior - 1).abs() > _DISPUTED[0]))
    sums = local_means(torch.stack([refuting, evidence]), max(1, max(prior.shape) // _PATCH_CELLS))
    return resampled(_fading(sums[0] / (sums[1] + _SPARSE), *_MISSES), prior.shape)


def _fading(values: Tensor, full: float, none: float) -> Tensor:
    return ((values - none) / (full - none)).clamp(0, 1)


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
