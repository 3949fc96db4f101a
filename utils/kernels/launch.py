"""Compiling a kernel for the device of its tensors, and running its programs."""

import inspect
import os
from collections.abc import Callable
from typing import Any

import torch

from vggs.utils.kernels import language
from vggs.utils.kernels.translate import gather_source, import_source

_INTERPRETED = os.environ.get("TRITON_INTERPRET") == "1"
"""Whether Triton's interpreter runs the GPU's code on the CPU, as in the tests."""


def uses_triton(device: torch.device) -> bool:
    return device.type == "cuda" or _INTERPRETED


class Kernel:
    """A function of (program index, tensors and numbers), run once for each program."""

    def __init__(self, function: Callable[..., None], warps: int, sums: tuple[str, ...]) -> None:
        self.function, self.warps = language.formula(function), warps
        # Triton 3.9 warns unless it is told whether to fuse multiplies and adds.
        self.triton_options = {"num_warps": warps, "enable_fp_fusion": True}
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
                self._compiled[key][(programs,)](*arguments, **self.triton_options)
        else:
            from vggs.utils.kernels.threads import run_on_threads

            run_on_threads(self._compiled[key].address, programs, arguments, self._sums)

    def for_triton(self, kinds: tuple[Any, ...], constants: dict[str, Any]) -> Any:
        """The Triton function. Sizes are not specialised on, so that one compilation serves every scene."""
        from vggs.utils.kernels import triton_ops

        constants = {"LANES": 32 * self.warps, "ON_GPU": True, **constants}
        body, source = gather_source(self.function, constants, unroll=True)
        name, parameters = self.function.__name__, ", ".join(self.parameters)
        numbers = [name for name, kind in zip(self.parameters, kinds, strict=True) if kind is int]
        source += (
            f"\n\n@triton.jit(do_not_specialize={numbers})\ndef {name}({parameters}):\n"
            f"    {body}(tl.program_id(0), {parameters})\n"
        )
        return getattr(import_source(name, source, triton_ops), name)

    def _for_numba(self, kinds: tuple[Any, ...], constants: dict[str, Any]) -> Any:
        """A C function of one thread's row of words, laid out as `run_on_threads` says."""
        from vggs.utils.kernels import numba_ops

        body, source = gather_source(self.function, constants, unroll=False)
        source += (
            "\n\n@entry_point\ndef run(_words):\n    _first, _end, _length, _stride = load_quad(_words, 0)\n"
        )
        for place, (name, kind) in enumerate(zip(self.parameters, kinds, strict=True), 4):
            if isinstance(kind, torch.dtype):
                source += f"    {name} = as_array(_words[{place}], {str(kind).removeprefix('torch.')!r})\n"
            else:
                source += f"    {name} = {'as_float' if issubclass(kind, float) else ''}(_words[{place}])\n"
        source += (
            "    for _start in range(_first, _end, _stride):\n"
            "        for _program in range(_start, minimum(_start + _length, _end)):\n"
            f"            {body}(_program, {', '.join(self.parameters)})\n"
        )
        return import_source(self.function.__name__, source, numba_ops).run


def kernel(warps: int = 4, sums: tuple[str, ...] = ()) -> Callable[[Callable[..., None]], Kernel]:
    """Make a kernel whose programs have `warps` warps on a GPU, and add sums to the arrays `sums`."""
    return lambda function: Kernel(function, warps, sums)
