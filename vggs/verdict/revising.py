"""A second look at the cameras, once stereo shows whose surfaces agree and whose cut through each other."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.spatial.transform import Rotation

from vggs.arguments.cameras import CameraParams
from vggs.cameras.docking import dock
from vggs.cameras.placement import Placement
from vggs.cameras.settling import Settled
from vggs.scene.names import some_of
from vggs.scene.surface import Surface
from vggs.scene.views import Scene
from vggs.utils.log import log
from vggs.verdict.agreement import Agreement, measure_agreement

_MOST_REVISIONS = 3
"""Each takes the time of stereo again."""


def revised(
    scene: Scene, surfaces: Sequence[Surface], settled: Settled, params: CameraParams, seed: int
) -> Settled | None:
    """With one wrong camera or group placed again, or else left out. None if there is nothing to change.

    Cameras that the user gave are never left out: the verdict then fails the run, and names them.
    """
    if not settled.checked or settled.revisions >= _MOST_REVISIONS or len(scene.views) < 3:
        return None
    agreement, names = measure_agreement(scene.views, surfaces), np.array([view.name for view in scene.views])
    for loose in _suspects(agreement):
        docked, again = Placement(), set(names[loose]) & set(settled.placed_again)
        if not again:
            docked = dock(scene.views, surfaces, loose, params, seed)
        if docked.cameras:
            return _moved(settled, scene, docked)
        if agreement.conflicts[loose].any() and not settled.is_given:
            return _without(settled, names[loose].tolist())
    return None


def _suspects(agreement: Agreement) -> list[np.ndarray]:
    """(V,) bool for each group that is not tied to the best, or that must go to end its conflicts."""
    groups, conflicts = agreement.groups.copy(), agreement.conflicts
    kept = groups == 0
    while (counts := kept * conflicts[:, kept].sum(1)).any():
        worst = np.lexsort((agreement.confirmed, -counts))[0]
        kept[worst], groups[worst] = False, -1
    if kept.sum() < 2:
        return []
    return [groups == group for group in np.unique(groups[~kept])]


def _moved(settled: Settled, scene: Scene, docked: Placement) -> Settled:
    cameras, turns = dict(settled.placement.cameras), []
    for view in scene.views:
        if new := docked.cameras.get(view.name):
            # The stored lens is that of the photo before any distortion was removed.
            pose = scene.frame.camera_to_user(new).world_to_camera
            cameras[view.name] = replace(cameras.get(view.name, view.camera), world_to_camera=pose)
            turns.append(Rotation.from_matrix(new.rotation @ view.camera.rotation.T).magnitude())
    log.warning(
        f"the surface of {some_of(list(docked.cameras))} did not fit the other photos', so their cameras "
        f"were placed again: turned by up to {np.degrees(max(turns)):.2f} degrees"
    )
    placement = replace(
        settled.placement, cameras=cameras, points=scene.frame.to_user(docked.points), colors=docked.colors
    )
    return replace(
        settled,
        source="refined" if settled.is_given else settled.source,
        placement=placement,
        placed_again=[*settled.placed_again, *docked.cameras],
        revisions=settled.revisions + 1,
    )


def _without(settled: Settled, names: list[str]) -> Settled:
    log.warning(f"left out {some_of(names)}, whose surface cuts through the other photos'")
    old = settled.placement
    placement = replace(
        old,
        cameras={name: camera for name, camera in old.cameras.items() if name not in names},
        left_out=old.left_out | dict.fromkeys(names, "unplaced"),
        spread_deg={name: spread for name, spread in old.spread_deg.items() if name not in names},
    )
    return replace(settled, placement=placement, revisions=settled.revisions + 1)
