"""Dense calibration: each view's surface, from matching the photos, and from its prior where that fails."""

import torch
from torch import Tensor

from vggs.arguments.matching import MatchingParams
from vggs.scene.camera import Camera
from vggs.scene.surface import Surface
from vggs.scene.views import Scene, View
from vggs.stereo.cascade import Cascade, pyramid
from vggs.stereo.extent import confirmed, surface_extent, with_holes_filled
from vggs.stereo.guide import Guide
from vggs.stereo.level import Level, PlaneMap
from vggs.stereo.matching import NOTHING_SHARED
from vggs.stereo.neighbours import find_overlaps
from vggs.stereo.plain import FlatRegion, plain_regions, still_pixels
from vggs.stereo.planes import normals
from vggs.stereo.sheets import Sheet, sheets_of, spanning_planes
from vggs.stereo.smoothing import without_grain
from vggs.surfaces.scaling import scale_priors
from vggs.utils.errors import VggsError
from vggs.utils.filters import dilated
from vggs.utils.log import log

_DOUBTED_EDGE = 0.008
"""Of the photo's longer side. A network doubts every depth edge, over a few of its own pixels."""
_SMALLEST_MASK = 0.28
"""Of a photo. A smaller mask does not enlarge it further, since the rest costs memory too."""
_SMALLEST_SUBJECT = 0.45
"""The same without a mask, where the rest costs time too."""
_GUESS_WEIGHT = 0.1
"""Of a pixel that no photo confirms."""


@torch.no_grad()
def calibrate_priors(scene: Scene, params: MatchingParams, device: torch.device) -> list[Surface]:
    """One surface for each view. A view needs no prior."""
    cascade = Cascade(scene.views, find_overlaps(scene.views, scene.points, params.match_neighbours), device)
    coarsest = pyramid([view.camera.capped(params.match_megapixels * 1e6) for view in scene.views])[0]
    level, guides = cascade.refine(coarsest, None)
    finer = pyramid(_matched_sizes(scene.views, level, params))[1:]
    priors = scale_priors(scene, level)
    for cameras in (levels := finer or [coarsest] * any(priors)):
        level, guides = cascade.refine(cameras, level, priors, cameras is levels[-1])
    return _finished(scene, level.maps, guides)


def _finished(scene: Scene, maps: list[PlaneMap], guides: list[Guide | None]) -> list[Surface]:
    stills = [still_pixels(own, [maps[other] for other in own.overlap.neighbours]) for own in maps]
    matches = [confirmed(own) & ~still for own, still in zip(maps, stills, strict=True)]
    extents = [_extent(*parts) for parts in zip(maps, matches, stills, guides, strict=True)]
    sheets = sheets_of(maps, [regions for _, regions in extents])
    surfaces = [
        _surface(own, kept, sheets, still, guide)
        for own, (kept, _), still, guide in zip(maps, extents, stills, guides, strict=True)
    ]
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


def _matched_sizes(views: list[View], level: Level, params: MatchingParams) -> list[Camera]:
    """The pixels go to the mask or the subject, so a photo in which that is small is matched larger."""
    subject, cameras = level.subject(), []
    for view, own in zip(views, level.maps, strict=True):
        if view.mask is None:
            is_around = confirmed(own) & ~subject.holds(own.camera.torch_unproject(own.depth))
            share = max(1 - float(is_around.float().mean()), _SMALLEST_SUBJECT)
        else:
            share = max(float(view.mask.mean()), _SMALLEST_MASK)
        cameras.append(view.camera.capped(params.match_megapixels * 1e6 / share))
    return cameras


def _extent(
    own: PlaneMap, matched: Tensor, still: Tensor, guide: Guide | None
) -> tuple[Tensor, list[FlatRegion]]:
    """The pixels (H, W) that keep their depth, and the regions that need a plane."""
    vouched, margin = matched, torch.zeros_like(matched)
    if guide is not None:
        vouched = matched | guide.believed
        margin = dilated(guide.believed, round(_DOUBTED_EDGE * max(matched.shape)))
    kept = surface_extent(own, vouched, margin) & ~still
    regions, backdrop = plain_regions(own, vouched, kept)
    return kept & ~backdrop, regions


def _surface(own: PlaneMap, kept: Tensor, sheets: list[Sheet], still: Tensor, guide: Guide | None) -> Surface:
    spanning, support = spanning_planes(own, kept, sheets)
    spanned = (spanning[0] > 0) & ~still
    trust = torch.where(spanned, support, own.measures.trust * kept)
    planes = torch.where(spanned, spanning, without_grain(own, guide))
    own.planes, kept = with_holes_filled(planes, kept | spanned)
    weight = kept * (_GUESS_WEIGHT + (1 - _GUESS_WEIGHT) * trust)
    return Surface(own.camera, kept * own.depth, normals(own.planes, own.camera), weight)
