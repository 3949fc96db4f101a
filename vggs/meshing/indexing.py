"""Gathers and chunks that are quick on both devices."""

from collections.abc import Iterator

import torch
from torch import Tensor

_CHUNK_ELEMENTS = {"cpu": 1 << 18, "cuda": 1 << 21}
"""By the type of device."""


def pick(values: Tensor, index: Tensor) -> Tensor:
    """`values.take(index)`, three times as fast on a CPU."""
    return values.flatten().index_select(0, index.flatten()).view(index.shape)


def pick_columns(rows: Tensor, index: Tensor) -> Tensor:
    """`rows[:, index]` for a few long rows, likewise."""
    return torch.stack([pick(row, index) for row in rows])


def true_at(flags: Tensor) -> Tensor:
    """The flat indices where `flags` is true."""
    return flags.flatten().nonzero()[:, 0]


def chunks(count: int, elements_each: int, device: torch.device) -> Iterator[slice]:
    """Slices of `count` items that stay in a CPU's cache, or keep a GPU busy in little memory."""
    step = max(1, _CHUNK_ELEMENTS[device.type] // elements_each)
    return (slice(start, start + step) for start in range(0, count, step))
