"""Three-vectors for kernels, as tuples."""

from vggs.utils.kernels.language import Array, Value, formula, load, store

Vector = tuple[Value, Value, Value]


@formula
def dot(a: Vector, b: Vector) -> Value:
    return a[0] * b[0] + a[1] * b[1] + a[2] * b[2]


@formula
def cross(a: Vector, b: Vector) -> Vector:
    return a[1] * b[2] - a[2] * b[1], a[2] * b[0] - a[0] * b[2], a[0] * b[1] - a[1] * b[0]


@formula
def scaled(a: Vector, factor: Value) -> Vector:
    return a[0] * factor, a[1] * factor, a[2] * factor


@formula
def product(a: Vector, b: Vector) -> Vector:
    return a[0] * b[0], a[1] * b[1], a[2] * b[2]


@formula
def add_scaled(a: Vector, b: Vector, factor: Value) -> Vector:
    return a[0] + b[0] * factor, a[1] + b[1] * factor, a[2] + b[2] * factor


@formula
def load_vector(array: Array, index: Value, stride: Value, mask: Value) -> Vector:
    return load(array, index, mask), load(array, index + stride, mask), load(array, index + 2 * stride, mask)


@formula
def store_vector(array: Array, index: Value, stride: Value, vector: Vector, mask: Value) -> None:
    store(array, index, vector[0], mask)
    store(array, index + stride, vector[1], mask)
    store(array, index + 2 * stride, vector[2], mask)
