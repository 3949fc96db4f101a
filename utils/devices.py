"""Choosing the device, and explaining its failures."""

import ctypes
import functools
import platform
from collections.abc import Iterator
from contextlib import contextmanager

import psutil
import torch

from vggs.utils.errors import VggsError
from vggs.utils.log import log

_REMEDIES = {
    "ModuleNotFoundError": "Triton is not installed (pip install triton; it exists for Linux only)",
    "Failed to find C compiler": "Triton needs a C compiler (install gcc; no CUDA toolkit is needed)",
    "CalledProcessError": "Triton cannot build its launcher (install gcc and python3-dev, for Python.h)",
    "no kernel image": "this PyTorch was not built for this card (install a build that supports it)",
    "out of memory": "its memory is full",
}
"""What to tell the user, by words in the type or the text of the error that a first kernel raises."""


def release_freed_memory() -> None:
    """glibc keeps what one stage has freed, in pieces too small for the next, so their peaks would add up."""
    if platform.libc_ver()[0] == "glibc":
        ctypes.CDLL(None).malloc_trim(0)


def choose_device(name: str) -> torch.device:
    """`name` is auto, cuda or cpu. auto takes the GPU only if it runs our kernels."""
    if name == "cpu":
        return torch.device("cpu")
    if not torch.cuda.is_available():
        if name == "cuda":
            raise VggsError(
                "--device cuda: PyTorch finds no GPU; install its CUDA build, or use --device cpu"
            )
        return torch.device("cpu")
    if not (obstacle := _gpu_obstacle()):
        return torch.device("cuda", torch.cuda.current_device())
    if name == "cuda":
        raise VggsError(f"--device cuda: the GPU cannot be used: {obstacle}; --device cpu needs none")
    log.warning(f"running on the CPU, since the GPU cannot be used: {obstacle}")
    return torch.device("cpu")


@functools.cache
def _gpu_obstacle() -> str | None:
    """Why the GPU cannot run our kernels; None if it can."""
    if torch.version.hip:
        return "the kernels are written for NVIDIA's cards, and this PyTorch is built for ROCm"
    from vggs.utils.kernels.probe import try_kernel

    try:
        try_kernel(torch.device("cuda", torch.cuda.current_device()))
    # The errors of the driver, Triton and the C compiler share no base class.
    except Exception as error:
        text = f"{type(error).__name__}: {error}"
        known = (remedy for words, remedy in _REMEDIES.items() if words in text)
        return next(known, text.partition("\n")[0])
    return None


def total_memory(device: torch.device) -> int:
    """The bytes of the machine's memory, or of the GPU's if that is less."""
    total = psutil.virtual_memory().total
    if device.type == "cuda":
        return min(total, torch.cuda.get_device_properties(device).total_memory)
    return total


def synchronize(device: torch.device) -> None:
    if device.type == "cuda":
        torch.cuda.synchronize(device)


@contextmanager
def explain_failures() -> Iterator[None]:
    """Turn exhausted memory into a one-line error."""
    remedy = "use a larger -r, a smaller --match_megapixels or --max_all_points, or fewer photos"
    try:
        yield
    except (MemoryError, RuntimeError) as error:
        if isinstance(error, torch.OutOfMemoryError) or "CUDA error: out of memory" in str(error):
            raise VggsError(f"the GPU is out of memory; free it, or {remedy}") from error
        if isinstance(error, MemoryError) or "can't allocate memory" in str(error):
            raise VggsError(f"out of memory; {remedy}") from error
        raise
