"""Fitting a prior's scale and shift to the anchors."""

from typing import NamedTuple

from torch import Tensor

_MIN_ANCHORS = 3
"""Two fix w and q, and a third tells how well."""
_MIN_SPREAD = 1e-4
"""The prior's standard deviation over the anchors, as a share of its mean."""
_MAX_SCALE_ERROR = 0.5
"""The standard error of w, as a share of w."""


class Alignment(NamedTuple):
    """The aligned prior is D_a = w * D_p + q."""

    w: float
    q: float


def fit_scale_shift(prior: Tensor, rendered: Tensor) -> Alignment | None:
    """Least-squares (w, q) with w * prior + q ~ rendered; None if the anchors cannot fix them.

    Args:
        prior: (K,) prior depth at the anchors.
        rendered: (K,) rendered depth at the same pixels.
    """
    if len(prior) < _MIN_ANCHORS:
        return None
    prior, rendered = prior.double(), rendered.double()
    if not prior.std() > _MIN_SPREAD * prior.mean().abs():
        return None
    x, y = prior - prior.mean(), rendered - rendered.mean()
    w = (x * y).sum() / (x * x).sum()
    # Anchors at nearly one depth give a scale that is mostly noise.
    standard_error = (((w * x - y) ** 2).sum() / (len(x) - 2) / (x * x).sum()).sqrt()
    if not standard_error < _MAX_SCALE_ERROR * w:
        return None
    return Alignment(float(w), float(rendered.mean() - w * prior.mean()))
