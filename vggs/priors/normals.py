"""Normals for priors that have none: Metric3D's, checked against the depth, or the depth's own."""

from dataclasses import replace

import cv2
import numpy as np
import torch

from vggs.arguments.priors import PriorParams
from vggs.priors.metric3d import open_metric3d
from vggs.scene.camera import Camera
from vggs.scene.surface import tangent_planes
from vggs.scene.views import Prior, Scene
from vggs.stereo.alignment import align_to_points
from vggs.utils.log import log

_MAX_SIDE = 1064
"""A larger depth map is reduced first: between neighbouring pixels, its rounding outweighs its slope."""
_MIN_AGREEMENT = 0.3
"""The mean cosine with the depth's normals under which Metric3D's are refused."""


def add_normals(scene: Scene, priors: dict[str, Prior], params: PriorParams) -> dict[str, Prior]:
    """The views' priors, by name, each with normals. One that had them is returned as it is."""
    lacking = [view for view in scene.views if priors[view.name].normal is None]
    network = open_metric3d(params) if lacking else None
    completed = dict(priors)
    for view in lacking:
        prior = priors[view.name]
        normal = depth_normals(remove_shift(prior, view.camera, scene.points), view.camera)
        if network is not None:
            checked = agreeing_normals(network.normals(view.image), normal)
            if checked is None:
                log.warning(
                    f"{view.name}: Metric3D's normals disagree with the depth, so the depth's are used"
                )
            else:
                normal = checked
        completed[view.name] = replace(prior, normal=normal)
    return completed


def agreeing_normals(normal: np.ndarray, reference: np.ndarray) -> np.ndarray | None:
    """`normal` (h, w, 3) with the sign of `reference` (h', w', 3); None if the two are unrelated."""
    resampled = cv2.resize(normal, reference.shape[1::-1], interpolation=cv2.INTER_AREA)
    agreement = float((resampled * reference).sum(-1).mean())
    if not abs(agreement) >= _MIN_AGREEMENT:
        return None
    # A pixel with no direction faces the camera.
    normal = np.where(normal.any(-1, keepdims=True), normal if agreement > 0 else -normal, (0, 0, -1))
    return normal.astype(np.float32)


def remove_shift(prior: Prior, camera: Camera, points: np.ndarray) -> np.ndarray:
    """The prior's depth, right up to a scale, if the points (N, 3) tell its shift; else as it is.

    A scale leaves normals alone, but a shift tilts them.
    """
    fit = align_to_points(prior, camera, points)
    if fit is None or not fit.convincing:
        return prior.depth
    depth = fit.alignment.w * prior.depth + fit.alignment.q
    return np.maximum(depth, 0.05 * np.median(np.abs(depth)))


def depth_normals(depth: np.ndarray, camera: Camera) -> np.ndarray:
    """Unit normals (h, w, 3), facing the camera, of a positive depth map that covers the whole photo."""
    camera = camera.resized(depth.shape[1], depth.shape[0]).reduced(max(1, max(depth.shape) / _MAX_SIDE))
    inverse = (np.median(depth) / depth).astype(np.float32)
    inverse = cv2.resize(inverse, (camera.width, camera.height), interpolation=cv2.INTER_AREA)
    level, slope_x, slope_y = map(torch.from_numpy, (inverse, _slope(inverse, 1), _slope(inverse, 0)))
    return tangent_planes(level, slope_x, slope_y, camera)[:3].permute(1, 2, 0).contiguous().numpy()


def _slope(values: np.ndarray, axis: int) -> np.ndarray:
    """The derivative per pixel. The median keeps a blurred step from tilting the pixels beside it."""
    if values.shape[axis] < 2:
        return np.zeros_like(values)
    return cv2.medianBlur(np.ascontiguousarray(np.gradient(values, axis=axis)), 5)
