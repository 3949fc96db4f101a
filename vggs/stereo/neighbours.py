"""Which views to match each view against, and over which depths."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from vggs.scene.camera import Camera
from vggs.scene.overlap import thinned
from vggs.scene.views import View

MIN_POINTS = 12
"""With fewer points in view, they tell nothing."""
_FURTHER_WITNESSES = 3
"""Beyond the neighbours."""
_MIN_SCORE = 1e-3
"""A view of less mean usefulness is no neighbour."""
_MIN_SCORE_OF_BEST = 0.03
"""Nor is one with less than this share of the best. A witness must frame this share of the points."""
_WIDEST_BASELINE = 0.35
"""Of the depth. Tolerances are in pixels of disparity, and must not shrink without end as views part."""


@dataclass(frozen=True)
class Overlap:
    neighbours: tuple[int, ...]
    """Indices of the views to match against, best first; none if the view overlaps no other."""
    witnesses: tuple[int, ...]
    """Those, and after them views from farther round, whose surfaces and colours alone are consulted."""
    near: float
    far: float
    baseline: float
    """A typical distance to the neighbours: disparity = focal length * baseline / depth."""


def find_overlaps(views: Sequence[View], points: np.ndarray, max_neighbours: int) -> list[Overlap]:
    cameras = [view.camera for view in views]
    points = thinned(points)
    return [_overlap(camera, cameras, points, max_neighbours) for camera in cameras]


def _overlap(camera: Camera, cameras: list[Camera], points: np.ndarray, max_neighbours: int) -> Overlap:
    samples = points[camera.in_frustum(points)]
    from_points = len(samples) >= MIN_POINTS
    if not from_points:
        samples = _frustum_samples(camera, cameras)
    usefulness = np.stack([_usefulness(camera, other, samples) for other in cameras])
    scores = usefulness.mean(1)
    best = np.argsort(-scores, kind="stable")[:max_neighbours]
    best = best[scores[best] > max(_MIN_SCORE, _MIN_SCORE_OF_BEST * scores.max())]

    depth = camera.project(samples)[1]
    if len(best) and not from_points:
        depth = depth[usefulness[best].max(0) > _MIN_SCORE]
    near, middle, far = np.percentile(depth, [1, 50, 99])
    distances = [np.linalg.norm(cameras[index].center - camera.center) for index in best]
    baseline = np.average(distances, weights=scores[best]) if len(best) else np.inf
    if from_points:  # Points gather on what has texture; the scene goes on before and behind them.
        near, far, baseline = 0.7 * near, 3 * far, min(baseline, _WIDEST_BASELINE * middle)
    shares = np.array([other.in_frustum(samples).mean() * (other is not camera) for other in cameras])
    ranks = np.argsort(-scores - _MIN_SCORE * shares, kind="stable")
    further = [other for other in ranks.tolist() if other not in best and shares[other] > _MIN_SCORE_OF_BEST]
    neighbours = tuple(best.tolist())
    witnesses = (*neighbours, *further[: _FURTHER_WITNESSES * bool(neighbours)])
    return Overlap(neighbours, witnesses, float(near), float(far), float(min(baseline, middle)))


def _frustum_samples(camera: Camera, cameras: list[Camera]) -> np.ndarray:
    """World points through the view, from less than a baseline away to where parallax vanishes."""
    distances = np.array([np.linalg.norm(other.center - camera.center) for other in cameras])
    reach = np.median(distances[distances > 0]) if distances.any() else 1.0
    grid = camera.resized(12, 12)
    depths = reach * np.geomspace(0.4, 100, 40)
    return np.concatenate([grid.unproject(np.full((12, 12), depth)).reshape(-1, 3) for depth in depths])


def _usefulness(camera: Camera, other: Camera, points: np.ndarray) -> np.ndarray:
    """(N,) in [0, 1]: rays must part enough to fix a depth, and little enough for patches to look alike."""
    first, second = points - camera.center, points - other.center
    angle = np.degrees(np.arctan2(np.linalg.norm(np.cross(first, second), axis=1), (first * second).sum(1)))
    parallax = (angle / 6).clip(0, 1)
    likeness = np.exp(-(((angle - 25).clip(0) / 28) ** 2))
    return other.in_frustum(points) * parallax * likeness
