"""A Numba type for LLVM's vectors, with its operators, so that CPU kernels are SIMD by construction."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, lower_cast, models, register_model, type_callable

FLOAT, INT, BOOL = ir.FloatType(), ir.IntType(32), ir.IntType(1)
"""LLVM's types of a lane."""
SCALARS = {FLOAT: types.float32, INT: types.int32, BOOL: types.boolean}
"""Numba's type for each."""
FAST = ("contract", "nsz", "arcp")
"""LLVM's flags. Not full fast-math: kernels rely on comparisons with NaN and infinity being false."""


class Lanes(types.Type):
    """`is_ramp` says that each lane is one more than the last, so that it indexes memory in one run."""

    def __init__(self, element: ir.Type, count: int, is_ramp: bool = False) -> None:
        self.element, self.count, self.is_ramp = element, count, is_ramp
        super().__init__(f"{'Ramp' if is_ramp else 'Lanes'}({element} x {count})")

    def unify(self, context: Any, other: Any) -> "Lanes | None":
        alike = isinstance(other, Lanes) and (other.element, other.count) == (self.element, self.count)
        return Lanes(self.element, self.count) if alike else None


@register_model(Lanes)
class _LanesModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: Lanes) -> None:
        super().__init__(manager, kind, ir.VectorType(kind.element, kind.count))


lower_cast(Lanes, Lanes)(lambda context, builder, source, target, value: value)


def element_of(*kinds: Any) -> ir.Type:
    """The element type that values of these kinds are promoted to."""
    if any(isinstance(kind, types.Float) or getattr(kind, "element", None) == FLOAT for kind in kinds):
        return FLOAT
    if any(isinstance(kind, types.Integer) or getattr(kind, "element", None) == INT for kind in kinds):
        return INT
    return BOOL


def count_of(*kinds: Any) -> int:
    """Scalars are handled as vectors of one lane, which LLVM turns back into scalars."""
    return max(kind.count if isinstance(kind, Lanes) else 1 for kind in kinds)


def kind_of(element: ir.Type, count: int) -> Any:
    return SCALARS[element] if count == 1 else Lanes(element, count)


def constant(element: ir.Type, values: Sequence[Any]) -> ir.Constant:
    return ir.Constant(ir.VectorType(element, len(values)), list(values))


def shuffle(builder: ir.IRBuilder, first: Any, second: Any, picks: Sequence[int]) -> Any:
    return builder.shuffle_vector(first, second, constant(INT, picks))


def convert(builder: ir.IRBuilder, vector: Any, element: ir.Type, signed: bool = True) -> Any:
    source, target = vector.type.element, ir.VectorType(element, vector.type.count)
    signed = signed and source != BOOL
    if source == element:
        return vector
    if not isinstance(source, ir.IntType):
        return (builder.fptrunc if element == FLOAT else builder.fptosi)(vector, target)
    if not isinstance(element, ir.IntType):
        return (builder.sitofp if signed else builder.uitofp)(vector, target)
    if element.width < source.width:
        return builder.trunc(vector, target)
    return (builder.sext if signed else builder.zext)(vector, target)


def as_vector(builder: ir.IRBuilder, value: Any, element: ir.Type, count: int) -> Any:
    if isinstance(value.type, ir.VectorType):
        return convert(builder, value, element)
    single = builder.insert_element(ir.Constant(ir.VectorType(value.type, 1), ir.Undefined), value, INT(0))
    single = convert(builder, single, element)
    return shuffle(builder, single, single, [0] * count)


def from_vector(builder: ir.IRBuilder, vector: Any) -> Any:
    return builder.extract_element(vector, INT(0)) if vector.type.count == 1 else vector


def suffix(vector_type: ir.VectorType) -> str:
    return f"v{vector_type.count}{vector_type.element.intrinsic_name}"


def call(builder: ir.IRBuilder, name: str, result: ir.Type, *arguments: Any, **options: Any) -> Any:
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), arguments, **options)


def _quotient(builder: ir.IRBuilder, a: Any, b: Any) -> Any:
    # CPUs have no SIMD integer division, and doubles hold these exactly.
    doubles = (convert(builder, value, ir.DoubleType()) for value in (a, b))
    return convert(builder, builder.fdiv(*doubles), INT)


def _arithmetic(name: str) -> Callable[..., Any]:
    def emit(builder: ir.IRBuilder, a: Any, b: Any) -> Any:
        if a.type.element == FLOAT:
            return getattr(builder, "f" + name)(a, b, flags=FAST)
        return getattr(builder, name)(a, b)

    return emit


def _comparison(symbol: str) -> Callable[..., Any]:
    def emit(builder: ir.IRBuilder, a: Any, b: Any) -> Any:
        if a.type.element != FLOAT:
            return builder.icmp_signed(symbol, a, b)
        return (builder.fcmp_unordered if symbol == "!=" else builder.fcmp_ordered)(symbol, a, b)

    return emit


def _define_binary(function: Any, emit: Callable[..., Any], name: str, compares: bool = False) -> None:
    def operands(a: Any, b: Any) -> tuple[ir.Type, int]:
        return FLOAT if name == "truediv" else element_of(a, b), count_of(a, b)

    def typer(a: Any, b: Any) -> Lanes | None:
        if not (isinstance(a, Lanes) or isinstance(b, Lanes)):
            return None
        element, count = operands(a, b)
        shifts_ramp = (
            name in ("add", "sub") and getattr(a, "is_ramp", False) and isinstance(b, types.Integer)
        ) or (name == "add" and getattr(b, "is_ramp", False) and isinstance(a, types.Integer))
        return Lanes(BOOL if compares else element, count, shifts_ramp)

    def lower(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> Any:
        return emit(builder, *(as_vector(builder, value, *operands(*signature.args)) for value in values))

    type_callable(function)(lambda context: typer)
    for other in (Lanes, types.Number, types.Boolean):
        for pair in {(Lanes, other), (other, Lanes)}:
            lower_builtin(function, *pair)(lower)


def _define_unary(function: Any, emit: Callable[..., Any]) -> None:
    def typer(a: Any) -> Lanes | None:
        return Lanes(a.element, a.count) if isinstance(a, Lanes) else None

    type_callable(function)(lambda context: typer)
    lower_builtin(function, Lanes)(lambda context, builder, signature, values: emit(builder, *values))


_ARITHMETIC = {
    "add": _arithmetic("add"),
    "sub": _arithmetic("sub"),
    "mul": _arithmetic("mul"),
    "truediv": _arithmetic("div"),
    "floordiv": _quotient,
    "mod": lambda builder, a, b: builder.sub(a, builder.mul(_quotient(builder, a, b), b)),
    "and": ir.IRBuilder.and_,
    "or": ir.IRBuilder.or_,
    "xor": ir.IRBuilder.xor,
    "lshift": ir.IRBuilder.shl,
    "rshift": ir.IRBuilder.ashr,
}
"""How each of Python's operators is emitted."""
for _name, _emit in _ARITHMETIC.items():
    _define_binary(getattr(operator, f"__{_name}__"), _emit, _name)
    _define_binary(getattr(operator, f"__i{_name}__"), _emit, _name)
for _name, _symbol in {"lt": "<", "le": "<=", "gt": ">", "ge": ">=", "eq": "==", "ne": "!="}.items():
    _define_binary(getattr(operator, _name), _comparison(_symbol), _name, compares=True)
_define_unary(operator.invert, ir.IRBuilder.not_)
_define_unary(operator.neg, lambda builder, a: _ARITHMETIC["sub"](builder, ir.Constant(a.type, None), a))
