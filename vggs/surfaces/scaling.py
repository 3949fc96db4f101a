"""Bringing every view's prior to the scene's units: by the points, else by matching, else by the others."""

import numpy as np

from vggs.method.alignment import Alignment
from vggs.scene.views import Scene, View
from vggs.stereo.alignment import RobustFit, align_to_points
from vggs.stereo.extent import confirmed
from vggs.stereo.guide import AlignedPrior, compared
from vggs.stereo.level import Level, PlaneMap
from vggs.utils.errors import VggsError
from vggs.utils.log import log

_ENOUGH_POINTS = 100
"""A fit that explains this many of the scene's points needs no matches."""
_ENOUGH_MATCHES = 400
"""Fewer confirmed pixels cannot judge a prior."""


def scale_priors(scene: Scene, stereo: Level) -> list[AlignedPrior | None]:
    """None for a view that has no prior, or one that does not fit. `stereo` knew nothing of them."""
    fits = [_fit(view, scene.points, own) for view, own in zip(scene.views, stereo.maps, strict=True)]
    priors: list[AlignedPrior | None] = []
    for view, fit in zip(scene.views, fits, strict=True):
        alignment = _alignment(view, fit, scene, fits) if view.prior else None
        priors.append(
            AlignedPrior.of(view.prior, alignment, stereo.device) if view.prior and alignment else None
        )
    return compared(priors, stereo)


def _fit(view: View, points: np.ndarray, own: PlaneMap) -> RobustFit | None:
    if view.prior is None or view.prior.origin == "stereo":
        return None
    fit = align_to_points(view.prior, view.camera, points)
    if fit and fit.convincing and fit.count >= _ENOUGH_POINTS:
        return fit
    matches = own.camera.torch_unproject(own.depth)[:, confirmed(own)].T.cpu().numpy()
    matched = align_to_points(view.prior, view.camera, matches) if len(matches) >= _ENOUGH_MATCHES else None
    return max(fit, matched, key=lambda each: (each.convincing, each.count) if each else ())


def _alignment(
    view: View, fit: RobustFit | None, scene: Scene, fits: list[RobustFit | None]
) -> Alignment | None:
    assert view.prior is not None
    if view.prior.origin == "stereo":
        return Alignment(1.0, 0.0)
    if fit and fit.convincing:
        return fit.alignment
    if fit and fit.explains_most and fit.count >= _ENOUGH_POINTS and view.prior.origin == "files":
        raise VggsError(
            f"the prior of {view.name} falls as distance grows, like inverse depth or disparity: "
            "save depth instead, or use --prior stereo"
        )
    settled = [other.alignment for other in fits if other and other.convincing]
    if settled and not (fit and fit.count >= _ENOUGH_POINTS * fit.share):
        # A multi-view prior has one scale for all its views.
        log.warning(
            f"nothing fixes the scale of the prior of {view.name}, so it takes the other views' scale"
        )
        return Alignment(*np.median(settled, 0).tolist())
    log.warning(f"the prior of {view.name} fits the photos at no scale, so stereo stands in for it")
    return None
