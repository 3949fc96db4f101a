"""Moving observations to where the photos agree best. SIFT's own positions drift with the viewpoint."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import product

import cv2
import numpy as np

from vggs.cameras.rig import Rig
from vggs.cameras.tracks import Tracks

_SIDE = 13
_SPACING_PX = 1.25
_OFFSETS = np.array(list(product((np.arange(_SIDE) - _SIDE // 2) * _SPACING_PX, repeat=2)), np.float32)
_GRID = np.column_stack([_OFFSETS, np.ones(len(_OFFSETS), np.float32)]).T
"""(3, K) homogeneous offsets from a patch's centre."""
_SLANTS = (-1.0, 0.0, 1.0)
_ITERATIONS = 8
_MIN_CORRELATION = 0.85
_MAX_SHIFT_PX = 3.0
_CHUNK = 4096
_SEARCH_PX = np.arange(-40, 41, 2.5)
_SEARCH_POINTS = 600
_SEARCH_ANGLE = np.radians(55)
_SEARCH_CORRELATION = 0.9


def align_patches(
    greys: Sequence[np.ndarray], rig: Rig, tracks: Tracks, points: np.ndarray
) -> tuple[Tracks, np.ndarray]:
    """Fit an affine warp from each point's most central view to its others, by Lucas-Kanade steps.

    Returns the tracks, and which observations (O,) were aligned. The others have not moved.
    """
    photos = _smoothed(greys)
    rays = rig.directions(tracks.view, tracks.pixels)
    middles = tracks.sum_by_point(rays)[tracks.point]
    middles /= np.linalg.norm(middles, axis=1, keepdims=True)
    anchors = np.lexsort((-(rays * middles).sum(1).round(6), tracks.point))[tracks.firsts][tracks.point]
    pixels, aligned = tracks.pixels.copy(), np.ones(len(rays), bool)
    (others,) = np.nonzero(anchors != np.arange(len(rays)))
    for start in range(0, len(others), _CHUNK):
        chunk = others[start : start + _CHUNK]
        source = tracks.view[anchors[chunk]], tracks.pixels[anchors[chunk]]
        guesses = _plane_warps(rig, *source, tracks.view[chunk], points[tracks.point[chunk]], middles[chunk])
        guesses[..., 2] = pixels[chunk]
        found, correlation = _fit_warps(photos, *source, tracks.view[chunk], guesses)
        shifts = np.linalg.norm(found - pixels[chunk], axis=1)
        aligned[chunk] = good = (correlation > _MIN_CORRELATION) & (shifts < _MAX_SHIFT_PX)
        pixels[chunk[good]] = found[good]
    return replace(tracks, pixels=pixels), aligned


