"""The camera stage: from what was loaded to a scene whose cameras are final."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING

import numpy as np

from vggs.arguments import Settings
from vggs.cameras.placement import Placement
from vggs.scene.lens import undistort
from vggs.scene.views import Photo, Scene, View

if TYPE_CHECKING:
    import torch


@dataclass(frozen=True, eq=False)
class Settled:
    """What the stage computes. A run stores it, so that `placed_scene` can be called at any later time."""

    source: str
    """given, refined (given, then bundle-adjusted), vggt or colmap. The last two have an arbitrary scale."""
    placement: Placement


def settle_cameras(
    loaded: Scene | list[Photo], guess: list[View] | None, settings: Settings, device: "torch.device"
) -> Settled:
    """Find the cameras of photos, or refine a scene's if that was asked for and add points if it has few.

    Args:
        guess: for photos alone, the same with a network's cameras and depth.
    """
    params, seed = settings.cameras, settings.model.seed
    if not isinstance(loaded, Scene):
        from vggs.cameras.finding import find_cameras

        placement, source = find_cameras(loaded, guess, params, seed)
        return Settled(source, placement)
    if not params.refine_cameras and len(loaded.points) >= params.min_points:
        return Settled("given", Placement())
    from vggs.cameras.refinement import refine_cameras, triangulate

    if params.refine_cameras:
        placement = refine_cameras(loaded.views + loaded.test_views, params, seed)
        return Settled("refined" if placement.cameras else "given", placement)
    return Settled("given", triangulate(loaded.views, params))


def placed_scene(loaded: Scene | list[Photo], placement: Placement) -> Scene:
    """The scene with the placement's cameras and points. Its own points stay only if no camera moved."""
    if not isinstance(loaded, Scene):
        return _scene_of_photos(loaded, placement)

    def placed(views: list[View]) -> list[View]:
        return [replace(view, camera=placement.cameras.get(view.name, view.camera)) for view in views]

    kept = 0 if placement.cameras else len(loaded.points)
    return replace(
        loaded,
        views=placed(loaded.views),
        test_views=placed(loaded.test_views),
        points=np.concatenate([loaded.points[:kept], placement.points]),
        colors=np.concatenate([loaded.colors[:kept], placement.colors]),
    )


def _scene_of_photos(photos: list[Photo], placement: Placement) -> Scene:
    from vggs.cameras.colmap import radial_lens

    views = [
        undistort(
            View(photo.name, camera, photo.image, photo.mask, photo.prior),
            radial_lens(camera, placement.radial.get(photo.name, 0.0)),
        )
        for photo in photos
        if (camera := placement.cameras.get(photo.name))
    ]
    return Scene(views, placement.points, placement.colors)
