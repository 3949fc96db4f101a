"""The stereo prior: depth, confidence and normals from the photos and cameras alone."""

import numpy as np
import torch

from vggs.arguments.matching import MatchingParams
from vggs.scene.views import Prior, Scene
from vggs.stereo.alignment import RELIABLE
from vggs.stereo.cascade import Cascade, pyramid
from vggs.stereo.extent import confirmed
from vggs.stereo.level import Measures, Sheet
from vggs.stereo.neighbours import find_overlaps
from vggs.stereo.planes import normals
from vggs.utils.errors import VggsError
from vggs.utils.log import log

_SWEPT_PIXELS = 60_000
_TOP_CONFIDENCE = 10.0


@torch.no_grad()
def stereo_priors(scene: Scene, params: MatchingParams, device: torch.device) -> list[Prior]:
    """One prior for each view, with depth in the scene's own units, and confidence 0 where filled in."""
    overlaps = find_overlaps(scene.views, scene.points, params.match_neighbours)
    cameras = [view.camera.capped(params.stereo_megapixels * 1e6) for view in scene.views]
    level = Cascade(scene.views, overlaps, device).run(pyramid(cameras, _SWEPT_PIXELS))
    priors = [_prior(sheet, level.measure(index)) for index, sheet in enumerate(level.sheets)]

    unmatched = [
        view.name for view, prior in zip(scene.views, priors, strict=True) if not prior.confidence.any()
    ]
    if len(unmatched) == len(priors):
        raise VggsError(
            "stereo found no surface that two photos share: check the cameras, or take photos that overlap "
            "more, 10 to 30 degrees apart"
        )
    if unmatched:
        log.warning(
            f"stereo matched nothing in {', '.join(unmatched)}: no other photo shows the same surface"
        )
    return priors


def _prior(sheet: Sheet, measures: Measures) -> Prior:
    matched = confirmed(sheet, measures)
    confidence = matched * (RELIABLE + (_TOP_CONFIDENCE - RELIABLE) * measures.trust**2)
    depth = (sheet.unit / sheet.planes[0]).clamp(max=10 * sheet.overlap.far)
    normal = normals(sheet.planes, sheet.camera).permute(1, 2, 0)
    return Prior(depth.cpu().numpy(), confidence.cpu().numpy(), np.ascontiguousarray(normal.cpu().numpy()))
