"""Plates and walls: the flat regions of all views that lie on one plane, as one sheet that they share."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from vggs.scene.ground import Plane
from vggs.stereo.level import PlaneMap
from vggs.stereo.plain import FAINT_TOLERANCE, FlatRegion
from vggs.stereo.planes import resized
from vggs.utils.filters import dilated

_SEAM = 0.01
"""Of the photo's longer side: a gap up to twice this wide, such as a highlight's edge, is on the sheet."""
_SHARP = 0.7
"""A match with this evidence stays, unless it lies behind a sheet, where only a reflection can be."""
_SAME_GREY = 50.0
"""A pixel that differs by more from a sheet shows something else."""
_WELL_FOUND, _WELL_FOUND_TRUST = 3, 0.5
"""A sheet that so many views have found may bend, and is trusted so far."""
_DEGREE = 4
"""Of the polynomial by which a sheet is bent: enough for a dish with a flat middle."""
_POWERS = [(a, b) for a in range(_DEGREE + 1) for b in range(_DEGREE + 1 - a)]
"""Its terms."""
_BEND_TOLERANCES = 3.0, 2.0, 1.5, 1.0, 0.7, 0.5
"""In tolerances of a faint match: how far from the sheet one counts half, in each round of the fit."""
_STIFFNESS = 1e-4
"""Holds the polynomial to 0, against matches with a total weight of 1."""
_MOST_POINTS = 20_000
"""Of that fit."""
_COARSER = 4
"""A sheet is smooth, so rays are traced to it for one pixel in so many along each side."""


class Bend(NamedTuple):
    """The height of a sheet above its plane."""

    center: np.ndarray
    axes: np.ndarray
    """(3, 2) to coordinates on the plane in which the matches fill about the unit disc."""
    coefficients: np.ndarray

    def terms(self, points: np.ndarray) -> np.ndarray:
        """(..., T). Beyond the matches, a sheet goes on at the height of their rim."""
        place = (points - self.center) @ self.axes
        u, v = np.moveaxis(place / np.linalg.norm(place, axis=-1, keepdims=True).clip(1), -1, 0)
        return np.stack([u**a * v**b for a, b in _POWERS], -1)

    @classmethod
    def fitted(cls, plane: Plane, points: np.ndarray, tolerance: float) -> "Bend | None":
        points = points[np.abs(plane.height(points)) < 2 * _BEND_TOLERANCES[0] * tolerance]
        if len(points) < 20 * len(_POWERS):
            return None
        points = points[:: len(points) // _MOST_POINTS + 1]
        heights, center = plane.height(points), points.mean(0)
        flat = points - center - np.outer(heights - heights.mean(), plane.normal)
        variances, axes = np.linalg.eigh(flat.T @ flat)
        axes = axes[:, 1:] / np.sqrt(variances[1:])
        axes /= np.quantile(np.linalg.norm(flat @ axes, axis=1), 0.99)
        bend = cls(center, axes, np.zeros(len(_POWERS)))
        terms = bend.terms(points)
        for share in _BEND_TOLERANCES:
            weights = 1 / (1 + ((terms @ bend.coefficients - heights) / (share * tolerance)) ** 4)
            weighted = terms.T * (weights / weights.sum())
            system = weighted @ terms + _STIFFNESS * np.eye(len(_POWERS))
            bend = bend._replace(coefficients=np.linalg.solve(system, weighted @ heights))
        return bend


class Sheet(NamedTuple):
    plane: Plane
    bend: Bend | None
    grey: float
    pixels: dict[PlaneMap, Tensor]
    """(H, W) bool for each view that has found it."""


def sheets_of(maps: Sequence[PlaneMap], regions: Sequence[Sequence[FlatRegion]]) -> list[Sheet]:
    """The largest region that is left gathers those on about its plane. The largest sheet comes last."""
    left = [(own, region) for own, found in zip(maps, regions, strict=True) for region in found]
    left.sort(key=lambda each: -each[1].pixels.sum())
    sheets: list[Sheet] = []
    while left:
        own, first = left[0]
        members, plane = [first], _fitted_plane(first.points)
        tolerance = FAINT_TOLERANCE * np.linalg.norm(plane.point - own.camera.center)
        for _ in range(2):
            near = (each for _, each in left[1:] if np.median(abs(plane.height(each.points))) < tolerance)
            members = [first, *near]
            plane = _fitted_plane(np.concatenate([each.points for each in members]))
        pixels: dict[PlaneMap, Tensor] = {}
        for own, region in left:
            if region in members:
                pixels[own] = torch.from_numpy(region.pixels).to(own.planes.device) | pixels.get(own, False)
        around = np.concatenate([each.around for each in members])
        bend = Bend.fitted(plane, around, float(tolerance)) if len(pixels) >= _WELL_FOUND else None
        grey = torch.cat([own.colors[0][found] for own, found in pixels.items()]).median()
        sheets.insert(0, Sheet(plane, bend, float(grey), pixels))
        left = [(own, region) for own, region in left if region not in members]
    return sheets


def spanning_planes(own: PlaneMap, kept: Tensor, sheets: Sequence[Sheet]) -> tuple[Tensor, Tensor]:
    """Planes (3, H, W) and their trust (H, W), where the view or two others have found a sheet; else 0.

    Args:
        kept: (H, W) the pixels that have a depth of their own.
    """
    planes, trust = torch.zeros_like(own.planes), torch.zeros_like(own.evidence)
    for sheet in (each for each in sheets if own in each.pixels or len(each.pixels) >= 2):
        flat = _planes_of(sheet, own)
        found, ahead = sheet.pixels.get(own, torch.zeros_like(kept)), own.planes[0] / flat[0] - 1
        seam = round(_SEAM * max(kept.shape))
        shared = (_finders(sheet, own, flat[0]) >= 2) | ~dilated(~dilated(found, seam), seam + 1)
        shared &= (own.colors[0] - sheet.grey).abs() < _SAME_GREY
        stands = kept & ((ahead > FAINT_TOLERANCE) | ((ahead > 0) & (own.evidence > _SHARP)))
        spanned = (found | (shared & ~stands)) & (flat[0] > 0)
        planes = torch.where(spanned, flat, planes)
        trust.masked_fill_(spanned, _WELL_FOUND_TRUST * (len(sheet.pixels) >= _WELL_FOUND))
    return planes, trust


def _planes_of(sheet: Sheet, own: PlaneMap) -> Tensor:
    """(3, H, W), with a disparity that is not positive beyond the plane's horizon."""
    plane, camera = sheet.plane, own.camera.reduced(_COARSER)
    rays, clearance = camera.rays() @ camera.rotation, plane.height(camera.center)
    falls = -rays @ plane.normal
    inverse_depth = falls / clearance
    if sheet.bend:
        for _ in range(4):
            points = camera.center + rays / inverse_depth.clip(1e-6)[..., None]
            inverse_depth = falls / (clearance - sheet.bend.terms(points) @ sheet.bend.coefficients)
    disparity = inverse_depth * (camera.fx * own.overlap.baseline)
    planes = np.stack([disparity, *np.gradient(disparity)[::-1]]).astype(np.float32)
    return resized(torch.from_numpy(planes).to(own.planes.device), own.camera)


def _finders(sheet: Sheet, own: PlaneMap, disparity: Tensor) -> Tensor:
    """(H, W) how many other views have found the sheet where this one sees it."""
    count, others = torch.zeros_like(disparity), [other for other in sheet.pixels if other is not own]
    if len(others) >= 2:
        points = own.camera.torch_unproject(own.unit / disparity.clamp(min=1e-3))
        for other in others:
            width, height = other.camera.width, other.camera.height
            x, y, depth = other.camera.torch_project(points)
            seen = (depth > 0) & (x >= 0) & (x < width) & (y >= 0) & (y < height)
            count += seen & sheet.pixels[other].take(torch.where(seen, y.long() * width + x.long(), 0))
    return count


def _fitted_plane(points: np.ndarray) -> Plane:
    return Plane(points.mean(0), np.linalg.eigh(np.cov(points.T))[1][:, 0])
