"""The camera stage: from what was loaded to a scene whose cameras are final."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from vggs.arguments import Settings
from vggs.arguments.cameras import CameraParams
from vggs.cameras.copies import find_copies
from vggs.cameras.placement import Placement
from vggs.scene.lens import Lens, undistort
from vggs.scene.names import some_of
from vggs.scene.views import Photo, Scene, View
from vggs.utils.errors import VggsError
from vggs.utils.log import log


@dataclass(frozen=True, eq=False)
class Settled:
    """What the stage computes. A run stores it, so that `placed_scene` can be called at any later time."""

    source: str
    """given, refined (given, then repaired), vggt, or colmap (found from matches alone)."""
    placement: Placement
    checked: bool = False
    """Whether the cameras have been held against the photos."""
    placed_again: list[str] = field(default_factory=list)
    """The photos whose cameras were moved after stereo."""
    revisions: int = 0
    """How often stereo has led to a change."""

    @property
    def is_given(self) -> bool:
        return self.source in ("given", "refined")


def settle_cameras(loaded: Scene | list[Photo], guess: list[View] | None, settings: Settings) -> Settled:
    """Find the cameras of photos, or check and repair a scene's and add points if it has few.

    Args:
        guess: for photos alone, the same with a network's cameras and depth.
    """
    params, seed = settings.cameras, settings.model.seed
    if isinstance(loaded, Scene):
        return _settle_given(loaded, params, seed)
    from vggs.cameras.finding import find_cameras

    copies = _copies(loaded, [group[1:] for group in find_copies(loaded)])
    photos = [photo for photo in loaded if photo.name not in copies]
    placement, source = find_cameras(
        photos, guess and [v for v in guess if v.name not in copies], params, seed
    )
    return Settled(source, replace(placement, left_out=placement.left_out | copies), checked=True)


def _copies(photos: Sequence[Photo | View], spare: list[list[int]]) -> dict[str, str]:
    """The entries of `Placement.left_out` for the `spare` photos of each group of copies."""
    names = [photos[index].name for group in spare for index in group]
    if len(photos) - len(names) < 2:
        raise VggsError(
            f"{some_of([photo.name for photo in photos])} are copies of one photo, and a surface needs at "
            "least 2; add photos taken from other places"
        )
    if names:
        log.warning(f"left out {len(names)} copies of other photos: {some_of(names)}")
    return dict.fromkeys(names, "copy")


def _settle_given(scene: Scene, params: CameraParams, seed: int) -> Settled:
    has_points = len(scene.points) >= params.min_points
    if has_points and not params.check_cameras and not params.refine_cameras:
        return Settled("given", Placement())
    from vggs.cameras.checking import check_cameras, spare_copies, triangulate

    if not params.check_cameras and not params.refine_cameras:
        return Settled("given", triangulate(scene.views, params, seed))
    copies = _copies(scene.views, spare_copies(scene.views, find_copies(scene.views), params, seed))
    views = [view for view in scene.views if view.name not in copies]
    placement = check_cameras(views, scene.test_views, params, seed)
    if placement.cameras:
        return Settled("refined", replace(placement, left_out=copies), checked=True)
    return Settled("given", replace(Placement() if has_points else placement, left_out=copies), checked=True)


def placed_scene(loaded: Scene | list[Photo], placement: Placement) -> Scene:
    """The scene with the placement's cameras and points. Its own points stay only if no camera moved."""
    if not isinstance(loaded, Scene):
        views = [
            View(photo.name, camera, photo.image, photo.mask, photo.prior)
            for photo in loaded
            if (camera := placement.cameras.get(photo.name))
        ]
        return Scene(_placed(views, placement), placement.points, placement.colors)
    kept = 0 if placement.cameras else len(loaded.points)
    return replace(
        loaded,
        views=_placed(loaded.views, placement),
        test_views=_placed(loaded.test_views, placement),
        points=np.concatenate([loaded.points[:kept], placement.points]),
        colors=np.concatenate([loaded.colors[:kept], placement.colors]),
    )


def _placed(views: list[View], placement: Placement) -> list[View]:
    def placed(view: View) -> View:
        camera = placement.cameras.get(view.name, view.camera)
        view = replace(view, camera=camera)
        if radial := placement.radial.get(view.name):
            params = camera.fx, camera.fy, camera.cx, camera.cy, radial, 0.0, 0.0, 0.0
            return undistort(view, Lens("OPENCV", camera.width, camera.height, params))
        return view

    return [placed(view) for view in views if view.name not in placement.left_out]
