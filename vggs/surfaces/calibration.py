"""Dense calibration: each view's prior, brought to the scene's scale and corrected by the photos."""

from dataclasses import replace

import numpy as np
import torch

from vggs.arguments.matching import MatchingParams
from vggs.scene.surface import Surface
from vggs.scene.views import Scene
from vggs.stereo.cascade import COARSEST_PIXELS, Cascade, pyramid
from vggs.stereo.extent import confirmed, surface_extent
from vggs.stereo.guide import AlignedPrior
from vggs.stereo.level import Measures, Sheet, resized_image
from vggs.stereo.neighbours import find_overlaps
from vggs.stereo.planes import normals, resampled
from vggs.surfaces.scaling import scale_priors
from vggs.utils.log import log

_BELIEVED = 1.5
"""A network's confidence above this marks a surface, and not sky, even if no photo confirms it."""
_DOUBTED_EDGE = 0.008
_PRIOR_WEIGHT = 0.1


@torch.no_grad()
def calibrate_priors(scene: Scene, params: MatchingParams, device: torch.device) -> list[Surface]:
    """One surface for each view. Every view must have a prior."""
    return _calibrate(scene, params, device, params.match_megapixels * 1e6)


@torch.no_grad()
def dense_points(
    scene: Scene, params: MatchingParams, device: torch.device, count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Up to `count` points (N, 3) float64, spread over all that the photos show, and colours (N, 3) uint8."""
    pixels = max(COARSEST_PIXELS, 2 * count / len(scene.views))
    params = replace(params, prior_check=False, plane_search=True, pose_correction=False)
    clouds, colors = [], []
    for view, surface in zip(scene.views, _calibrate(scene, params, device, pixels), strict=True):
        depth = surface.depth.cpu().numpy()
        clouds.append(surface.camera.unproject(depth)[depth > 0])
        colors.append(resized_image(view.image, surface.camera)[depth > 0])
    chosen = np.sort(np.random.default_rng(0).permutation(sum(map(len, clouds)))[:count])
    return np.concatenate(clouds)[chosen], np.concatenate(colors)[chosen]


def _calibrate(scene: Scene, params: MatchingParams, device: torch.device, pixels: float) -> list[Surface]:
    overlaps = find_overlaps(scene.views, scene.points, params.match_neighbours)
    scaled = scale_priors(scene, overlaps, params.prior_check, device)
    coarsest = (
        max(prior.inverse_depth.numel() for prior in scaled.priors) if scaled.from_stereo else COARSEST_PIXELS
    )
    levels = pyramid([view.camera.capped(pixels) for view in scene.views], coarsest)
    cascade = Cascade(
        scene.views,
        overlaps,
        device,
        scaled.priors,
        scaled.from_stereo,
        params.plane_search,
        params.pose_correction,
    )
    level = cascade.run(levels)
    return [
        _surface(
            view.name, level.sheets[index], level.measure(index), scaled.priors[index], scaled.from_stereo
        )
        for index, view in enumerate(scene.views)
    ]


def _surface(name: str, sheet: Sheet, measures: Measures, prior: AlignedPrior, from_stereo: bool) -> Surface:
    matched = confirmed(sheet, measures)
    # Where a network's priors conflict, either may be the right one; fusion settles that.
    believed = (resampled(prior.confidence, matched.shape) > _BELIEVED) & (
        (measures.conflict < 0.5) | (not from_stereo)
    )
    # A network doubts every depth edge, over a few of its own pixels.
    margin = 0 if from_stereo else round(_DOUBTED_EDGE * max(matched.shape))
    kept = surface_extent(sheet, measures, matched | believed, margin)
    if not kept.any():
        log.warning(
            f"{name} adds nothing to the surface: no other photo confirms it, and its prior is not confident"
        )
    elif not matched.any():
        log.warning(
            f"no other photo confirms what {name} shows, so its surface is less certain: it is the prior's"
        )
    depth = kept * (sheet.unit / sheet.planes[0])
    weight = kept * (_PRIOR_WEIGHT + (1 - _PRIOR_WEIGHT) * measures.trust)
    return Surface(sheet.camera, depth, normals(sheet.planes, sheet.camera), weight)
