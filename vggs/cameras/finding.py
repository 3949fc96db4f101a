"""Cameras for photos that have none."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from vggs.arguments.cameras import CameraParams
from vggs.cameras.bundle import Bundle, refined
from vggs.cameras.colmap import silenced
from vggs.cameras.mapping import rough_rig
from vggs.cameras.matches import Matches, working_camera
from vggs.cameras.placement import Placement
from vggs.cameras.rig import Rig, upright
from vggs.cameras.tracks import PairMatches
from vggs.scene.camera import Camera
from vggs.scene.names import some_of
from vggs.scene.views import Photo, View
from vggs.utils.errors import VggsError
from vggs.utils.log import log

_ADVICE = (
    "take sharp photos of a still, textured subject, stepping sideways by 10 to 30 degrees around it each "
    "time, so that each shares most of its view with the next"
)
_USUAL_FOCAL = 1.2
"""In longer sides, for a photo without EXIF."""
_MIN_EXPLAINED = 0.5
"""A network's cameras are wrong if, even refined, they fit less than this share of the verified matches."""


@dataclass(frozen=True, eq=False)
class _Model:
    source: str
    matches: Matches
    bundle: Bundle
    placed: np.ndarray
    """(V,) bool."""


@silenced()
def find_cameras(
    photos: Sequence[Photo], guess: Sequence[View] | None, params: CameraParams, seed: int
) -> tuple[Placement, str]:
    """Upright cameras and points at an arbitrary scale, and where they came from: vggt or colmap.

    Args:
        guess: the photos with VGGT's cameras and priors.
    """
    log.info(f"Finding the cameras of {len(photos)} photos")
    model = _from_guess(photos, guess, params, seed) if guess else _from_matches(photos, params, seed)
    names = [photo.name for photo in photos]
    if not model.placed.any():
        raise VggsError(f"cannot find cameras for {some_of(names, 3)}: too few features match; {_ADVICE}")
    if not model.placed.all():
        left_out = [name for name, placed in zip(names, model.placed, strict=True) if not placed]
        log.warning(
            f"left out {len(left_out)} photos that match no others: {some_of(left_out, 20)}; {_ADVICE}"
        )
    model.bundle.report(names, model.placed)
    if model.source == "colmap" and not model.bundle.focal_is_known and not all(p.focal_px for p in photos):
        log.warning(
            "the photos have no focal length in their EXIF and their matches do not fix one, so the shape "
            "may be stretched in depth; add photos from higher and lower, or give the originals"
        )
    log.warning("the cameras were found from the photos, so the scale is arbitrary; y is up")

    cloud = model.bundle.placement(model.matches)
    if guess and model.source == "vggt" and len(cloud.points) < max(params.min_points, 1):
        cloud = _with_prior_points(cloud, guess)
    rig, placed = model.bundle.rig, np.flatnonzero(model.placed).tolist()
    turn = upright([rig.cameras[view] for view in placed], cloud.points)
    cameras = {
        names[view]: turn.camera(rig.cameras[view].resized(*photos[view].image.shape[1::-1]))
        for view in placed
    }
    radial = {names[view]: float(rig.radial[view]) for view in placed if rig.radial[view]}
    return Placement(cameras, radial, turn.points(cloud.points), cloud.colors), model.source


def _rig(photos: Sequence[Photo], guess: Sequence[View] | None, params: CameraParams) -> Rig:
    """Square pixels, a central principal point, and the focal length of EXIF, the guess or a usual lens."""
    cameras = []
    for index, photo in enumerate(photos):
        height, width = photo.image.shape[:2]
        focal, pose = _USUAL_FOCAL * max(width, height), np.eye(4)
        if guess:
            guessed = guess[index].camera
            focal, pose = (guessed.fx + guessed.fy) / 2, guessed.world_to_camera
        # A cropped photo keeps the EXIF of the whole, so a network that disagrees with it may well be right.
        if photo.focal_px and (not guess or abs(photo.focal_px / focal - 1) < 0.1):
            focal = photo.focal_px
        cameras.append(
            working_camera(Camera(width, height, focal, focal, width / 2, height / 2, pose), params)
        )
    return Rig.sharing_lenses(cameras, [photo.focal_px for photo in photos])


def _explained(matches: Matches, verified: PairMatches, bundle: Bundle) -> float:
    """The share of the verified matches that fit the bundle's cameras."""
    fitting = matches.on_epipolar_lines(verified, bundle.rig, 4.0)
    return (1 + sum(map(len, fitting.values()))) / (1 + sum(map(len, verified.values())))


def _from_guess(photos: Sequence[Photo], guess: Sequence[View], params: CameraParams, seed: int) -> _Model:
    rough = _rig(photos, guess, params)
    matches = Matches([photo.image for photo in photos], rough.cameras, params, posed=True)
    verified = matches.verified(seed)
    bundle = refined(matches, verified, rough, distortion=True)
    if _explained(matches, verified, bundle) < _MIN_EXPLAINED:
        log.warning("VGGT's cameras do not fit the matches between the photos")
        rival = _from_matches(photos, params, seed)
        if rival.bundle.tracks.count > bundle.tracks.count:
            return rival
    elif len(bundle.weak_views):
        matches.widen(bundle.weak_views, verified)
        bundle = refined(matches, matches.verified(seed), rough, distortion=True)
    return _Model("vggt", matches, bundle, np.ones(len(photos), bool))


def _from_matches(photos: Sequence[Photo], params: CameraParams, seed: int) -> _Model:
    unposed, known_focal = _rig(photos, None, params), [bool(photo.focal_px) for photo in photos]
    matches = Matches([photo.image for photo in photos], unposed.cameras, params, posed=False)

    def attempt(verified: PairMatches) -> Bundle:
        rough = rough_rig(unposed, known_focal, matches.pixels, verified, seed)
        return refined(matches, verified, rough, distortion=True)

    verified = matches.verified(seed)
    bundle = attempt(verified)
    if len(bundle.weak_views):
        matches.widen(bundle.weak_views, verified)
        attempts = attempt(matches.verified(seed)), bundle
        bundle = max(attempts, key=lambda fit: (np.count_nonzero(fit.observations), -len(fit.weak_views)))
    return _Model("colmap", matches, bundle, bundle.observations > 0)


def _with_prior_points(cloud: Placement, guess: Sequence[View]) -> Placement:
    """VGGT's depth and cameras share a scale, so its surer pixels can stand in for matches."""
    points, colors = [cloud.points], [cloud.colors]
    for view in guess:
        assert view.prior is not None
        depth, confidence = view.prior.depth, view.prior.confidence
        (rows, columns), (height, width) = depth.shape, view.image.shape[:2]
        y, x = np.argwhere(confidence >= np.median(confidence))[:: depth.size // 2000 + 1].T
        points.append(view.camera.resized(columns, rows).unproject(depth)[y, x])
        colors.append(view.image[y * height // rows, x * width // columns])
    return Placement(points=np.concatenate(points), colors=np.concatenate(colors))
