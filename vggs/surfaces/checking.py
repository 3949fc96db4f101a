"""Holding a network's priors against stereo that knew nothing of them.

Correction by small steps cannot leave a prior that is far off, since every view then defends its own error.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from vggs.stereo.extent import flood, within
from vggs.stereo.guide import AlignedPrior
from vggs.stereo.level import Level, Sheet
from vggs.stereo.planes import dilated, joined, nearest, pooled, resampled, resized

_CELLS = 24
_TOLERANCES = (0.005, 0.003, 0.002)
_REFUTED_SHARE = 0.008
"""Of the depth. Dense calibration finds its own way from a smaller error."""
_EVIDENCE_ALONE = 0.2
_EVIDENCE_IN_ACCORD = 0.75
_REACH = 0.08
"""Of the photo's longer side: how far a refutation spreads through plain regions."""


def checked(priors: Sequence[AlignedPrior], stereo: Level) -> list[AlignedPrior]:
    """The priors, bent towards stereo, with its depth as a fill where it refutes them. It is overwritten."""
    matches = [sheet.planes for sheet in stereo.sheets]
    corrections = []
    for index, (prior, sheet) in enumerate(zip(priors, stereo.sheets, strict=True)):
        guide = prior.guide(sheet.camera, sheet.unit)
        expected = guide.expectation(sheet.planes[0], sheet.evidence, _CELLS, _TOLERANCES)
        corrections.append(expected[0] - guide.planes[0])
        stereo.update(index, expected, guide.reliability)
    amended = []
    for index, (prior, sheet) in enumerate(zip(priors, stereo.sheets, strict=True)):
        refuted = _refuted(sheet, matches[index], stereo.measure(index).accord)
        amended.append(_amended(prior, sheet, corrections[index], matches[index], refuted))
    return amended


def _refuted(sheet: Sheet, matches: Tensor, accord: Tensor) -> Tensor:
    """(H, W) bool. Highlights fool stereo, so priors in accord yield only to dense, sharp texture."""
    expected, reliability = sheet.planes[0], sheet.firmness
    differs = (matches[0] - expected).abs() > _REFUTED_SHARE * expected + 0.3
    # Stereo at this size blurs depth edges more than the prior does.
    evidence = sheet.evidence * ~dilated(reliability < 0.5, 3)
    against, total, shared = pooled(torch.stack([evidence * differs, evidence, accord]), 5)
    needed = _EVIDENCE_ALONE + (_EVIDENCE_IN_ACCORD - _EVIDENCE_ALONE) * shared
    seeds = differs & (against > needed) & (against > 0.6 * total)
    open_to_doubt = differs & ((accord < 0.5) | seeds)
    refuted = dilated(
        flood(seeds, within(joined(matches), open_to_doubt), round(_REACH * max(expected.shape))), 3
    )
    return refuted


def _amended(
    prior: AlignedPrior, sheet: Sheet, correction: Tensor, matches: Tensor, refuted: Tensor
) -> AlignedPrior:
    height, width = prior.inverse_depth.shape
    camera = sheet.camera.resized(width, height)
    bent = prior.inverse_depth + resampled(correction, (height, width)) / sheet.unit
    matched = resized(matches, camera)[0] * (sheet.camera.width / width / sheet.unit)
    replaced = nearest(refuted[None].float(), camera)[0] > 0
    confidence = resampled(prior.confidence, (height, width)) * ~replaced
    return AlignedPrior(torch.where(replaced, matched, bent).clamp_min(1e-6), confidence)
