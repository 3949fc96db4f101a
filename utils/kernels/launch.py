"""Compiling a kernel for the device of its tensors, and running its programs."""

import functools
import inspect
import os
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import torch

from vggs.utils.errors import VggsError
from vggs.utils.kernels import language
from vggs.utils.kernels.translate import gather_source, import_source

_INTERPRETED = os.environ.get("TRITON_INTERPRET") == "1"
_RUNS_PER_THREAD = 32
"""A CPU thread takes this many interleaved runs of programs: even loads, in a fixed order."""


def uses_triton(device: torch.device) -> bool:
    return device.type == "cuda" or _INTERPRETED


@functools.cache
def _thread_pool(threads: int, process: int) -> ThreadPoolExecutor:
    """One pool per process, since threads do not survive a fork."""
    return ThreadPoolExecutor(threads)


def require_triton() -> Any:
    try:
        from vggs.utils.kernels import triton_ops
    except ImportError as error:
        raise VggsError(f"the GPU needs Triton ({error}): pip install triton, or use --device cpu") from error
    return triton_ops


class Kernel:
    """A function of (program index, tensors and numbers), run once for each program."""

    def __init__(self, function: Callable[..., None], warps: int, sums: tuple[str, ...]) -> None:
        self.function, self.warps = language.formula(function), warps
        self.parameters = list(inspect.signature(function).parameters)[1:]
        self._sums = [self.parameters.index(name) for name in sums]
        self._compiled: dict[Any, Any] = {}

    def lanes(self, device: torch.device) -> int:
        """The value of LANES on `device`."""
        return 32 * self.warps if uses_triton(device) else language.LANES

    def over(self, count: int, *arguments: Any, **constants: Any) -> None:
        """Launch enough programs of LANES lanes to cover `count` items."""
        self.launch(-(-count // self.lanes(arguments[0].device)), *arguments, **constants)

    def launch(self, programs: int, *arguments: Any, **constants: Any) -> None:
        """The first argument is a tensor, and chooses the device. Keywords override constants."""
        device = arguments[0].device
        for name, argument in zip(self.parameters, arguments, strict=True):
            if isinstance(argument, torch.Tensor) and not (
                argument.is_contiguous() and argument.device == device
            ):
                raise ValueError(f"{self.function.__name__}: {name} must be contiguous and on {device}")
        if not programs:
            return
        kinds = tuple(getattr(argument, "dtype", type(argument)) for argument in arguments)
        key = (uses_triton(device), kinds, *constants.items())
        if key not in self._compiled:
            build = self.for_triton if uses_triton(device) else self._for_numba
            self._compiled[key] = build(kinds, constants)
        if uses_triton(device):
            with torch.cuda.device_of(arguments[0]):
                self._compiled[key][(programs,)](*arguments, num_warps=self.warps)
        else:
            self._run_on_threads(self._compiled[key], programs, arguments)

    def for_triton(self, kinds: tuple[Any, ...], constants: dict[str, Any]) -> Any:
        """The Triton function. Sizes are not specialised on, so that one compilation serves every scene."""
        constants = {"LANES": 32 * self.warps, "ON_GPU": True, **constants}
        body, source = gather_source(self.function, constants, unroll=True)
        name, parameters = self.function.__name__, ", ".join(self.parameters)
        numbers = [name for name, kind in zip(self.parameters, kinds, strict=True) if kind is int]
        source += (
            f"\n\n@triton.jit(do_not_specialize={numbers})\ndef {name}({parameters}):\n"
            f"    {body}(tl.program_id(0), {parameters})\n"
        )
        return getattr(import_source(name, source, require_triton()), name)

    def _for_numba(self, kinds: tuple[Any, ...], constants: dict[str, Any]) -> Any:
        from vggs.utils.kernels import numba_ops

        body, source = gather_source(self.function, constants, unroll=False)
        arguments = ", ".join(
            f"as_array({name}, {str(kind).removeprefix('torch.')!r})"
            if isinstance(kind, torch.dtype)
            else name
            for name, kind in zip(self.parameters, kinds, strict=True)
        )
        source += (
            f"\n\n@entry_point\ndef run(_first, _end, _length, _stride, {', '.join(self.parameters)}):\n"
            "    for _start in range(_first, _end, _stride):\n"
            "        for _program in range(_start, _start + _length):\n"
            "            if _program < _end:\n"
            f"                {body}(_program, {arguments})\n"
        )
        return import_source(self.function.__name__, source, numba_ops).run

    def _run_on_threads(self, run: Callable[..., None], programs: int, arguments: tuple[Any, ...]) -> None:
        threads = min(torch.get_num_threads(), programs)
        length = max(1, programs // (threads * _RUNS_PER_THREAD))
        # Each thread sums into its own copy, so that results do not depend on timing.
        copies = [list(arguments) for _ in range(threads)]
        for own in copies[1:]:
            for position in self._sums:
                own[position] = torch.zeros_like(own[position])

        def work(thread: int) -> None:
            values = [item.data_ptr() if isinstance(item, torch.Tensor) else item for item in copies[thread]]
            run(thread * length, programs, length, threads * length, *values)

        pool = _thread_pool(torch.get_num_threads(), os.getpid())
        others = [pool.submit(work, thread) for thread in range(1, threads)]
        try:
            work(0)
        finally:
            # Even on Ctrl-C: the other threads hold bare addresses of these tensors.
            for other in others:
                other.result()
        for own in copies[1:]:
            for position in self._sums:
                arguments[position].add_(own[position])


def kernel(warps: int = 4, sums: tuple[str, ...] = ()) -> Callable[[Callable[..., None]], Kernel]:
    """Make a kernel whose programs have `warps` warps on a GPU, and add sums to the arrays `sums`."""
    return lambda function: Kernel(function, warps, sums)
