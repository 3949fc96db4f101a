"""Cameras for photos that have none."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np

from vggs.arguments.priors import PriorParams
from vggs.priors.cameras.bundle import Bundle, groups, refined
from vggs.priors.cameras.colmap import map_incrementally, silenced
from vggs.priors.cameras.matches import Matches, working_camera
from vggs.priors.cameras.placement import Placement
from vggs.priors.cameras.rig import Rig, upright
from vggs.priors.cameras.tracks import PairMatches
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
    photos: Sequence[Photo], guess: Sequence[View] | None, params: PriorParams, seed: int
) -> tuple[Placement, str]:
    """Upright cameras and points at an arbitrary scale, and where they came from: vggt or colmap.

    Args:
        guess: the photos with VGGT's cameras and priors.
    """
    log.info(f"Finding the cameras of {len(photos)} photos")
    model = (guess and _from_guess(photos, guess, params, seed)) or _from_matches(photos, params, seed)
    names = [photo.name for photo in photos]
    if model is None:
        raise VggsError(f"cannot find cameras for {some_of(names, 3)}: too few features match; {_ADVICE}")
    if not model.placed.all():
        left_out = [name for name, placed in zip(names, model.placed, strict=True) if not placed]
        log.warning(
            f"left out {len(left_out)} photos that match no others: {some_of(left_out, 20)}; {_ADVICE}"
        )
    model.bundle.report(names, model.placed)
    log.warning("the cameras were found from the photos, so the scale is arbitrary; y is up")

    cloud = model.bundle.placement(model.matches)
    if guess and model.source == "vggt" and len(cloud.points) < max(params.min_points, 1):
        cloud = _with_prior_points(cloud, guess)
    rig, (placed,) = model.bundle.rig, np.nonzero(model.placed)
    turn = upright([rig.cameras[view] for view in placed], cloud.points)
    cameras = {
        names[view]: turn.camera(rig.cameras[view].resized(*photos[view].image.shape[1::-1]))
        for view in placed
    }
    radial = {names[view]: float(rig.radial[view]) for view in placed if rig.radial[view]}
    return Placement(cameras, radial, turn.points(cloud.points), cloud.colors), model.source


def _rig(photos: Sequence[Photo], guess: Sequence[View] | None, params: PriorParams) -> Rig:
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


def _count(matches: PairMatches) -> int:
    return sum(map(len, matches.values()))


def _from_guess(
    photos: Sequence[Photo], guess: Sequence[View], params: PriorParams, seed: int
) -> _Model | None:
    rough = _rig(photos, guess, params)
    for tilted in (False, True):
        matches = Matches([photo.image for photo in photos], rough.cameras, params, posed=True, tilted=tilted)
        verified = matches.verified(seed)
        bundle = refined(matches, verified, rough, distortion=True)
        if not groups(bundle).any() or len({view for pair in verified for view in pair}) == len(photos):
            break
    model = _Model("vggt", matches, bundle, np.ones(len(photos), bool))
    if _count(matches.on_epipolar_lines(verified, bundle.rig, 4.0)) >= _MIN_EXPLAINED * _count(verified):
        return model
    log.warning("VGGT's cameras do not fit the matches between the photos")
    rival = _from_matches(photos, params, seed)
    return rival if rival and rival.bundle.tracks.count > bundle.tracks.count else model


def _from_matches(photos: Sequence[Photo], params: PriorParams, seed: int) -> _Model | None:
    """The first model that holds every photo, as the settings loosen, or else the largest."""
    unposed, known_focal = _rig(photos, None, params), [bool(photo.focal_px) for photo in photos]
    models = []
    for tilted in (False, True):
        if tilted:
            log.info("Some photos are not placed yet; looking again, for features seen from wider apart")
        matches = Matches([p.image for p in photos], unposed.cameras, params, posed=False, tilted=tilted)
        verified = matches.verified(seed)
        cameras: dict[int, Camera] = {}
        for loose in (False, True):
            if verified and len(cameras) < len(photos):
                found = map_incrementally(unposed, known_focal, matches.pixels, verified, loose, seed)
                cameras = max(cameras, found, key=len)
        if not cameras:
            continue
        rough = replace(unposed, cameras=[cameras.get(v, camera) for v, camera in enumerate(unposed.cameras)])
        rough = replace(rough, lens=_first_placed(unposed.lens, cameras))
        matches.keep_views(set(cameras))
        verified = {pair: spots for pair, spots in verified.items() if set(pair) <= set(cameras)}
        bundle = refined(matches, verified, rough, distortion=True)
        if bundle.tracks.count:
            models.append(_Model("colmap", matches, bundle, bundle.observations > 0))
            if models[-1].placed.all():
                break
    return max(models, key=lambda model: (model.placed.sum(), model.bundle.tracks.count), default=None)


def _first_placed(lens: np.ndarray, cameras: dict[int, Camera]) -> np.ndarray:
    """The lenses, with each view that has no camera taken out of its group."""
    groups = np.where([view in cameras for view in range(len(lens))], lens, -1 - np.arange(len(lens)))
    _, firsts, inverse = np.unique(groups, return_index=True, return_inverse=True)
    return firsts[inverse]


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
