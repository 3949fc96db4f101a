"""Rough cameras from matches alone."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.spatial import KDTree

from vggs.cameras.colmap import map_incrementally, relative_pose
from vggs.cameras.rig import Rig, posed
from vggs.cameras.tracks import PairMatches, Tracks, among, triangulate_tracks
from vggs.scene.camera import Camera

_MIN_CHAIN_MATCHES = 25


def rough_rig(
    unposed: Rig, known_focal: Sequence[bool], pixels: Sequence[np.ndarray], verified: PairMatches, seed: int
) -> Rig:
    """Place as many views as can be: by COLMAP, by COLMAP with looser limits, then in a chain."""
    cameras: dict[int, Camera] = {}
    for loose in (False, True):
        if verified and len(cameras) < len(pixels):
            cameras = max(
                cameras, map_incrementally(unposed, known_focal, pixels, verified, loose, seed), key=len
            )
    untried = {pair: spots for pair, spots in verified.items() if len(spots) >= _MIN_CHAIN_MATCHES}
    while frontier := [pair for pair in untried if (pair[0] in cameras) != (pair[1] in cameras)]:
        pair = max(frontier, key=lambda pair: len(untried[pair]))
        placed, new = pair if pair[0] in cameras else pair[::-1]
        rig = _rig_of(unposed, cameras)
        same_lens = unposed.lens[new] == unposed.lens[placed]
        known = _depths(rig, among(verified, rig.placed), pixels, placed)
        spots = untried.pop(pair)[:, :: 1 if placed == pair[0] else -1]
        if camera := _chained(
            rig, placed, new, rig.cameras[placed if same_lens else new], spots, pixels, known, seed
        ):
            cameras[new] = camera
    return _rig_of(unposed, cameras)


def _rig_of(unposed: Rig, cameras: dict[int, Camera]) -> Rig:
    """`unposed` with the cameras that were found. The other views share no lens with them."""
    tags = [first if view in cameras else -1 - view for view, first in enumerate(unposed.lens)]
    rig = Rig.sharing_lenses([cameras.get(view, camera) for view, camera in enumerate(unposed.cameras)], tags)
    return replace(rig, unplaced=frozenset(unposed.placed - set(cameras)))


def _depths(rig: Rig, matches: PairMatches, pixels: Sequence[np.ndarray], view: int) -> np.ndarray:
    """(N, 3) pixel and depth in `view` of the points that the matches give."""
    tracks, points = triangulate_tracks(rig, Tracks.link(matches, pixels), 4.0)
    return np.column_stack(rig.cameras[view].project(points[tracks.point[tracks.view == view]]))


def _chained(
    rig: Rig,
    placed: int,
    new: int,
    lens: Camera,
    spots: np.ndarray,
    pixels: Sequence[np.ndarray],
    known: np.ndarray,
    seed: int,
) -> Camera | None:
    """A view's camera from its matches with one placed view, for when hardly a point is seen in three.

    Those fix all but the baseline's length, which comes from the `known` depths beside them.
    """
    anchor = rig.cameras[placed]
    relative = relative_pose(anchor, pixels[placed][spots[:, 0]], lens, pixels[new][spots[:, 1]], seed)
    if relative is None:
        return None
    camera = replace(lens, world_to_camera=relative @ anchor.world_to_camera)
    trial = replace(rig, cameras=[camera if view == new else other for view, other in enumerate(rig.cameras)])
    found = _depths(trial, {(placed, new): spots}, pixels, placed)
    if len(found) < len(spots) / 2 or not len(known):
        return None
    distances, nearest = KDTree(known[:, :2]).query(found[:, :2])
    stretch = np.median((known[nearest, 2] / found[:, 2])[distances <= np.quantile(distances, 0.25)])
    return posed(camera, camera.rotation, anchor.center + stretch * (camera.center - anchor.center))
