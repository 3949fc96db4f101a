"""The kernel language on a GPU."""

from typing import Any

import triton
import triton.language as tl

_INTERPRETED = tl.constexpr(triton.knobs.runtime.interpret)
"""Whether Triton's interpreter runs the kernels."""
# The interpreter sets itself up anew on each call of a jitted function, and can call plain ones.
device_function: Any = (lambda function: function) if _INTERPRETED else triton.jit


def _mend_interpreter() -> None:
    """It gives a comparison its operands' type, and so broadcasts a scalar one as numbers."""
    from triton.runtime.interpreter import InterpreterBuilder, TensorHandle

    binary_op = InterpreterBuilder.binary_op

    def mended(*arguments: Any) -> Any:
        result = binary_op(*arguments)
        return TensorHandle(result.data, tl.int1) if result.data.dtype == bool else result

    InterpreterBuilder.binary_op = mended


if _INTERPRETED:
    _mend_interpreter()


@device_function
def lanes(count: tl.constexpr) -> tl.tensor:
    return tl.arange(0, count)


@device_function
def zeros(count: tl.constexpr) -> tl.tensor:
    return tl.zeros((count,), tl.float32)


@device_function
def load(array: tl.tensor, index: tl.tensor, mask: tl.tensor = None) -> tl.tensor:
    value = tl.load(array + index) if mask is None else tl.load(array + index, mask, other=0)
    if value.dtype.is_int():
        value = value.to(tl.int32)
    return value


@device_function
def load_quad(array: tl.tensor, index: tl.tensor) -> tl.tuple:
    first = array + index
    if _INTERPRETED:
        a, b, c, d = tl.load(first), tl.load(first + 1), tl.load(first + 2), tl.load(first + 3)
    else:
        # Triton has no way to say that all threads read the same 16 bytes at once.
        a, b, c, d = tl.inline_asm_elementwise(
            "ld.global.nc.v4.b32 {$0, $1, $2, $3}, [$4];",
            "=r,=r,=r,=r,l",
            [first.to(tl.int64)],
            (tl.int32, tl.int32, tl.int32, tl.int32),
            is_pure=True,
            pack=1,
        )
    kind: tl.constexpr = array.dtype.element_ty
    return (
        a.to(kind, bitcast=True),
        b.to(kind, bitcast=True),
        c.to(kind, bitcast=True),
        d.to(kind, bitcast=True),
    )


@device_function
def prefetch(array: tl.tensor, index: tl.tensor) -> None:
    if not _INTERPRETED:
        address = (array + index).to(tl.int64)
        tl.inline_asm_elementwise(
            "prefetch.global.L1 [$1];", "=r,l", [address], tl.int32, is_pure=False, pack=1
        )


@device_function
def store(array: tl.tensor, index: tl.tensor, value: tl.tensor, mask: tl.tensor = None) -> None:
    tl.store(array + index, value, mask)


@device_function
def add_sum(array: tl.tensor, index: tl.tensor, value: tl.tensor) -> None:
    tl.atomic_add(array + index, tl.sum(value), sem="relaxed")


@device_function
def _one_per_thread(value: tl.tensor) -> tl.tensor:
    return tl.sum(tl.reshape(value, (value.shape[0] // 32, 32)), 0)


@device_function
def _from_partner(value: tl.tensor, bit: tl.constexpr) -> tl.tensor:
    """The value of the thread whose number differs in `bit`."""
    return tl.gather(value, tl.arange(0, 32) ^ bit, 0)


@device_function
def _merge(low: tl.tensor, high: tl.tensor, bit: tl.constexpr) -> tl.tensor:
    """Half the threads go on with `low` and half with `high`, each adding its partner's share."""
    is_high = (tl.arange(0, 32) & bit) != 0
    return tl.where(is_high, high, low) + _from_partner(tl.where(is_high, low, high), bit)


@device_function
def _merge_four(a: tl.tensor, b: tl.tensor, c: tl.tensor, d: tl.tensor) -> tl.tensor:
    low = _merge(_one_per_thread(a), _one_per_thread(b), 1)
    high = _merge(_one_per_thread(c), _one_per_thread(d), 1)
    return _merge(low, high, 2)


@device_function
def add_sixteen_sums(array: tl.tensor, index: tl.tensor, values: tl.tuple) -> None:
    # A butterfly: 16 shuffles, where 16 separate sums take 80.
    first = _merge_four(values[0], values[1], values[2], values[3])
    second = _merge_four(values[4], values[5], values[6], values[7])
    third = _merge_four(values[8], values[9], values[10], values[11])
    fourth = _merge_four(values[12], values[13], values[14], values[15])
    halves = _merge(_merge(first, second, 4), _merge(third, fourth, 4), 8)
    sums = halves + _from_partner(halves, 16)
    thread = tl.arange(0, 32)
    tl.atomic_add(array + index + thread, sums, (thread < 16) & (sums != 0), sem="relaxed")


@device_function
def sum_lanes(value: tl.tensor) -> tl.tensor:
    return tl.sum(value)


@device_function
def any_lane(mask: tl.tensor) -> tl.tensor:
    return tl.max(mask.to(tl.int32)) > 0


@device_function
def where(mask: tl.tensor, chosen: tl.tensor, otherwise: tl.tensor) -> tl.tensor:
    return tl.where(mask, chosen, otherwise)


@device_function
def minimum(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    return tl.minimum(a, b)


@device_function
def maximum(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    return tl.maximum(a, b)


@device_function
def absolute(value: tl.tensor) -> tl.tensor:
    return tl.abs(value)


@device_function
def floor(value: tl.tensor) -> tl.tensor:
    return tl.floor(value)


@device_function
def sqrt(value: tl.tensor) -> tl.tensor:
    return tl.sqrt(value)


@device_function
def exp2(value: tl.tensor) -> tl.tensor:
    return tl.exp2(value)


@device_function
def log2(value: tl.tensor) -> tl.tensor:
    return tl.log2(value)


@device_function
def to_int(value: tl.tensor) -> tl.tensor:
    return tl.cast(value, tl.int32)


@device_function
def to_float(value: tl.tensor) -> tl.tensor:
    return tl.cast(value, tl.float32)
