"""Bringing every view's prior to the scene's units: by the points, else by matching, else by the others."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache

import numpy as np
import torch

from vggs.scene.views import Prior, Scene
from vggs.stereo.alignment import Alignment, align_to_points, metric_scale, shared_alignment
from vggs.stereo.cascade import COARSEST_PIXELS, Cascade, pyramid
from vggs.stereo.extent import confirmed
from vggs.stereo.guide import AlignedPrior
from vggs.stereo.level import Level, Sheet
from vggs.stereo.neighbours import Overlap
from vggs.surfaces.checking import checked
from vggs.utils.errors import VggsError
from vggs.utils.log import log

_ENOUGH_POINTS = 100
_ENOUGH_MATCHES = 400
_NOTABLY_WRONG = 0.1
_CHECK_PIXELS = 130_000


@dataclass(frozen=True, eq=False)
class ScaledPriors:
    priors: list[AlignedPrior]
    from_stereo: bool
    """They were matched from these cameras, and so are right already at their own size."""


def scale_priors(
    scene: Scene, overlaps: Sequence[Overlap], check: bool, device: torch.device
) -> ScaledPriors:
    priors = [view.prior for view in scene.views if view.prior is not None]
    if len(priors) < len(scene.views):
        lacking = next(view.name for view in scene.views if view.prior is None)
        raise VggsError(f"{lacking} has no prior to calibrate; --prior auto computes one")
    scale = metric_scale(scene, priors, [overlap.neighbours for overlap in overlaps])
    stereo = cache(lambda: _coarse_stereo(scene, overlaps, device))
    fits = [Alignment(scale, 0.0)] * len(priors) if scale else _fit_all(scene, priors, stereo)
    aligned = [AlignedPrior.of(prior, fit, device) for prior, fit in zip(priors, fits, strict=True)]
    if check and scale is None:
        aligned = checked(aligned, stereo())
        for view, prior, amended in zip(scene.views, priors, aligned, strict=True):
            replaced = float((amended.confidence == 0).float().mean()) - np.mean(prior.confidence == 0)
            if replaced > _NOTABLY_WRONG:
                log.warning(
                    f"the photos contradict {replaced:.0%} of the prior of {view.name}; stereo stands in"
                )
    return ScaledPriors(aligned, scale is not None)


def _fit_all(scene: Scene, priors: list[Prior], stereo: Callable[[], Level]) -> list[Alignment]:
    views = scene.views
    fits = [
        align_to_points(prior, view.camera, scene.points) for view, prior in zip(views, priors, strict=True)
    ]
    unsettled = [
        i for i, fit in enumerate(fits) if not (fit and fit.convincing and fit.count >= _ENOUGH_POINTS)
    ]
    if unsettled:
        matches = [_matched_points(sheet) for sheet in stereo().sheets]
        for index in unsettled:
            if len(matches[index]) >= _ENOUGH_MATCHES:
                matched = align_to_points(priors[index], views[index].camera, matches[index])
                fits[index] = max(
                    fits[index], matched, key=lambda fit: (fit.convincing, fit.count) if fit else ()
                )

    for view, fit in zip(views, fits, strict=True):
        if fit and fit.scale < 0 and fit.count >= _ENOUGH_POINTS:
            raise VggsError(
                f"the prior of {view.name} falls as distance grows, like inverse depth or disparity: "
                "save depth instead, or use --prior stereo"
            )
    settled = [fit for fit in fits if fit and fit.convincing]
    if not settled:
        raise VggsError(
            f"no prior ({views[0].name} and {len(views) - 1} more) fits the photos at any scale: check "
            "that the photos overlap and that the cameras and priors are theirs, or use --prior stereo"
        )
    for view, fit in zip(views, fits, strict=True):
        if not (fit and fit.convincing):
            log.warning(
                f"nothing fixes the scale of the prior of {view.name}, so it takes the other views' scale"
            )
    return [fit if fit and fit.convincing else shared_alignment(settled) for fit in fits]


def _coarse_stereo(scene: Scene, overlaps: Sequence[Overlap], device: torch.device) -> Level:
    """Each view matched from nothing at a small size, with evidence only where it is confirmed."""
    cameras = [view.camera.capped(_CHECK_PIXELS) for view in scene.views]
    level = Cascade(scene.views, overlaps, device).run(pyramid(cameras, COARSEST_PIXELS))
    for index, sheet in enumerate(level.sheets):
        sheet.evidence *= confirmed(sheet, level.measure(index))
    return level


def _matched_points(sheet: Sheet) -> np.ndarray:
    return sheet.camera.unproject((sheet.unit / sheet.planes[0]).cpu().numpy())[
        sheet.evidence.cpu().numpy() > 0
    ]
