"""Stereo from nothing: depth from the photos and cameras alone."""

from collections.abc import Sequence

import numpy as np
import torch

from vggs.arguments.matching import MatchingParams
from vggs.scene.surface import Surface
from vggs.scene.views import View
from vggs.stereo.cascade import COARSEST_PIXELS, Cascade, pyramid
from vggs.stereo.extent import confirmed
from vggs.stereo.neighbours import find_overlaps
from vggs.stereo.planes import normals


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
    cameras = [view.camera.capped(pixels) for view in views]
    level = Cascade(views, find_overlaps(views, points, neighbours), device).run(
        pyramid(cameras, COARSEST_PIXELS)
    )
    surfaces = []
    for index, sheet in enumerate(level.sheets):
        measures = level.measure(index)
        depth = (sheet.unit / sheet.planes[0]).clamp(max=10 * sheet.overlap.far)
        weight = confirmed(sheet, measures) * measures.trust
        surfaces.append(Surface(sheet.camera, depth, normals(sheet.planes, sheet.camera), weight))
    return surfaces