def extend_tracks(
    greys: Sequence[np.ndarray], rig: Rig, tracks: Tracks, points: np.ndarray, views: np.ndarray
) -> Tracks:
    """Look for points in those of the `views` where no feature matched them, along the epipolar line."""
    photos, rays, parts = _smoothed(greys), rig.directions(tracks.view, tracks.pixels), [tracks]
    for view in views:
        camera = rig.cameras[view]
        own_rays = (points - camera.center) / np.linalg.norm(points - camera.center, axis=1, keepdims=True)
        cosines = (rays * own_rays[tracks.point]).sum(1)
        anchors = np.lexsort((-cosines, tracks.point))[tracks.firsts]
        expected = rig.project(np.full(len(points), view), points)
        inside = ((expected > 0) & (expected < (camera.width, camera.height))).all(1)
        unseen = tracks.sum_by_point(tracks.view == view) == 0
        (chosen,) = np.nonzero(inside & unseen & (cosines[anchors] > np.cos(_SEARCH_ANGLE)))
        if not len(chosen):
            continue
        chosen = chosen[:: len(chosen) // _SEARCH_POINTS + 1]
        anchors, targets, spots = anchors[chosen], np.full(len(chosen), view), points[chosen]
        source = tracks.view[anchors], tracks.pixels[anchors]
        along = rig.project(targets, spots + 1e-3 * (spots - rig.centers[source[0]])) - expected[chosen]
        along /= np.linalg.norm(along, axis=1, keepdims=True) + 1e-12
        slants = _plane_warps(rig, *source, targets, spots, (rays[anchors] + own_rays[chosen]) / 2)
        guesses = np.repeat(slants[:, None], len(_SEARCH_PX), 1)
        guesses[..., 2] = expected[chosen] + _SEARCH_PX[:, None, None] * along
        found, correlation = _fit_warps(photos, *source, targets, np.concatenate(guesses))
        good = correlation > _SEARCH_CORRELATION
        parts.append(Tracks(chosen[good], targets[good], found[good]))
    return Tracks.joined(parts)


def _smoothed(greys: Sequence[np.ndarray]) -> list[np.ndarray]:
    return [cv2.GaussianBlur(grey.astype(np.float32), (0, 0), 0.7) for grey in greys]


def _plane_warps(
    rig: Rig,
    views: np.ndarray,
    pixels: np.ndarray,
    targets: np.ndarray,
    points: np.ndarray,
    facing: np.ndarray,
) -> np.ndarray:
    """(9, N, 2, 3) warps, without their shifts, of planes through the points at several slants."""
    centers = rig.centers[views]
    rays = [rig.directions(views, pixels + step) for step in ((0, 0), (1, 0), (0, 1))]
    sideways = [(ray - rays[0]) / np.linalg.norm(ray - rays[0], axis=1, keepdims=True) for ray in rays[1:]]
    warps = np.zeros((len(_SLANTS) ** 2, len(views), 2, 3))
    for warp, (x, y) in zip(warps, product(_SLANTS, repeat=2), strict=True):
        normals = facing + 0.8 * (x * sideways[0] + y * sideways[1])
        distances = ((points - centers) * normals).sum(1, keepdims=True)
        middle, right, below = (
            rig.project(targets, centers + ray * distances / (ray * normals).sum(1, keepdims=True))
            for ray in rays
        )
        warp[..., 0], warp[..., 1] = right - middle, below - middle
    return np.nan_to_num(warps).clip(-8, 8)


def _sample(photos: Sequence[np.ndarray], views: np.ndarray, warps: np.ndarray) -> np.ndarray:
    """(N, K) patches under the warps (N, 2, 3), each with a mean of 0."""
    indices = (warps.astype(np.float32).reshape(-1, 3) @ _GRID).reshape(len(views), 2, -1) - np.float32(0.5)
    patches = np.empty((len(views), len(_OFFSETS)), np.float32)
    for view in np.unique(views):
        (rows,) = np.nonzero(views == view)
        x, y = indices[rows, 0], indices[rows, 1]
        patches[rows] = cv2.remap(photos[view], x, y, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)
    return patches - patches.mean(1, keepdims=True)


def _lengths(patches: np.ndarray) -> np.ndarray:
    return np.sqrt(np.einsum("nk,nk->n", patches, patches))[:, None] + np.float32(1e-3)


def _fit_warps(
    photos: Sequence[np.ndarray],
    views: np.ndarray,
    pixels: np.ndarray,
    targets: np.ndarray,
    guesses: np.ndarray,
) -> tuple[np.ndarray, np.ndarray]:
    """Where (N, 2) the patches at `pixels` lie in the `targets`, and how well (N,) they correlate there."""

    def source(step: tuple[float, float]) -> np.ndarray:
        return _sample(
            photos, views, np.dstack([np.broadcast_to(np.eye(2), (len(views), 2, 2)), pixels + step])
        )

    def target(warps: np.ndarray) -> np.ndarray:
        patches = _sample(photos, targets, warps)
        return patches / _lengths(patches)

    template = source((0, 0))
    slopes = np.stack([source((0.5, 0)) - source((-0.5, 0)), source((0, 0.5)) - source((0, -0.5))], 1)
    template, slopes = template / _lengths(template), slopes / _lengths(template)[:, None]
    jacobian = (slopes[:, :, None] * _GRID).reshape(len(views), 6, -1)
    # A change of brightness or contrast is no reason to move.
    jacobian -= jacobian.mean(-1, keepdims=True) + jacobian @ template[..., None] * template[:, None]
    damping = np.diag([1e-2, 1e-2, 1e-4] * 2)
    solver = np.linalg.inv(jacobian @ jacobian.mT + damping).astype(np.float32) @ jacobian

    best = np.argmax([np.einsum("nk,nk->n", target(guess), template) for guess in guesses], 0)
    warps = guesses[best, np.arange(len(views))]
    for _ in range(_ITERATIONS):
        step = (solver @ (target(warps) - template)[..., None]).reshape(-1, 2, 3)
        warps = warps - warps[..., :2] @ step.clip(-1, 1)
    return warps[..., 2], np.einsum("nk,nk->n", target(warps), template)
