"""Given cameras, held against their photos. Those that fit stay; the others are repaired in their frame."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.spatial.transform import Rotation

from vggs.arguments.cameras import CameraParams
from vggs.cameras.least_repair import least_repair, needing_repair
from vggs.cameras.mapping import explained
from vggs.cameras.masks import check_masks
from vggs.cameras.matches import FIT_PX, Matches, working_camera
from vggs.cameras.mistakes import Cure, likeliest_cure
from vggs.cameras.placement import Placement
from vggs.cameras.refining import densified, fitted, point_cloud, refined
from vggs.cameras.repairing import mended, refuted, rough_leeway
from vggs.cameras.rig import Rig
from vggs.cameras.tracks import Bundle
from vggs.scene.camera import Camera
from vggs.scene.names import some_of
from vggs.scene.views import View
from vggs.utils.errors import VggsError
from vggs.utils.log import log

_STRAYED_DEG = 10.0
"""If most cameras must be turned by more, the user's frame is lost."""


def triangulate(views: Sequence[View], params: CameraParams, seed: int) -> Placement:
    """Points from matches between the photos; there may be none. The cameras stay as they are."""
    matches, given = matched(views, params, seed)
    tracks = densified(matches, given, matches.verified)
    return point_cloud(matches, Bundle.triangulated(given, tracks, FIT_PX))


def spare_copies(
    views: Sequence[View], groups: list[list[int]], params: CameraParams, seed: int
) -> list[list[int]]:
    """Of each group of copies of one photo, all but the one whose camera fits it best."""
    if not groups:
        return []
    matches, given = matched(views, params, seed)
    fitting = explained(given, matches.verified.unlinked()).sum(1)
    return [sorted(group, key=lambda view: -fitting[view])[1:] for group in groups]


def check_cameras(views: list[View], held_out: list[View], params: CameraParams, seed: int) -> Placement:
    """Points, and the cameras that had to change.

    The `held_out` views take part only in a repair, which would else leave them behind.
    """
    matches, given = matched(views, params, seed)
    if not params.refine_cameras and not refuted(matches, given).any():
        free = _best_fit(matches, given)
        if not needing_repair(given, free).any():
            return _outcome(views, matches, given, Cure(given, ""), given, free)[0]

    log.info("Adjusting the cameras to the photos")
    if held_out:
        matches, given = matched(views := views + held_out, params, seed)
    names = [view.name for view in views]
    cure, free, spreads = _repaired(matches, given, names)
    rig = free.rig if params.refine_cameras else least_repair(cure.rig, free)
    placement, line = _outcome(views, matches, given, cure, rig, free)
    if changed := some_of(list(placement.cameras)):
        if params.refine_cameras:
            log.info(f"Refined the cameras of {changed}: {line}")
        else:
            log.warning(f"repaired the cameras of {changed}, which did not fit their photos: {line}")
    spread_deg = {name: float(spreads[names.index(name)]) for name in placement.cameras if rig is free.rig}
    return replace(placement, spread_deg=spread_deg)


def misfitting(views: Sequence[View]) -> np.ndarray:
    """(V,) bool: the views whose cameras `check_cameras` would not let pass."""
    matches, given = matched(views, CameraParams(), 0)
    wrong = refuted(matches, given)
    if not wrong.any():
        return needing_repair(given, _best_fit(matches, given))
    # A view that is left with no other to fit is no better than the rest.
    return wrong | (np.count_nonzero(~wrong) == 1)


def _best_fit(matches: Matches, given: Rig) -> Bundle:
    """For cameras that are about right."""
    tracks = densified(matches, given, matches.verified)
    return fitted(given, tracks, rough_leeway(given, tracks)).within(FIT_PX)


