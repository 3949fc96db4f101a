"""Cameras for photos that have none."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from vggs.arguments.cameras import CameraParams
from vggs.cameras.adjustment import Leeway
from vggs.cameras.mapping import extend, map_views
from vggs.cameras.masks import check_masks
from vggs.cameras.matches import Matches, working_camera
from vggs.cameras.placement import Placement
from vggs.cameras.refining import OWN_ZOOM, point_cloud, refined
from vggs.cameras.repairing import ROUGH_ZOOM, mended, rough_leeway
from vggs.cameras.rig import Rig, Similarity
from vggs.cameras.tracks import Bundle
from vggs.cameras.upright import up_direction
from vggs.scene.camera import Camera
from vggs.scene.names import some_of
from vggs.scene.views import Photo, View
from vggs.utils.errors import VggsError
from vggs.utils.log import log

_ADVICE = (
    "take sharp photos of a still, textured subject, stepping sideways by 10 to 30 degrees around it each "
    "time, so that each shares most of its view with the next"
)
"""For photos that cannot be placed."""
_USUAL_FOCAL, _USUAL_ZOOM = 1.2, 0.3
"""A photo without EXIF has about this focal length, in longer sides, give or take that share."""
_EXIF_ZOOM = 0.01
"""EXIF's focal length is right to about this share."""
_CROPPED = 0.1
"""A cropped photo keeps the EXIF of the whole, so a network that differs by this share may well be right."""


def find_cameras(
    photos: Sequence[Photo], guess: Sequence[View] | None, params: CameraParams, seed: int
) -> tuple[Placement, str]:
    """Upright cameras and points at an arbitrary scale, and where they came from: vggt or colmap.

    Args:
        guess: the photos with VGGT's cameras and priors.
    """
    names, (first, zoom) = [photo.name for photo in photos], _first_rig(photos, guess, params)
    log.info(f"Finding the cameras of {len(photos)} photos")
    matches = Matches(photos, first.cameras, params, seed)
    pairs = matches.likely_pairs(first if guess else None)
    log.info(f"Matching {len(pairs)} pairs of photos")
    matches.connect(pairs, 1)

    if guess:
        leeway = rough_leeway(first, matches.verified, zoom)
        rig, source = mended(matches, leeway), "vggt"
        if len(rig.placed) <= len(photos) / 2:
            log.warning("VGGT's cameras do not fit the matches between the photos")
            matches.connect(matches.likely_pairs(), 1)
            guess, (first, zoom) = None, _first_rig(photos, None, params)
    if not guess:
        rig, leeway = _from_matches(matches, first, zoom, names)
        source = "colmap"
        if len(rig.placed) < 2:
            cause = (
                "they were taken from one spot, or what they show moved"
                if len(matches.verified)
                else "too few features match"
            )
            raise VggsError(f"cannot find cameras for {some_of(names, 3)}: {cause}; {_ADVICE}")

    log.info(f"Placed {len(rig.placed)} photos; adjusting their cameras")
    bundle, spreads = refined(matches, rig, leeway)
    check_masks(matches, bundle)
    _report(bundle, names)
    cloud = point_cloud(matches, bundle)
    if guess and len(cloud.points) < max(params.min_points, 1):
        cloud = _with_prior_points(cloud, [guess[view] for view in rig.placed])
    if not len(cloud.points):
        raise VggsError(
            f"cannot find cameras for {some_of(names, 3)}: they were taken from one spot; {_ADVICE}"
        )

    rig = bundle.rig
    turn = _upright([rig.cameras[view] for view in rig.placed], cloud.points)
    placement = Placement(
        {names[v]: turn.camera(rig.cameras[v].resized(*photos[v].image.shape[1::-1])) for v in rig.placed},
        {names[view]: float(rig.radial[view]) for view in rig.placed if rig.radial[view]},
        turn.points(cloud.points),
        cloud.colors,
        {names[view]: "unplaced" for view in sorted(rig.unplaced)},
        {names[view]: float(spreads[view]) for view in rig.placed},
    )
    return placement, source


def _from_matches(matches: Matches, first: Rig, zoom: np.ndarray, names: list[str]) -> tuple[Rig, Leeway]:
    def lenses(rig: Rig) -> Leeway:
        return Leeway(first.posed_as(rig), 1.0, 1.0, OWN_ZOOM, zoom)

    rig = map_views(matches, first, lenses)
    if rig.unplaced:
        log.info(f"Looking closer at {some_of([names[view] for view in sorted(rig.unplaced)])}")
        before = len(matches.verified)
        matches.connect(matches.best_pairs(rig.unplaced), 2)
        if len(matches.verified) != before:
            rig = extend(matches, rig, lenses) if rig.placed else rig
            if len(rig.unplaced) >= 2:
                rig = max(rig, map_views(matches, first, lenses), key=lambda rig: len(rig.placed))
    return rig, lenses(rig)


def _first_rig(
    photos: Sequence[Photo], guess: Sequence[View] | None, params: CameraParams
) -> tuple[Rig, np.ndarray]:
    """Square pixels, a central principal point, and the focal length of EXIF, the guess or a usual lens.

    Returns the rig, and by what share (V,) each focal length may be off.
    """
    cameras, zooms = [], []
    for index, photo in enumerate(photos):
        height, width = photo.image.shape[:2]
        focal, zoom, pose = _USUAL_FOCAL * max(width, height), _USUAL_ZOOM, np.eye(4)
        if guess:
            guessed = guess[index].camera
            focal, zoom, pose = (guessed.fx + guessed.fy) / 2, ROUGH_ZOOM, guessed.world_to_camera
        if photo.focal_px and (not guess or abs(photo.focal_px / focal - 1) < _CROPPED):
            focal, zoom = photo.focal_px, _EXIF_ZOOM
        cameras.append(
            working_camera(Camera(width, height, focal, focal, width / 2, height / 2, pose), params)
        )
        zooms.append(zoom)
    rig = Rig.sharing_lenses(cameras, [photo.focal_px for photo in photos])
    return replace(rig, unplaced=frozenset(() if guess else range(len(photos)))), np.array(zooms)


def _report(bundle: Bundle, names: list[str]) -> None:
    rig, counts = bundle.rig, bundle.tracks.counts(len(names)).sum(1)
    if left_out := [names[view] for view in sorted(rig.unplaced)]:
        log.warning(
            f"left out {len(left_out)} photos that match no others: {some_of(left_out, 20)}; {_ADVICE}"
        )
    if counts.any():
        log.info(
            f"Adjusted {np.count_nonzero(counts)} cameras on {len(bundle.tracks):,} matches, "
            f"to a median error of {np.median(bundle.errors):.2f} pixels"
        )
    if lone := [names[view] for view in rig.placed if not counts[view]]:
        log.warning(f"too few matches to refine the cameras of {some_of(lone)}; they may be a little off")
    log.warning("the cameras were found from the photos, so the scale is arbitrary; y is up")


def _upright(cameras: Sequence[Camera], points: np.ndarray) -> Similarity:
    """Into a frame with y up, the first camera towards +z, and the points (N, 3) at the origin, 1 away."""
    up, (right, down, _) = up_direction(cameras, points), cameras[0].rotation
    toward = max(np.cross(right, up), np.cross(down, up) / 2, key=lambda axis: axis @ axis)
    toward = toward / np.linalg.norm(toward)
    origin = np.median(points, 0)
    distance = np.median([np.linalg.norm(camera.center - origin) for camera in cameras])
    return Similarity(origin, np.array([np.cross(up, toward), up, toward]), float(1 / distance), np.zeros(3))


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
