"""The kernel language on a GPU."""

import triton
import triton.language as tl

device_function = triton.jit
_INTERPRETED = tl.constexpr(triton.knobs.runtime.interpret)


@triton.jit
def lanes(count: tl.constexpr) -> tl.tensor:
    return tl.arange(0, count)


@triton.jit
def zeros(count: tl.constexpr) -> tl.tensor:
    return tl.zeros((count,), tl.float32)


@triton.jit
def _as_mask(mask: tl.tensor) -> tl.tensor:
    # The interpreter broadcasts a comparison of scalars as integers.
    if _INTERPRETED:
        mask = tl.cast(mask, tl.int32) != 0
    return mask


@triton.jit
def load(array: tl.tensor, index: tl.tensor, mask: tl.tensor = None) -> tl.tensor:
    value = tl.load(array + index) if mask is None else tl.load(array + index, _as_mask(mask), other=0)
    if value.dtype.is_int():
        value = value.to(tl.int32)
    return value


@triton.jit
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


@triton.jit
def prefetch(array: tl.tensor, index: tl.tensor) -> None:
    if not _INTERPRETED:
        address = (array + index).to(tl.int64)
        tl.inline_asm_elementwise(
            "prefetch.global.L1 [$1];", "=r,l", [address], tl.int32, is_pure=False, pack=1
        )


@triton.jit
def store(array: tl.tensor, index: tl.tensor, value: tl.tensor, mask: tl.tensor = None) -> None:
    if mask is None:
        tl.store(array + index, value)
    else:
        tl.store(array + index, value, _as_mask(mask))


@triton.jit
def add_sum(array: tl.tensor, index: tl.tensor, value: tl.tensor) -> None:
    tl.atomic_add(array + index, tl.sum(value), sem="relaxed")


@triton.jit
def _one_per_thread(value: tl.tensor) -> tl.tensor:
    return tl.sum(tl.reshape(value, (value.shape[0] // 32, 32)), 0)


@triton.jit
def _from_partner(value: tl.tensor, bit: tl.constexpr) -> tl.tensor:
    """The value of the thread whose number differs in `bit`."""
    return tl.gather(value, tl.arange(0, 32) ^ bit, 0)


@triton.jit
def _merge(low: tl.tensor, high: tl.tensor, bit: tl.constexpr) -> tl.tensor:
    """Half the threads go on with `low` and half with `high`, each adding its partner's share."""
    is_high = (tl.arange(0, 32) & bit) != 0
    return tl.where(is_high, high, low) + _from_partner(tl.where(is_high, low, high), bit)


@triton.jit
def _merge_four(a: tl.tensor, b: tl.tensor, c: tl.tensor, d: tl.tensor) -> tl.tensor:
    low = _merge(_one_per_thread(a), _one_per_thread(b), 1)
    high = _merge(_one_per_thread(c), _one_per_thread(d), 1)
    return _merge(low, high, 2)


@triton.jit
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


@triton.jit
def sum_lanes(value: tl.tensor) -> tl.tensor:
    return tl.sum(value)


@triton.jit
def any_lane(mask: tl.tensor) -> tl.tensor:
    return tl.max(mask.to(tl.int32)) > 0


@triton.jit
def where(mask: tl.tensor, chosen: tl.tensor, otherwise: tl.tensor) -> tl.tensor:
    return tl.where(mask, chosen, otherwise)


@triton.jit
def minimum(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    return tl.minimum(a, b)


@triton.jit
def maximum(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    return tl.maximum(a, b)


@triton.jit
def absolute(value: tl.tensor) -> tl.tensor:
    return tl.abs(value)


@triton.jit
def floor(value: tl.tensor) -> tl.tensor:
    return tl.floor(value)


@triton.jit
def sqrt(value: tl.tensor) -> tl.tensor:
    return tl.sqrt(value)


@triton.jit
def exp2(value: tl.tensor) -> tl.tensor:
    return tl.exp2(value)


@triton.jit
def log2(value: tl.tensor) -> tl.tensor:
    return tl.log2(value)


@triton.jit
def to_int(value: tl.tensor) -> tl.tensor:
    return tl.cast(value, tl.int32)


@triton.jit
def to_float(value: tl.tensor) -> tl.tensor:
    return tl.cast(value, tl.float32)
