"""The kernel language on a CPU."""

from collections.abc import Callable
from typing import Any

import numba
from llvmlite import ir
from numba import types
from numba.extending import intrinsic

from vggs.utils.kernels.numba_lanes import (
    BOOL,
    FAST,
    FLOAT,
    INT,
    Lanes,
    as_vector,
    call,
    constant,
    convert,
    count_of,
    element_of,
    from_vector,
    kind_of,
    shuffle,
    suffix,
)

_OPTIONS: dict[str, Any] = {"error_model": "numpy", "no_cpython_wrapper": True, "_nrt": False}
"""For numba.njit: no exceptions, no entry from Python and no reference counts."""
device_function = numba.njit(forceinline=True, no_cfunc_wrapper=True, **_OPTIONS)
entry_point = numba.cfunc(types.void(types.CPointer(types.int64)), cache=True, **_OPTIONS)

_EXP2_SERIES = (1.32186725e-03, 9.67169794e-03, 5.55089295e-02, 2.40222380e-01, 6.93146856e-01, 1.0)
"""2^x on [-1/2, 1/2] to float32's precision, highest power first."""


def _emitting(signature: Any, emit: Callable[..., Any]) -> tuple[Any, Any]:
    return signature, lambda context, builder, _, values: emit(builder, *values)


@intrinsic(prefer_literal=True)
def as_array(typing: Any, address: Any, dtype: Any) -> Any:
    kind = types.CPointer(getattr(types, dtype.literal_value.replace("bool", "uint8")))

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        # Else each vector that spills to the stack straddles two cache lines.
        builder.function.attributes.alignstack = 64
        return builder.inttoptr(values[0], context.get_value_type(kind))

    return kind(types.intp, dtype), emit


@intrinsic
def as_float(typing: Any, bits: Any) -> Any:
    return _emitting(types.float64(bits), lambda builder, word: builder.bitcast(word, ir.DoubleType()))


@intrinsic(prefer_literal=True)
def lanes(typing: Any, count: Any) -> Any:
    ramp = Lanes(INT, count.literal_value, is_ramp=True)
    return _emitting(ramp(count), lambda builder, _: constant(INT, range(ramp.count)))


@intrinsic(prefer_literal=True)
def zeros(typing: Any, count: Any) -> Any:
    kind = Lanes(FLOAT, count.literal_value)
    return _emitting(kind(count), lambda builder, _: constant(FLOAT, [0] * kind.count))


def _access(context: Any, builder: Any, signature: Any, values: Any) -> tuple[bool, Any, Any, Any]:
    """Whether (array, index, ..., mask) is one run; its address or addresses; its type; its mask."""
    array, index, mask = signature.args[0], signature.args[1], signature.args[-1]
    count, stored = count_of(index), context.get_data_type(array.dtype)
    is_masked = isinstance(mask, Lanes | types.Boolean)
    enabled = as_vector(builder, values[-1] if is_masked else BOOL(1), BOOL, count)
    offsets = as_vector(builder, values[1], INT, count)
    is_run = count == 1 or index.is_ramp
    if is_run:
        address = builder.gep(values[0], [builder.extract_element(offsets, INT(0))])
    else:
        address = builder.gep(values[0], [offsets], source_etype=stored)
        address.type = ir.VectorType(values[0].type, count)
    return is_run, address, ir.VectorType(stored, count), enabled


