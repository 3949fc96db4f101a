"""Placing views again after stereo: their surface is laid on the others', and the photos then fix them."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from vggs.arguments.cameras import CameraParams
from vggs.cameras.adjustment import Leeway, adjust
from vggs.cameras.checking import matched
from vggs.cameras.mapping import LEAST_SUPPORT, explained
from vggs.cameras.matches import FIT_PX
from vggs.cameras.placement import Placement
from vggs.cameras.refining import densified, fitted, point_cloud
from vggs.cameras.rig import Similarity
from vggs.cameras.tracks import Bundle
from vggs.scene.surface import Surface
from vggs.scene.views import View

_SAMPLES = 3000
"""Of each view's surface."""
_TOLERANCES = np.geomspace(0.06, 0.003, 60)
"""Of the cameras' distance: in each step, how far apart two samples may be and count as one."""
_NORMAL_WORTH = 2.0
"""In tolerances: what a unit's difference between two normals adds to their samples' distance."""
_DAMPING = 1e-5
"""Keeps a surface from moving in a way that nothing holds, such as along a plane."""
_RIGID = 0.02
"""Above this tolerance the scale is held, or the surface would shrink into the part that both have."""
_ROUNDS = 3
"""Of matching and adjusting. Each finds more matches beside those of the last."""
_FITTING = 0.7
"""Of the matches that a pose leads to. Repeated texture gives a wrong one many, but about half do not fit."""
_BETTER = 2.0
"""A new pose must fit this many times as many matches as the old, so that a right camera stays as it is."""
_PER_PAIR = 60
"""Matches of each pair that the first, rough adjustment of a round uses."""
_NORMAL_BIN = 0.5
"""Normals are counted in cubes of this side."""


def dock(
    views: Sequence[View],
    surfaces: Sequence[Surface],
    loose: np.ndarray,
    params: CameraParams,
    seed: int,
) -> Placement:
    """The cameras of those `loose` (V,) views that the photos then tie to the others, and all their points.

    The loose views move as one at first, so they should be a group that agrees within itself.
    """
    group, rest = np.flatnonzero(loose).tolist(), np.flatnonzero(~loose).tolist()
    move = _laid_on(*(_samples([surfaces[view] for view in each]) for each in (group, rest)))
    matches, rig = matched(views, params, seed)
    before = explained(rig, densified(matches, rig, matches.verified))
    rig = rig.with_cameras({view: move.camera(rig.cameras[view]) for view in group})
    bundle = Bundle.triangulated(rig, matches.verified, FIT_PX)
    for _ in range(_ROUNDS):
        leeway = Leeway(bundle.rig, loose * 1.0, loose * bundle.depth)
        tracks = densified(matches, bundle.rig, bundle.tracks)
        rough = adjust(bundle.rig, tracks.thinned(_PER_PAIR), leeway, (2 * FIT_PX,)).rig
        bundle = fitted(rough, tracks, leeway)
    grown, bundle = bundle.tracks.counts(len(views)), bundle.within(FIT_PX)
    fitting, tied = bundle.tracks.counts(len(views)), ~loose
    for _ in group:
        needed = np.maximum(_FITTING * grown[:, tied].sum(1), _BETTER * before[:, tied].sum(1))
        tied = tied | (fitting[:, tied].sum(1) > needed.clip(LEAST_SUPPORT))
    cameras = {views[view].name: bundle.rig.cameras[view] for view in group if tied[view]}
    kept = bundle.subset(tied[bundle.tracks.source] & tied[bundle.tracks.target])
    return replace(point_cloud(matches, kept), cameras=cameras)


def _samples(surfaces: Sequence[Surface]) -> np.ndarray:
    """(N, 7) world points, their normals and their depths.

    Rare normals are favoured: a floor fills most of a photo, but lets it slide and turn.
    """
    parts, rng = [], np.random.default_rng(0)
    for surface in surfaces:
        depth, weight = surface.depth.cpu().numpy(), surface.weight.cpu().numpy()
        normal = surface.normal.permute(1, 2, 0).cpu().numpy() @ surface.camera.rotation
        table = np.dstack([surface.camera.unproject(depth), normal, depth])[depth > 0]
        bins = np.ravel_multi_index(((table[:, 3:6] + 1.1) / _NORMAL_BIN).astype(int).T, (8, 8, 8))
        odds = weight[depth > 0] / np.sqrt(np.bincount(bins)[bins])
        parts.append(table[np.argsort(rng.exponential(size=len(table)) / (odds + 1e-9))[:_SAMPLES]])
    return np.concatenate(parts)


def _laid_on(moving: np.ndarray, fixed: np.ndarray) -> Similarity:
    """Point-to-plane ICP between two tables of `_samples`, which may overlap only in part."""
    if not len(moving) or not len(fixed):
        return Similarity(np.zeros(3), np.eye(3), 1.0, np.zeros(3))
    origin, depth = np.median(moving[:, :3], 0), np.median(fixed[:, 6])
    move = Similarity(origin, np.eye(3), 1.0, origin)
    for tolerance in _TOLERANCES * depth:
        points, normals = move.points(moving[:, :3]), moving[:, 3:6] @ move.rotation.T
        worth = _NORMAL_WORTH * tolerance
        tree = KDTree(np.hstack([fixed[:, :3], worth * fixed[:, 3:6]]))
        distances, nearest = tree.query(np.hstack([points, worth * normals]), eps=0.5)
        # What lies beyond the overlap crowds onto its rim, so each fixed sample keeps only its closest.
        closest = np.full(len(fixed), np.inf)
        np.minimum.at(closest, nearest, distances)
        weights = (distances == closest[nearest]) / (1 + (distances / tolerance) ** 2) ** 2
        arms, across = (points - move.target) / depth, fixed[nearest, 3:6]
        rows = np.column_stack([np.cross(arms, across), across, (arms * across).sum(1)])
        rows[:, 6] *= tolerance < _RIGID * depth
        misses = ((fixed[nearest, :3] - points) * across).sum(1) / depth
        weighted = rows.T * (weights / weights.sum())
        step = np.linalg.solve(weighted @ rows + _DAMPING * np.eye(7), weighted @ misses)
        turn = Rotation.from_rotvec(step[:3]).as_matrix()
        move = Similarity(
            origin, turn @ move.rotation, move.scale * np.exp(step[6]), move.target + depth * step[3:6]
        )
    return move
