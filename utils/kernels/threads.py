"""Spreading a compiled kernel's programs over the CPU's threads.

Numba's OpenMP threads are PyTorch's own. A separate pool would fight those for the cores, since
they spin for a while after each operation.
"""

import threading
from typing import Any

import numba
import numpy as np
import torch
from llvmlite import ir
from numba.extending import intrinsic

_RUNS_PER_THREAD = 32
"""A thread takes this many interleaved runs of programs: even loads, in a fixed order."""


@intrinsic
def _call(typing: Any, function: Any, argument: Any) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        kind = ir.FunctionType(ir.VoidType(), [values[1].type])
        builder.call(builder.inttoptr(values[0], kind.as_pointer()), values[1:])

    return numba.void(numba.intp, numba.intp), emit


def _call_in_parallel(function: int, first_row: int, row_bytes: int, rows: int) -> None:
    for row in numba.prange(rows):
        _call(function, first_row + np.int64(row) * row_bytes)


_torch_threads = torch.get_num_threads()
_parallel = numba.njit("void(intp, intp, intp, intp)", parallel=True, nogil=True, cache=True)(
    _call_in_parallel
)
_most_threads = numba.get_num_threads()
torch.set_num_threads(_torch_threads)  # Starting Numba's threads resets it.
_one_at_a_time = threading.Lock()
"""Without OpenMP, as on macOS, Numba aborts the process if two threads enter its pool at once."""


def _word(argument: Any) -> int:
    if isinstance(argument, torch.Tensor):
        return argument.data_ptr()
    return int(np.float64(argument).view(np.int64)) if isinstance(argument, float) else argument


def run_on_threads(function: int, programs: int, arguments: tuple[Any, ...], sums: list[int]) -> None:
    """Each thread gets a row: its first program, the end, a run's length, the stride, then the arguments."""
    threads = min(torch.get_num_threads(), _most_threads)
    rows = min(threads, programs)
    length = max(1, programs // (rows * _RUNS_PER_THREAD))
    words = np.empty((rows, 4 + len(arguments)), np.int64)
    words[:] = 0, programs, length, rows * length, *map(_word, arguments)
    words[:, 0] = np.arange(rows) * length
    # Each thread sums into its own copy, so that results do not depend on timing.
    copies = {
        place: arguments[place].new_zeros(rows - 1, *arguments[place].shape) for place in sums if rows > 1
    }
    for place, own in copies.items():
        words[1:, 4 + place] = own.data_ptr() + np.arange(rows - 1) * own[0].nbytes
    with _one_at_a_time:
        numba.set_num_threads(threads)
        _parallel(function, words.ctypes.data, words.strides[0], rows)
    for place, own in copies.items():
        arguments[place].add_(own[0] if len(own) == 1 else own.sum(0))
