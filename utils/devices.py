"""Choosing the device, and explaining its failures."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch

from vggs.utils.errors import VggsError


def choose_device(name: str) -> torch.device:
    """`name` is auto, cuda or cpu."""
    if name != "cpu" and torch.cuda.is_available():
        return torch.device("cuda", torch.cuda.current_device())
    if name == "cuda":
        raise VggsError("--device cuda: PyTorch finds no GPU; install its CUDA build, or use --device cpu")
    return torch.device("cpu")


def synchronize(device: torch.device) -> None:
    if device.type == "cuda":
        torch.cuda.synchronize(device)


@contextmanager
def explain_failures() -> Iterator[None]:
    """Turn exhausted memory and a missing C compiler into one-line errors."""
    remedy = "use a larger -r, a smaller --match_megapixels or --max_all_points, or fewer photos"
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        if isinstance(error, torch.OutOfMemoryError) or "CUDA error: out of memory" in str(error):
            raise VggsError(f"the GPU is out of memory; free it, or {remedy}") from error
        if isinstance(error, MemoryError) or "can't allocate memory" in str(error):
            raise VggsError(f"out of memory; {remedy}") from error
        if "Failed to find C compiler" in str(error):
            raise VggsError(
                "Triton needs a C compiler and Python's headers for its launcher: install gcc and "
                "python3-dev (no CUDA toolkit is needed), or use --device cpu"
            ) from error
        raise
