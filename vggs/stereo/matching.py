"""Stereo from nothing: depth from the photos and cameras alone."""

from collections.abc import Sequence

import numpy as np
import torch

from vggs.arguments.matching import MatchingParams
from vggs.scene.surface import Surface
from vggs.scene.views import View
from vggs.stereo.cascade import Cascade, pyramid
from vggs.stereo.extent import confirmed
from vggs.stereo.neighbours import find_overlaps
from vggs.stereo.planes import normals

NOTHING_SHARED = (
    "stereo found no surface that two photos share: check the cameras, or take photos that overlap "
    "more, 10 to 30 degrees apart"
)
"""The error for stages that need a match."""


@torch.no_grad()
def match_views(
    views: Sequence[View],
    points: np.ndarray,
    pixels: float,
    device: torch.device,
    neighbours: int = MatchingParams.match_neighbours,
) -> list[Surface]:
    """Each view's surface at no more than about `pixels` pixels. Priors are not used.

    Every pixel has a positive depth. Its weight is how well other photos confirm it, and 0 where it is a
    guess or a chance match: so everywhere, if nothing matches.

    Args:
        points: (N, 3) on the scene, to choose neighbours and the range of depths. There may be none.
    """
    cascade = Cascade(views, find_overlaps(views, points, neighbours), device)
    coarsest, *finer = pyramid([view.camera.capped(pixels) for view in views])
    level = cascade.refine(coarsest, None)[0]
    for cameras in finer:
        level = cascade.refine(cameras, level, is_last=cameras is finer[-1])[0]
    surfaces = []
    for own in level.maps:
        depth, weight = own.depth.clamp(max=10 * own.overlap.far), confirmed(own) * own.measures.trust
        surfaces.append(Surface(own.camera, depth, normals(own.planes, own.camera), weight))
    return surfaces
