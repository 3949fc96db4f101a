"""For a scene that has cameras: points to go with them, or better cameras."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from vggs.arguments.cameras import CameraParams
from vggs.cameras.bundle import refined, triangulated
from vggs.cameras.colmap import silenced
from vggs.cameras.matches import Matches, working_camera
from vggs.cameras.placement import Placement
from vggs.cameras.rig import Rig
from vggs.scene.views import View
from vggs.utils.log import log


def triangulate(views: Sequence[View], params: CameraParams) -> Placement:
    """Points from matches between the photos; there may be none. The cameras stay as they are."""
    # These points only set a scale and a depth range, so a lighter search will do.
    params = replace(
        params,
        feature_size=params.feature_size * 2 // 3,
        max_features=params.max_features // 2,
        match_partners=params.match_partners // 2 + 1,
    )
    cameras = [working_camera(view.camera, params) for view in views]
    matches = Matches([view.image for view in views], cameras, params, posed=True)
    bundle = triangulated(matches, Rig(cameras, np.zeros(len(views)), np.arange(len(views))))
    log.info(f"Triangulated {len(bundle.points)} points")
    return bundle.placement(matches)


@silenced()
def refine_cameras(views: Sequence[View], params: CameraParams, seed: int) -> Placement:
    """Bundle-adjusted poses and focal lengths, and their points, in the frame of the given cameras."""
    cameras = [working_camera(view.camera, params) for view in views]
    matches = Matches([view.image for view in views], cameras, params, posed=True)
    bundle = refined(matches, matches.verified(seed), Rig.sharing_lenses(cameras), distortion=False)
    names = [view.name for view in views]
    bundle.report(names)
    placed = {
        view.name: camera.resized(view.camera.width, view.camera.height)
        for view, camera, count in zip(views, bundle.rig.cameras, bundle.observations, strict=True)
        if count
    }
    return replace(bundle.placement(matches), cameras=placed)
