"""The stereo prior: depth, confidence and normals from the photos and cameras alone."""

import numpy as np
import torch

from vggs.arguments.matching import MatchingParams
from vggs.scene.surface import Surface
from vggs.scene.views import Prior, Scene
from vggs.stereo.guide import RELIABLE
from vggs.stereo.matching import NOTHING_SHARED, match_views
from vggs.utils.errors import VggsError
from vggs.utils.log import log

_TOP_CONFIDENCE = 10.0
"""Of a fully confirmed pixel, on VGGT's scale."""


def stereo_priors(scene: Scene, params: MatchingParams, device: torch.device) -> list[Prior]:
    """One prior for each view, with depth in the scene's own units, and confidence 0 where filled in."""
    pixels = params.stereo_megapixels * 1e6
    priors = list(
        map(_prior, match_views(scene.views, scene.points, pixels, device, params.match_neighbours))
    )
    unmatched = [
        view.name for view, prior in zip(scene.views, priors, strict=True) if not prior.confidence.any()
    ]
    if len(unmatched) == len(priors):
        raise VggsError(NOTHING_SHARED)
    if unmatched:
        log.warning(
            f"stereo matched nothing in {', '.join(unmatched)}: no other photo shows the same surface"
        )
    return priors


def _prior(surface: Surface) -> Prior:
    confidence = (surface.weight > 0) * (RELIABLE + (_TOP_CONFIDENCE - RELIABLE) * surface.weight**2)
    normal = np.ascontiguousarray(surface.normal.permute(1, 2, 0).cpu().numpy())
    return Prior(surface.depth.cpu().numpy(), confidence.cpu().numpy(), normal, "stereo")
