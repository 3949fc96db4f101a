"""Holding each view's surface against the other photos, on a grid of samples."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import cv2
import numpy as np
from scipy.sparse.csgraph import connected_components
from scipy.spatial import KDTree

from vggs.cameras.tracking import PATCH_PX, grey_photo, smoothed, texture, track
from vggs.scene.camera import Camera
from vggs.scene.surface import Surface
from vggs.scene.views import View

_PIXELS = 400_000
"""Larger photos are reduced to this size."""
_SAMPLES = 1500
"""On the subject, in each view."""
_PARTNERS = 8
"""Each view is held against at most this many others: those that look most nearly its way."""
_TEXTURE = 0.5
"""A patch with less than this `texture` is plain: it can neither confirm nor contradict."""
_BLUR_PX = 1.5
"""The blur that measures sharpness."""
_CORRELATION = 0.6
"""A patch is confirmed by another photo's that correlates this well."""
_SHIFT_PX = 1.5
"""A confirmed patch lies this close to where its surface puts it."""
_SAME_DEPTH = 0.02
"""Two views show one surface if their depths differ by less than this share."""
_APART = 0.04
"""Two surfaces are plainly different if their depths differ by more than this share."""
_PARALLAX_DEG = (0.5, 70.0)
"""Rays that part by less say nothing about depth, and by more show patches that look different."""
LEAST_TEXTURE = 0.1
"""A subject with a smaller textured share gives the photos too little to confirm."""
_TIED_SHARE = 0.06
"""Two views are tied if each photo confirms this much of the other's textured part, on average."""
_SEEN_THROUGH = 0.05
"""Two views contradict each other if one sees through this much of what is confirmed in the other."""


@dataclass(frozen=True, eq=False)
class Agreement:
    """Shares are of a view's subject: its mask or, without one, the photo, weighted towards its middle."""

    textured: np.ndarray
    """(V,) the share that has texture."""
    sharpness: np.ndarray
    """(V,) by what factor a slight blur lowers the crispest of the subject's strong textures."""
    confirmed: np.ndarray
    """(V,) the share that has texture, and that another photo confirms."""
    pairs: np.ndarray
    """(V, V) the share of the row's view that the column's photo confirms."""
    seen_through: np.ndarray
    """(V, V) the share of the row's view that the column's sees through, where both are confirmed."""
    depth_error: float
    """The median standard deviation of a confirmed patch's depth, as a share of it; 0 if there is none."""

    @property
    def groups(self) -> np.ndarray:
        """(V,) a number for each set of views that are tied to each other; 0 for the best confirmed."""
        ties = self.pairs / self.textured.clip(LEAST_TEXTURE)[:, None]
        groups = connected_components((ties + ties.T) / 2 > _TIED_SHARE, directed=False)[1]
        return (groups - np.bincount(groups, self.confirmed).argmax()) % (groups.max() + 1)

    @property
    def conflicts(self) -> np.ndarray:
        """(V, V) bool: one of the two views sees through the other."""
        return np.maximum(self.seen_through, self.seen_through.T) > _SEEN_THROUGH


class _Samples(NamedTuple):
    """A view at the working size, and N samples of it."""

    camera: Camera
    photo: np.ndarray
    surface: Camera
    """The camera of `depth`."""
    depth: np.ndarray
    pixels: np.ndarray
    """(N, 2)"""
    weights: np.ndarray
    """(N,), with a sum of 1."""
    textured: np.ndarray
    """(N,) bool."""
    sharpness: float
    corners: np.ndarray
    """(3, N, 3) the surface at each sample, a pixel to its right and a pixel below; NaN without one."""


class _Comparison(NamedTuple):
    """Of one view's N samples with another view."""

    confirmed: np.ndarray
    """(N,) bool."""
    in_front: np.ndarray
    """(N,) bool: the other view's surface lies well behind the sample."""
    pixels: np.ndarray
    """(N, 2) in the other view."""
    depth_errors: np.ndarray
    """(N,) as in `Agreement`; infinite where not confirmed."""


def measure_agreement(views: Sequence[View], surfaces: Sequence[Surface]) -> Agreement:
    samples = [_samples(view, surface) for view, surface in zip(views, surfaces, strict=True)]
    axes = np.array([each.camera.rotation[2] for each in samples])
    centers = np.array([each.camera.center for each in samples])
    distances = np.linalg.norm(centers[:, None] - centers, axis=-1)
    ranks = np.argsort(distances / (distances.max() or 1) - axes @ axes.T, kind="stable")[:, : _PARTNERS + 1]
    compared = {
        (a, b): _compare(samples[a], samples[b])
        for a, row in enumerate(ranks.tolist())
        for b in row
        if a != b
    }
    errors = [np.full(len(each.pixels), np.inf) for each in samples]
    for (a, _), comparison in compared.items():
        errors[a] = np.minimum(errors[a], comparison.depth_errors)
    confirmed = [np.isfinite(each) for each in errors]
    finite = np.concatenate([each[hit] for each, hit in zip(errors, confirmed, strict=True)])
    trees = [KDTree(each.pixels) for each in samples]
    pairs, seen_through = np.zeros((2, len(views), len(views)))
    for (a, b), comparison in compared.items():
        weights, (ahead,) = samples[a].weights, np.nonzero(comparison.in_front & confirmed[a])
        pairs[a, b] = weights @ comparison.confirmed
        nearest = trees[b].query(comparison.pixels[ahead], distance_upper_bound=2 * PATCH_PX)[1]
        seen_through[a, b] = weights[ahead] @ np.append(confirmed[b], False)[nearest]
    return Agreement(
        np.array([each.weights @ each.textured for each in samples]),
        np.array([each.sharpness for each in samples]),
        np.array([each.weights @ hit for each, hit in zip(samples, confirmed, strict=True)]),
        pairs,
        seen_through,
        float(np.median(finite)) if len(finite) else 0.0,
    )


