"""Placing views again after stereo: their surface is laid on the others', and the photos then fix them."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from vggs.arguments.cameras import CameraParams
from vggs.cameras.adjustment import Leeway
from vggs.cameras.checking import matched
from vggs.cameras.mapping import LEAST_SUPPORT
from vggs.cameras.matches import FIT_PX
from vggs.cameras.placement import Placement
from vggs.cameras.refining import densified, fitted, point_cloud
from vggs.cameras.rig import Similarity
from vggs.cameras.tracks import Bundle
from vggs.scene.surface import Surface
from vggs.scene.views import View

_SAMPLES = 5000
"""Of each view's surface."""
_TOLERANCES = np.geomspace(0.1, 0.003, 40)
"""Of the cameras' distance: in each step, how far apart two samples may be and count as one."""
_NORMAL_WORTH = 2.0
"""In tolerances: what a unit's difference between two normals adds to their samples' distance."""
_DAMPING = 1e-3
"""Keeps a surface from moving in a way that nothing holds, such as along a plane."""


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
    rig = rig.with_cameras({view: move.camera(rig.cameras[view]) for view in group})
    bundle = Bundle.triangulated(rig, matches.verified, FIT_PX)
    for _ in range(2):
        leeway = Leeway(bundle.rig, loose * 1.0, loose * bundle.depth)
        bundle = fitted(bundle.rig, densified(matches, bundle.rig, bundle.tracks), leeway).within(FIT_PX)
    counts, tied = bundle.tracks.counts(len(views)), ~loose
    for _ in group:
        tied = tied | (counts[:, tied].sum(1) > LEAST_SUPPORT)
    cameras = {views[view].name: bundle.rig.cameras[view] for view in group if tied[view]}
    kept = bundle.subset(tied[bundle.tracks.source] & tied[bundle.tracks.target])
    return replace(point_cloud(matches, kept), cameras=cameras)


def _samples(surfaces: Sequence[Surface]) -> np.ndarray:
    """(N, 7) world points, their normals and their depths."""
    parts = []
    for surface in surfaces:
        depth, normal = surface.depth.cpu().numpy(), surface.normal.permute(1, 2, 0).cpu().numpy()
        table = np.dstack([surface.camera.unproject(depth), normal @ surface.camera.rotation, depth])[
            depth > 0
        ]
        parts.append(np.random.default_rng(0).permutation(table)[:_SAMPLES])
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
        weights = 1 / (1 + (distances / tolerance) ** 2) ** 2
        arms, across = (points - move.target) / depth, fixed[nearest, 3:6]
        rows = np.column_stack([np.cross(arms, across), across, (arms * across).sum(1)])
        misses = ((fixed[nearest, :3] - points) * across).sum(1) / depth
        weighted = rows.T * (weights / weights.sum())
        step = np.linalg.solve(weighted @ rows + _DAMPING * np.eye(7), weighted @ misses)
        turn = Rotation.from_rotvec(step[:3]).as_matrix()
        move = Similarity(
            origin, turn @ move.rotation, move.scale * np.exp(step[6]), move.target + depth * step[3:6]
        )
    return move
