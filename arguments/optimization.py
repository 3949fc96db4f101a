"""Losses, anchors, learning rates and densification. Lengths are in the normalised frame."""

from dataclasses import dataclass


@dataclass(frozen=True)
class OptimizationParams:
    iterations: int = 3000
    """Training steps; each renders one view."""
