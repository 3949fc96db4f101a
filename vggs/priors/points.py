"""Starting points for a scene that has few: each view's prior, fitted to those that it has.

This stands in for MASt3R-SfM, whose dense points the paper starts from.
"""

from collections.abc import Sequence

import numpy as np
import torch

from vggs.method.alignment import Alignment
from vggs.scene.camera import Camera
from vggs.scene.surface import Surface
from vggs.scene.views import Scene
from vggs.stereo.alignment import align_to_points
from vggs.utils.errors import VggsError

_MATCHED_PIXELS = 60_000
"""The size of the stereo that supplies points to fit to, for a view in which the scene has too few."""
_DOUBTED_SHARE = 0.1
"""The least confident pixels of a prior, which are mostly sky and depth edges, give no points."""


def prior_points(
    scene: Scene, surfaces: Sequence[Surface], count: int, device: torch.device
) -> tuple[np.ndarray, np.ndarray]:
    """Up to `count` points (N, 3) and their colours (N, 3) uint8. `surfaces` are priors fitted already."""
    depths = [surface.depth.cpu().numpy() for surface in surfaces] or _fitted_depths(scene, device)
    random, clouds, colors = np.random.default_rng(0), [], []
    for view, depth in zip(scene.views, depths, strict=True):
        chosen = np.sort(random.permutation(np.flatnonzero(depth > 0))[: -(-count // len(depths))])
        rows, columns = np.divmod(chosen, depth.shape[1])
        clouds.append(_sized_as(view.camera, depth).unproject(depth)[rows, columns])
        zoom_y, zoom_x = np.divide(view.image.shape[:2], depth.shape)
        colors.append(view.image[((rows + 0.5) * zoom_y).astype(int), ((columns + 0.5) * zoom_x).astype(int)])
    return np.concatenate(clouds)[:count], np.concatenate(colors)[:count]


def _sized_as(camera: Camera, values: np.ndarray) -> Camera:
    return camera.resized(values.shape[1], values.shape[0])


def _fitted_depths(scene: Scene, device: torch.device) -> list[np.ndarray]:
    """(h, w) for each view; 0 where there is none."""
    alignments = _alignments(scene, [scene.points] * len(scene.views))
    if None in alignments:
        from vggs.stereo.matching import match_views

        matched = [
            surface.camera.unproject(surface.depth.cpu().numpy())[surface.weight.cpu().numpy() > 0.5]
            for surface in match_views(scene.views, scene.points, _MATCHED_PIXELS, device)
        ]
        alignments = [a or b for a, b in zip(alignments, _alignments(scene, matched), strict=True)]
    if not (found := [each for each in alignments if each]):
        raise VggsError(
            "no prior fits the photos at any scale: check that the photos overlap and that the cameras and "
            "priors are theirs, or use --prior stereo"
        )
    # A network's priors share one scale.
    shared, depths = Alignment(*np.median(found, 0)), []
    for view, alignment in zip(scene.views, alignments, strict=True):
        assert view.prior is not None
        (w, q), confidence = alignment or shared, view.prior.confidence
        is_kept = (confidence > 0) & (confidence >= np.quantile(confidence, _DOUBTED_SHARE))
        depths.append((w * view.prior.depth + q) * is_kept)
    return depths


def _alignments(scene: Scene, points: Sequence[np.ndarray]) -> list[Alignment | None]:
    alignments: list[Alignment | None] = []
    for view, own in zip(scene.views, points, strict=True):
        assert view.prior is not None
        if view.prior.origin == "stereo":
            alignments.append(Alignment(1.0, 0.0))
        else:
            fit = align_to_points(view.prior, view.camera, own)
            alignments.append(fit.alignment if fit and fit.convincing else None)
    return alignments
