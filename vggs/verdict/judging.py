"""From how well the photos agree, and how the cameras came about, to a grade and advice."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Literal, NamedTuple

import numpy as np

from vggs.cameras.checking import misfitting
from vggs.cameras.settling import Settled
from vggs.scene.names import some_of
from vggs.scene.surface import Surface
from vggs.scene.views import View
from vggs.verdict.agreement import LEAST_TEXTURE, Agreement, measure_agreement

Grade = Literal["good", "doubtful", "failed"]

_GOOD_SHARE, _FAILED_SHARE = 0.25, 0.08
"""Of the textured part of the subject: with less confirmed, a run is not good, and has failed."""
_SHARPNESS = 1.55
"""A photo with less is blurred over several pixels. Sharp ones have 1.8 and more."""
_DEPTH_ERROR = 0.008
"""The photos do not fix a depth if its standard deviation is a larger share of it."""
_LOOSE_DEG = 0.5
"""A camera is not pinned down if the standard deviation of its rotation is larger than this."""
_MORE_PHOTOS = "add photos in between, 10 to 30 degrees apart"
"""Advice for photos that share too little."""
_SHARP_PHOTOS = "take sharp photos, in good light"
"""Advice for photos that show too little."""


@dataclass(frozen=True)
class Verdict:
    """All of it is plain JSON: `dataclasses.asdict` gives the entry of metrics.json."""

    grade: Grade
    confirmed: float
    """The share of the subject that two photos confirm."""
    at_fault: list[str]
    """Names of photos, which may have been left out."""
    advice: str
    """What to do; empty for a good run."""
    sentence: str
    """All of the above in one line, for the log."""
    photos: list[str]
    """The names of the rows and columns below."""
    pairs: list[list[float]]
    """The share of the subject in the row's photo that the column's confirms."""
    seen_through: list[list[float]]
    """The share of the subject in the row's photo that the column's sees through."""


class _Finding(NamedTuple):
    failed: bool
    problem: str
    advice: str
    photos: Sequence[str] = ()


def judge(views: Sequence[View], surfaces: Sequence[Surface], settled: Settled) -> Verdict:
    """The verdict on a run.

    Args:
        views: the photos and masks that were trained on.
        surfaces: one for each view, of any size, on any device, all in one frame. Weights are not read.
    """
    names, agreement = [view.name for view in views], measure_agreement(views, surfaces)
    findings = [*_on_surfaces(names, agreement, settled), *_on_cameras(settled)]
    if not settled.checked:
        findings[:0] = _on_unchecked_cameras(views, surfaces, agreement)
    findings.sort(key=lambda finding: not finding.failed)
    grade: Grade = "good" if not findings else "failed" if findings[0].failed else "doubtful"
    confirmed = float(agreement.confirmed.mean())
    advice = "; ".join(dict.fromkeys(finding.advice for finding in findings))
    problems = [f"two photos confirm {confirmed:.0%} of the subject", *(each.problem for each in findings)]
    sentence = f"{grade}: {'; '.join(problems)}" + (f". What to do: {advice}" if advice else "")
    return Verdict(
        grade,
        round(confirmed, 3),
        sorted({name for finding in findings for name in finding.photos}),
        advice,
        sentence,
        names,
        agreement.pairs.round(3).tolist(),
        agreement.seen_through.round(3).tolist(),
    )


def _on_surfaces(names: list[str], agreement: Agreement, settled: Settled) -> Iterator[_Finding]:
    def named(chosen: np.ndarray) -> list[str]:
        return [name for name, hit in zip(names, chosen, strict=True) if hit]

    remedy = (
        f"check the cameras and that nothing moved, or {_MORE_PHOTOS}" if settled.is_given else _MORE_PHOTOS
    )
    if agreement.textured.mean() < LEAST_TEXTURE:
        yield _Finding(False, "the photos are too plain or blurred to check", _SHARP_PHOTOS)
        return
    if soft := named(agreement.sharpness < _SHARPNESS):
        yield _Finding(False, f"blur hides the detail in {some_of(soft)}", _SHARP_PHOTOS, soft)
    share = agreement.confirmed.sum() / agreement.textured.sum()
    if share < _FAILED_SHARE:
        yield _Finding(True, "the photos do not agree on a surface", remedy, names)
        return

    if apart := named(agreement.groups > 0):
        yield _Finding(False, f"nothing ties {some_of(apart)} to the other photos", remedy, apart)
    elif share < _GOOD_SHARE:
        yield _Finding(False, "that is little", f"{_MORE_PHOTOS}, sharp and free of reflections")

    if agreement.depth_error > _DEPTH_ERROR:
        problem = f"the photos fix its depth only to {agreement.depth_error:.1%}"
        yield _Finding(False, problem, "take sharper or larger photos, from further apart")

    if (counts := agreement.conflicts.sum(1)).any():
        doubled = named(counts == counts.max())
        yield _Finding(True, f"the surface of {some_of(doubled)} cuts through the others'", remedy, doubled)


def _on_cameras(settled: Settled) -> Iterator[_Finding]:
    if left_out := [name for name, why in settled.placement.left_out.items() if why != "copy"]:
        yield _Finding(False, f"{some_of(left_out)} could not be placed", _MORE_PHOTOS, left_out)
    if loose := [name for name, spread in settled.placement.spread_deg.items() if spread > _LOOSE_DEG]:
        advice = "add photos from higher and lower, or give the originals, whose EXIF holds the focal length"
        yield _Finding(False, f"the photos do not pin down the cameras of {some_of(loose)}", advice, loose)


def _on_unchecked_cameras(
    views: Sequence[View], surfaces: Sequence[Surface], agreement: Agreement
) -> Iterator[_Finding]:
    """Stereo finds some surface even for a camera that is degrees off, so the surfaces alone may not tell."""
    cameras = (
        each.camera.resized(*view.image.shape[1::-1]) for view, each in zip(views, surfaces, strict=True)
    )
    wrong = misfitting([replace(view, camera=camera) for view, camera in zip(views, cameras, strict=True)])
    if names := [views[index].name for index in np.flatnonzero(wrong).tolist()]:
        problem = f"the cameras of {some_of(names)} do not fit their photos"
        failed = bool(agreement.confirmed.sum() < _GOOD_SHARE * agreement.textured.sum())
        yield _Finding(failed, problem, "pass --check_cameras on to have them repaired", names)
