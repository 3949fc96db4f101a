"""Filters over squares of pixels. On a CPU they are many times as fast as torch's pooling."""

import torch
from torch import Tensor


def dilated(values: Tensor, radius: int) -> Tensor:
    """(..., H, W) the largest value within a square; of any type, bool too."""
    for dim in (-1, -2):
        reach, size = 0, values.shape[dim]
        while reach < min(radius, size - 1):
            shift = min(reach + 1, radius - reach, size - 1)
            source, values = values, values.clone()
            for first, second in ((0, shift), (shift, 0)):
                part = values.narrow(dim, first, size - shift)
                torch.maximum(part, source.narrow(dim, second, size - shift), out=part)
            reach += shift
    return values