def matched(views: Sequence[View], params: CameraParams, seed: int) -> tuple[Matches, Rig]:
    """The matches between neighbouring views, and their cameras at the working size."""
    cameras = [working_camera(view.camera, params) for view in views]
    given = replace(Rig.sharing_lenses(cameras), cameras=cameras)
    matches = Matches(views, cameras, params, seed)
    pairs = matches.likely_pairs(given)
    matches.connect(pairs, 0)
    weak = matches.weak_views()
    matches.connect([pair for pair in pairs if weak.intersection(pair)], 1)
    return matches, given


def _repaired(matches: Matches, given: Rig, names: list[str]) -> tuple[Cure, Bundle, np.ndarray]:
    """The mistake in the cameras, if there is one, and what `refined` makes of them without it."""
    # Photos that are out of order have other neighbours than their cameras say.
    for posed in (given, None):
        matches.connect(matches.likely_pairs(posed), 1)
        wrong = refuted(matches, given).any()
        cure = likeliest_cure(given, matches.verified, names) if wrong else Cure(given, "")
        leeway = rough_leeway(Rig.sharing_lenses(cure.rig.cameras), matches.verified)
        rig = mended(matches, leeway)
        lost = len(rig.placed) < 2 or np.median(_turns_deg(rig, cure.rig)) > _STRAYED_DEG
        if not lost and not rig.unplaced:
            return cure, *refined(matches, rig, leeway)
    remedy = "give the photos alone to have their cameras found, or pass --check_cameras off"
    if lost:
        raise VggsError(
            f"the cameras of {some_of(names)} do not fit their photos, and no repair keeps their frame: they "
            f"are likely those of other photos, or of photos that were since turned or cropped; {remedy}"
        )
    raise VggsError(
        f"the cameras of {some_of([names[view] for view in sorted(rig.unplaced)])} do not fit their photos, "
        f"and no others do: those were likely mirrored, or the subject moved; remove them, or {remedy}"
    )


def _turns_deg(a: Rig, b: Rig) -> np.ndarray:
    return np.degrees(Rotation.from_matrix(a.rotations @ b.rotations.mT).magnitude())


def _outcome(
    views: Sequence[View], matches: Matches, given: Rig, cure: Cure, rig: Rig, free: Bundle
) -> tuple[Placement, str]:
    """The placement of `rig`, in which views without matches keep their cameras, and the change in words."""
    unseen = ~free.tracks.counts(len(views)).any(1)
    rig = rig.with_cameras({view: cure.rig.cameras[view] for view in np.flatnonzero(unseen).tolist()})
    rig = replace(rig, radial=np.where(unseen, 0.0, rig.radial))
    bundle = Bundle.triangulated(rig, free.tracks, FIT_PX)
    check_masks(matches, bundle)
    cameras: dict[str, Camera] = {}
    radial: dict[str, float] = {}
    for view, new, old, k in zip(views, rig.cameras, given.cameras, rig.radial.tolist(), strict=True):
        if new.fx != old.fx or not np.array_equal(new.world_to_camera, old.world_to_camera):
            cameras[view.name] = new.resized(view.camera.width, view.camera.height)
            radial |= {view.name: k} if k else {}
    placement = replace(point_cloud(matches, bundle), cameras=cameras, radial=radial)
    return placement, _changes(given, cure, bundle) if cameras else ""


def _changes(given: Rig, cure: Cure, bundle: Bundle) -> str:
    rig, old = bundle.rig, cure.rig if cure.mistake else given
    turned, zooms = _turns_deg(rig, old).max(), rig.focals[:, 0] / old.focals[:, 0]
    moved = np.linalg.norm(rig.centers - old.centers, axis=1).max() / bundle.depth
    changes = {
        cure.mistake: cure.mistake,
        f"turned by up to {turned:.2f} degrees": turned > 1e-6,
        f"moved by up to {moved:.1%} of the subject's distance": moved > 1e-6,
        f"focal length changed by {zooms[np.abs(np.log(zooms)).argmax()] - 1:+.1%}": (zooms != 1).any(),
        "lens distortion removed": rig.radial.any(),
    }
    return "; ".join(change for change, made in changes.items() if made)
