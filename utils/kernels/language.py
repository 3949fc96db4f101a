"""What a kernel may use.

A value is a scalar or a vector of lanes, of float32, int32 or bool; scalars broadcast. There are
the operators `+ - * / // % & | ~ << >>` and comparisons (`//` and `%` need operands of 0 or more),
tuples, `if`, `while` and `for ... in range(...)` on scalars, the functions below, and other
functions marked `@formula`. A variable keeps one type through a loop or an `if`, and a formula has one
`return`, at its end. Numbers and tuples at a module's top are compile-time constants; a launch
may override them by name, and an `if` on them is resolved before compiling.

The functions here only declare names: `triton_ops` and `numba_ops` implement them.
"""

import linecache
from collections.abc import Callable
from typing import Any, TypeVar

Value = Any
"""A scalar, or a vector of lanes."""
Array = Any
"""A contiguous tensor, indexed flat. Its integers load as int32."""
_Function = TypeVar("_Function", bound=Callable[..., Any])

LANES = 16
"""The natural number of lanes: this on a CPU, and one per thread on a GPU."""
ON_GPU = False
"""Whether the kernel is being compiled for a GPU."""


def formula(function: _Function) -> _Function:
    """Mark a function as callable from kernels."""
    # Read now, since the file may be edited before the kernel's first launch.
    linecache.checkcache(function.__code__.co_filename)
    function.__dict__["file_lines"] = linecache.getlines(function.__code__.co_filename, function.__globals__)
    return function


def unrolled(count: int) -> Any:
    """range(count), for a short loop of constant length. Its index may pick from a tuple."""


def lanes(count: int) -> Value:
    """0, 1, ..., count - 1, for a constant power of two. Adding scalars keeps its loads contiguous."""


def zeros(count: int) -> Value:
    """A float32 vector."""


def load(array: Array, index: Value, mask: Value = None) -> Value:
    """array[index], and 0 where `mask` is false."""


def load_quad(array: Array, index: Value) -> Value:
    """Four 32-bit scalars from a scalar index that 4 divides. The kernel must not write `array`."""


def prefetch(array: Array, index: Value) -> None:
    """Start to bring these places into the cache. Only under `if ON_GPU`."""


def store(array: Array, index: Value, value: Value, mask: Value = None) -> None:
    """array[index] = value, where `mask` is true."""


def add_sum(array: Array, index: Value, value: Value) -> None:
    """array[index] += the sum of a vector's lanes. The kernel must name `array` in its `sums`."""


def add_sixteen_sums(array: Array, index: Value, values: tuple[Value, ...]) -> None:
    """`add_sum` of 16 vectors to array[index : index + 16], far cheaper than one by one.

    It needs a kernel of one warp, and a multiple of 32 lanes.
    """


def sum_lanes(value: Value) -> Value: ...
def any_lane(mask: Value) -> Value: ...
def where(mask: Value, chosen: Value, otherwise: Value) -> Value: ...
def minimum(a: Value, b: Value) -> Value: ...
def maximum(a: Value, b: Value) -> Value: ...
def absolute(value: Value) -> Value: ...
def floor(value: Value) -> Value: ...
def sqrt(value: Value) -> Value: ...
def exp2(value: Value) -> Value: ...
def log2(value: Value) -> Value: ...
def to_int(value: Value) -> Value: ...
def to_float(value: Value) -> Value: ...


@formula
def exp(value: Value) -> Value:
    return exp2(value * 1.4426950408889634)


@formula
def clamp(value: Value, low: Value, high: Value) -> Value:
    return minimum(maximum(value, low), high)


@formula
def sign(value: Value) -> Value:
    return to_float(value > 0.0) - to_float(value < 0.0)
