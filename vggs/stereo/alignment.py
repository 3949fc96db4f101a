"""A prior's scale and shift, from depths that are known at some of its pixels."""

from dataclasses import dataclass

import numpy as np

from vggs.method.alignment import Alignment
from vggs.scene.camera import Camera
from vggs.scene.overlap import thinned
from vggs.scene.views import Prior
from vggs.stereo.neighbours import MIN_POINTS

_TOLERANCE = 0.02
"""Of the depth: how far a prior that is right may be from a known point."""
_MIN_SHARE = 0.2
"""Of the known points in view, most of which may be hidden."""
_TRIALS = 256
"""Lines through one or two random pairs."""
_SHIFT_RIDGE = 10.0
"""How hard the shift is held towards 0, in variances of the noise."""


@dataclass(frozen=True)
class RobustFit:
    alignment: Alignment
    share: float
    """Of the known depths, how many it explains."""
    count: int
    """The same, as a number."""

    @property
    def explains_most(self) -> bool:
        """Of the points that are not hidden, that is."""
        return self.share >= _MIN_SHARE

    @property
    def convincing(self) -> bool:
        return self.alignment.w > 0 and self.explains_most


def sample(values: np.ndarray, camera: Camera, points: np.ndarray) -> np.ndarray:
    """(N,) nearest values of a map (h, w) that covers the photo, at world points (N, 3) in the frustum."""
    pixels = camera.resized(*values.shape[::-1]).project(points)[0]
    columns, rows = np.minimum(pixels.astype(int), np.array(values.shape[::-1]) - 1).T
    return values[rows, columns]


def align_to_points(prior: Prior, camera: Camera, points: np.ndarray) -> RobustFit | None:
    """None if too few of the points (N, 3) are in view. Hidden and wrong ones do no harm."""
    points = thinned(points[camera.in_frustum(points)])
    points = points[sample(prior.confidence, camera, points) > 0]
    if len(points) < MIN_POINTS:
        return None
    return fit_robustly(sample(prior.depth, camera, points).astype(float), camera.project(points)[1])


def fit_robustly(prior: np.ndarray, depth: np.ndarray) -> RobustFit:
    """The line through most pairs (N,). Its scale is negative only if no positive one comes close."""
    first, second = np.random.default_rng(0).integers(len(prior), size=(2, _TRIALS))
    run = prior[first] - prior[second]
    through_origin = (run == 0) | (np.arange(_TRIALS) % 2 == 0)
    slopes = (depth[first] - depth[second]) / np.where(run == 0, 1, run)
    scales = np.where(through_origin, depth[first] / prior[first], slopes)
    shifts = depth[first] - scales * prior[first]
    scores = _agreement(scales[:, None] * prior + shifts[:, None], depth).mean(1)
    best = np.argmax(np.where(scales > 0, scores, 0.7 * scores))

    scale, shift = scales[best], shifts[best]
    design = np.stack([prior / depth, 1 / depth], 1)
    for _ in range(8 if scale > 0 else 0):
        weights = _agreement(scale * prior + shift, depth)
        weighted = design.T * weights
        # The noise is the free fit's, or the ridge would feed on the error that it causes.
        free = np.linalg.lstsq(weighted @ design, weighted.sum(1))[0]
        noise = 1e-9 + np.average((design @ free - 1) ** 2, weights=weights)
        # Points at one depth cannot tell a shift from a scale; the ridge then leaves the shift out.
        ridge = np.diag([0, _SHIFT_RIDGE * noise * weighted[1] @ design[:, 1]])
        scale, shift = np.linalg.solve(weighted @ design + ridge, weighted.sum(1))
    explained = _agreement(scale * prior + shift, depth) > 0
    return RobustFit(Alignment(float(scale), float(shift)), float(explained.mean()), int(explained.sum()))


def _agreement(estimate: np.ndarray, depth: np.ndarray) -> np.ndarray:
    """Tukey's biweight of the relative error."""
    return (1 - ((estimate / depth - 1) / _TOLERANCE) ** 2).clip(0) ** 2
