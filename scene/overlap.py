"""What the cameras see: how far away the subject is, and which views share any of it."""

from collections.abc import Sequence

import numpy as np

from vggs.scene.camera import Camera
from vggs.scene.views import View

_MOST_POINTS = 10_000
"""Enough for a median or a correlation."""
_FEWEST_POINTS = 10
"""In a view, for their median depth to count."""
_PARALLAX_IN_WIDTHS = 0.1
"""With nothing else to go by, the subject is where it shifts by this much of a photo between the cameras."""


def thinned(points: np.ndarray) -> np.ndarray:
    """Enough of the points (N, 3) for a statistic."""
    points = points[:: len(points) // _MOST_POINTS + 1]
    return points[np.isfinite(points).all(1)]


def visible(camera: Camera, points: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The pixel indices (K, 2) as (x, y), and depths (K,), of those points (N, 3) that are in the frustum."""
    pixels, depth = camera.project(points[camera.in_frustum(points)])
    return pixels.astype(np.intp), depth


def camera_spread(views: Sequence[View]) -> float:
    """Twice the largest distance of a camera from their mean; 0 if that is only rounding."""
    centers = np.array([view.camera.center for view in views])
    spread = 2 * np.linalg.norm(centers - centers.mean(0), axis=1).max()
    return float(spread) if spread > 1e-13 * np.abs(centers).max() else 0.0


def middle_rays(views: Sequence[View]) -> tuple[np.ndarray, np.ndarray]:
    """The cameras' centres (V, 3), and directions (V, 3) of unit depth through the middle of each photo."""
    centers = np.array([view.camera.center for view in views])
    return centers, np.array(
        [view.camera.resized(1, 1).rays()[0, 0] @ view.camera.rotation for view in views]
    )


def subject_depth(views: Sequence[View], points: np.ndarray) -> float:
    """From the points (N, 3) in view if there are enough, else from where the cameras look."""
    sample, spread = np.unique(thinned(points), axis=0), camera_spread(views)
    depths = [_subject_depths(view, sample, spread) for view in views]
    if medians := [np.median(depth) for depth in depths if len(depth) >= _FEWEST_POINTS]:
        return float(np.median(medians))
    focal_in_widths = np.median([view.camera.fx / view.camera.width for view in views])
    parallel_guess = float(spread * focal_in_widths / _PARALLAX_IN_WIDTHS)
    # Rays that are almost parallel meet anywhere.
    if 0.05 * spread < (meeting := _meeting_depth(views)) < 2 * parallel_guess:
        return meeting
    few = np.concatenate(depths)
    return float(np.median(few)) if len(few) else parallel_guess or 1.0


def _subject_depths(view: View, points: np.ndarray, spread: float) -> np.ndarray:
    pixels, depth = visible(view.camera, points)
    keep = depth > 1e-4 * spread
    if view.mask is not None:
        on_subject = keep & view.mask[pixels[:, 1], pixels[:, 0]]
        keep = on_subject if on_subject.sum() >= _FEWEST_POINTS else keep
    return depth[keep]


def _meeting_depth(views: Sequence[View]) -> float:
    """The median, over pairs of middle rays that converge, of the depth where they pass closest; else 0."""
    centers, rays = middle_rays(views)
    normals = np.cross(rays[:, None], rays[None])
    sine2 = (normals**2).sum(-1)
    depth = (np.cross(centers[None] - centers[:, None], rays[None]) * normals).sum(-1) / np.maximum(
        sine2, 1e-8
    )
    converging = (sine2 > 1e-8) & (depth > 0) & (depth.T > 0)
    return float(np.median(depth[converging])) if converging.any() else 0.0


def lone_views(views: Sequence[View], points: np.ndarray) -> list[str]:
    """The views whose frustum, from a tenth to ten times the subject's depth, meets no other's."""
    depths = subject_depth(views, points) * np.geomspace(0.1, 10, 33)
    shares = np.zeros(len(views), bool)
    for index, view in enumerate(views):
        if shares[index]:
            continue
        rays = view.camera.resized(9, 9).rays().reshape(-1, 3) @ view.camera.rotation
        samples = (view.camera.center + depths[:, None, None] * rays).reshape(-1, 3)
        for other, candidate in enumerate(views):
            if other != index and candidate.camera.in_frustum(samples).any():
                shares[[index, other]] = True
                break
    return [view.name for view, shared in zip(views, shares, strict=True) if not shared]
