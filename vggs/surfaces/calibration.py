"""Dense calibration: each view's surface, from matching the photos, and from its prior where that fails."""

import torch

from vggs.arguments.matching import MatchingParams
from vggs.scene.surface import Surface
from vggs.scene.views import Scene
from vggs.stereo.cascade import Cascade, pyramid
from vggs.stereo.extent import confirmed, surface_extent
from vggs.stereo.guide import Guide
from vggs.stereo.level import PlaneMap
from vggs.stereo.matching import NOTHING_SHARED
from vggs.stereo.neighbours import find_overlaps
from vggs.stereo.planes import normals
from vggs.surfaces.scaling import scale_priors
from vggs.utils.errors import VggsError
from vggs.utils.log import log

_DOUBTED_EDGE = 0.008
"""Of the photo's longer side. A network doubts every depth edge, over a few of its own pixels."""
_GUESS_WEIGHT = 0.1
"""Of a pixel that no photo confirms."""


@torch.no_grad()
def calibrate_priors(scene: Scene, params: MatchingParams, device: torch.device) -> list[Surface]:
    """One surface for each view. A view needs no prior."""
    cascade = Cascade(scene.views, find_overlaps(scene.views, scene.points, params.match_neighbours), device)
    coarsest, *finer = pyramid([view.camera.capped(params.match_megapixels * 1e6) for view in scene.views])
    level, guides = cascade.refine(coarsest, None)
    priors = scale_priors(scene, level)
    for cameras in finer or [coarsest] * any(priors):
        level, guides = cascade.refine(cameras, level, priors)
    matches = [confirmed(own) for own in level.maps]
    surfaces = [_surface(*parts) for parts in zip(level.maps, matches, guides, strict=True)]
    if not any(surface.depth.any() for surface in surfaces):
        raise VggsError(NOTHING_SHARED)
    for view, surface, matched in zip(scene.views, surfaces, matches, strict=True):
        if not surface.depth.any():
            log.warning(f"{view.name} adds nothing to the surface: no other photo confirms what it shows")
        elif not matched.any():
            log.warning(
                f"no other photo confirms what {view.name} shows, so its surface is less certain: "
                "it is the prior's"
            )
    return surfaces


def _surface(own: PlaneMap, matched: torch.Tensor, guide: Guide | None) -> Surface:
    if guide is None:
        kept = surface_extent(own, matched, 0)
    else:
        kept = surface_extent(own, matched | guide.believed, 0)
    weight = kept * (_GUESS_WEIGHT + (1 - _GUESS_WEIGHT) * own.measures.trust)
    return Surface(own.camera, kept * own.depth, normals(own.planes, own.camera), weight)