@intrinsic
def load(typing: Any, array: Any, index: Any, mask: Any = None) -> Any:
    element = element_of(array.dtype)

    def emit(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        is_run, address, vector, enabled = _access(context, builder, signature, values)
        name = f"load.{suffix(vector)}.p0" if is_run else f"gather.{suffix(vector)}.v{vector.count}p0"
        loaded = call(builder, f"llvm.masked.{name}", vector, address, INT(1), enabled, vector(None))
        return from_vector(builder, convert(builder, loaded, element, getattr(array.dtype, "signed", True)))

    return kind_of(element, count_of(index))(array, index, mask or types.none), emit


@intrinsic
def store(typing: Any, array: Any, index: Any, value: Any, mask: Any = None) -> Any:
    def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
        is_run, address, vector, enabled = _access(context, builder, signature, values)
        name = f"store.{suffix(vector)}.p0" if is_run else f"scatter.{suffix(vector)}.v{vector.count}p0"
        stored = as_vector(builder, values[2], vector.element, vector.count)
        call(builder, f"llvm.masked.{name}", ir.VoidType(), stored, address, INT(1), enabled)

    return types.none(array, index, value, mask or types.none), emit


@device_function
def load_quad(array: Any, index: Any) -> Any:
    return array[index], array[index + 1], array[index + 2], array[index + 3]


def _pairwise_sums(builder: Any, first: Any, second: Any, picks: list[int], gap: int) -> Any:
    other = [pick + gap for pick in picks]
    return builder.fadd(
        shuffle(builder, first, second, picks), shuffle(builder, first, second, other), flags=FAST
    )


def _folded(builder: Any, vector: Any, count: int) -> Any:
    """`vector` summed down to `count` lanes."""
    while vector.type.count > count:
        half = vector.type.count // 2
        vector = _pairwise_sums(builder, vector, vector, list(range(half)), half)
    return vector


@intrinsic
def sum_lanes(typing: Any, value: Any) -> Any:
    def emit(builder: Any, vector: Any) -> Any:
        if value.element == FLOAT:
            return from_vector(builder, _folded(builder, vector, 1))
        vector = convert(builder, vector, INT)
        return call(builder, f"llvm.vector.reduce.add.{suffix(vector.type)}", INT, vector)

    return _emitting(kind_of(element_of(value, types.int32), 1)(value), emit)


@device_function
def add_sum(array: Any, index: Any, value: Any) -> None:
    array[index] += sum_lanes(value)


@intrinsic
def _sixteen_sums(typing: Any, values: Any) -> Any:
    def emit(builder: Any, packed: Any) -> Any:
        vectors = [_folded(builder, builder.extract_value(packed, index), 16) for index in range(16)]
        while len(vectors) > 1:
            pairs = zip(vectors[::2], vectors[1::2], strict=True)
            vectors = [_pairwise_sums(builder, a, b, list(range(0, 32, 2)), 1) for a, b in pairs]
        return vectors[0]

    return _emitting(Lanes(FLOAT, 16)(values), emit)


@device_function
def add_sixteen_sums(array: Any, index: Any, values: Any) -> None:
    row = index + lanes(16)
    store(array, row, load(array, row) + _sixteen_sums(values))


@intrinsic
def any_lane(typing: Any, mask: Any) -> Any:
    def emit(builder: Any, vector: Any) -> Any:
        return call(builder, f"llvm.vector.reduce.or.{suffix(vector.type)}", BOOL, vector)

    return _emitting(types.boolean(mask), emit)


def _elementwise(emit: Callable[..., Any], kinds: tuple[Any, ...], *elements: ir.Type) -> Any:
    """`emit` on the arguments as vectors of `elements`; the result has the last of those."""
    count = count_of(*kinds)

    def on_vectors(builder: Any, *values: Any) -> Any:
        vectors = (as_vector(builder, *pair, count) for pair in zip(values, elements, strict=True))
        return from_vector(builder, emit(builder, *vectors))

    return _emitting(kind_of(elements[-1], count)(*kinds), on_vectors)


def _llvm(name: str) -> Callable[..., Any]:
    return lambda builder, value: call(builder, f"llvm.{name}.{suffix(value.type)}", value.type, value)


def _picking(symbol: str) -> Callable[..., Any]:
    """The first operand if it compares so with the second, else the second (also if either is NaN)."""

    def emit(builder: Any, a: Any, b: Any) -> Any:
        compare = builder.fcmp_ordered if a.type.element == FLOAT else builder.icmp_signed
        return builder.select(compare(symbol, a, b), a, b)

    return emit


@intrinsic
def where(typing: Any, mask: Any, chosen: Any, otherwise: Any) -> Any:
    element = element_of(chosen, otherwise)
    return _elementwise(ir.IRBuilder.select, (mask, chosen, otherwise), BOOL, element, element)


@intrinsic
def minimum(typing: Any, a: Any, b: Any) -> Any:
    return _elementwise(_picking("<"), (a, b), element_of(a, b), element_of(a, b))


@intrinsic
def maximum(typing: Any, a: Any, b: Any) -> Any:
    return _elementwise(_picking(">"), (a, b), element_of(a, b), element_of(a, b))


@intrinsic
def absolute(typing: Any, value: Any) -> Any:
    if element_of(value) == FLOAT:
        return _elementwise(_llvm("fabs"), (value,), FLOAT)
    return _elementwise(
        lambda builder, a: _picking(">")(builder, a, builder.sub(a.type(None), a)), (value,), INT
    )


@intrinsic
def floor(typing: Any, value: Any) -> Any:
    return _elementwise(_llvm("floor"), (value,), FLOAT)


@intrinsic
def sqrt(typing: Any, value: Any) -> Any:
    return _elementwise(_llvm("sqrt"), (value,), FLOAT)


@intrinsic
def log2(typing: Any, value: Any) -> Any:
    return _elementwise(_llvm("log2"), (value,), FLOAT)


@intrinsic
def exp2(typing: Any, value: Any) -> Any:
    # LLVM's own exp2 calls the C library once per lane.
    def emit(builder: Any, power: Any) -> Any:
        def filled(number: float, element: ir.Type = FLOAT) -> Any:
            return constant(element, [number] * power.type.count)

        # The floor keeps products of the result clear of denormal numbers, which are slow.
        power = _picking("<")(builder, filled(128), _picking(">")(builder, filled(-100), power))
        whole = _llvm("rint")(builder, power)
        fraction = builder.fsub(power, whole)
        series = filled(_EXP2_SERIES[0])
        for coefficient in _EXP2_SERIES[1:]:
            series = builder.fadd(builder.fmul(series, fraction, flags=FAST), filled(coefficient), flags=FAST)
        bits = builder.shl(builder.add(convert(builder, whole, INT), filled(127, INT)), filled(23, INT))
        return builder.fmul(series, builder.bitcast(bits, power.type))

    return _elementwise(emit, (value,), FLOAT)


@intrinsic
def to_int(typing: Any, value: Any) -> Any:
    return _elementwise(lambda builder, a: a, (value,), INT)


@intrinsic
def to_float(typing: Any, value: Any) -> Any:
    return _elementwise(lambda builder, a: a, (value,), FLOAT)