def _at(values: np.ndarray, camera: Camera, pixels: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The rows and columns of a map (h, w) of any size, at the camera's pixels (N, 2)."""
    size = np.array(values.shape[1::-1])
    x, y = (np.nan_to_num(pixels) * size / (camera.width, camera.height)).clip(0, size - 1).astype(int).T
    return y, x


def _samples(view: View, surface: Surface) -> _Samples:
    camera = surface.camera.resized(view.camera.width, view.camera.height).capped(_PIXELS)
    photo, depth = smoothed(grey_photo(view.image, camera)), surface.depth.cpu().numpy()
    mask = view.mask if view.mask is not None and view.mask.any() else None
    size = np.array([camera.width, camera.height])
    step = max(np.sqrt(size.prod() * (1 if mask is None else mask.mean()) / _SAMPLES), 2)
    pixels = np.mgrid[step / 2 : size[0] : step, step / 2 : size[1] : step].reshape(2, -1).T
    if mask is None:
        weights = np.exp(-(((pixels / size - 0.5) / 0.25) ** 2).sum(1) / 2)
    else:
        inside = mask[_at(mask, camera, pixels)]
        pixels = pixels[inside] if inside.any() else pixels  # A sliver may slip between the samples.
        weights = np.ones(len(pixels))

    rows, columns = _at(depth, camera, pixels)
    normals = surface.normal[:, rows, columns].T.cpu().numpy()
    local = _rays(surface.camera, np.column_stack([columns, rows]) + 0.5) * depth[rows, columns, None]
    local[depth[rows, columns] <= 0] = np.nan
    rays = _rays(camera, pixels + np.array([(0, 0), (1, 0), (0, 1)])[:, None])
    with np.errstate(divide="ignore", invalid="ignore"):
        on_planes = rays * ((local * normals).sum(-1) / (rays * normals).sum(-1))[..., None]
    on_planes[~np.isfinite(on_planes)] = np.nan
    blurred = cv2.GaussianBlur(photo, (0, 0), _BLUR_PX)
    fine, coarse = (texture(each)[_at(photo, camera, pixels)] for each in (photo, blurred))
    strong = coarse >= np.quantile(coarse, 0.7)
    sharpness = float(np.quantile(fine[strong] / (coarse[strong] + 1e-6), 0.9))
    corners = (on_planes - camera.translation) @ camera.rotation
    return _Samples(
        camera,
        photo,
        surface.camera,
        depth,
        pixels,
        weights / weights.sum(),
        fine > _TEXTURE,
        sharpness,
        corners,
    )


def _rays(camera: Camera, pixels: np.ndarray) -> np.ndarray:
    """(..., 3) with z = 1, in the camera's frame."""
    plane = (pixels - (camera.cx, camera.cy)) / (camera.fx, camera.fy)
    return np.concatenate([plane, np.ones_like(plane[..., :1])], -1)


def _compare(own: _Samples, other: _Samples) -> _Comparison:
    (pixels, right, below), (depth, *_) = other.camera.project(own.corners)
    first, second = own.corners[0] - own.camera.center, own.corners[0] - other.camera.center
    parallax = np.degrees(
        np.arctan2(np.linalg.norm(np.cross(first, second), axis=1), (first * second).sum(1))
    )
    framed = other.camera.in_frustum(own.corners[0])
    there = other.depth[_at(other.depth, other.camera, pixels)]
    behind = np.where(there > 0, there / depth - 1, np.nan)
    shared = framed & own.textured & ~(behind < -_APART)
    shared &= (parallax > _PARALLAX_DEG[0]) & (parallax < _PARALLAX_DEG[1])

    warps = np.stack([right - pixels, below - pixels, pixels], -1)[shared]
    tracked = track(own.photo, other.photo, own.pixels[shared], warps)
    shifts, alike = tracked.warps[..., 2] - pixels[shared], tracked.correlation > _CORRELATION
    confirmed = shared & (np.abs(behind) < _SAME_DEPTH)
    confirmed[shared] &= alike & (np.linalg.norm(shifts, axis=1) < _SHIFT_PX)

    # How far each patch moves for a change of its depth by a share.
    along = 1e3 * (other.camera.project((own.corners[0] + 1e-3 * first)[shared])[0] - pixels[shared])
    errors = np.full(len(pixels), np.inf)
    errors[shared] = np.einsum("ni,nij,nj->n", along, tracked.precision, along).clip(1e-6) ** -0.5
    return _Comparison(confirmed, framed & (behind > _APART), pixels, np.where(confirmed, errors, np.inf))
