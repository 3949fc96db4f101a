"""Real spherical harmonics up to degree 3, with the signs that Gaussian PLY files use."""

from math import pi, sqrt

from vggs.diff_plane_rasterization.layout import HARMONICS
from vggs.utils.kernels.language import LANES, Array, Value, formula, unrolled, zeros
from vggs.utils.kernels.vectors import Vector, add_scaled, dot, load_vector, scaled, store_vector

BASE_FACTOR = sqrt(1 / (4 * pi))
"""The constant harmonic."""
_FACTORS = tuple(
    sign * sqrt(square / (32 * pi))
    for sign, square in zip(
        [1, -1] * 8, [8, 24, 24, 24, 120, 120, 10, 120, 30, 35, 840, 21, 14, 21, 210, 35], strict=True
    )
)
"""What each of `_polynomials` is multiplied by."""


@formula
def _polynomials(direction: Vector) -> tuple[Value, ...]:
    x, y, z = direction
    xx, yy, zz = x * x, y * y, z * z
    return (
        zeros(LANES) + 1.0,
        y,
        z,
        x,
        x * y,
        y * z,
        2 * zz - xx - yy,
        x * z,
        xx - yy,
        y * (3 * xx - yy),
        x * y * z,
        y * (4 * zz - xx - yy),
        z * (2 * zz - 3 * xx - 3 * yy),
        x * (4 * zz - xx - yy),
        z * (xx - yy),
        x * (xx - 3 * yy),
    )


@formula
def _polynomial_gradients(direction: Vector) -> tuple[Vector, ...]:
    x, y, z = direction
    xx, yy, zz, xy, xz, yz = x * x, y * y, z * z, x * y, x * z, y * z
    zero = zeros(LANES)
    one = zero + 1.0
    return (
        (zero, zero, zero),
        (zero, one, zero),
        (zero, zero, one),
        (one, zero, zero),
        (y, x, zero),
        (zero, z, y),
        (-2 * x, -2 * y, 4 * z),
        (z, zero, x),
        (2 * x, -2 * y, zero),
        (6 * xy, 3 * (xx - yy), zero),
        (yz, xz, xy),
        (-2 * xy, 4 * zz - xx - 3 * yy, 8 * yz),
        (-6 * xz, -6 * yz, 6 * zz - 3 * xx - 3 * yy),
        (4 * zz - 3 * xx - yy, -2 * xy, 8 * xz),
        (2 * xz, -2 * yz, xx - yy),
        (3 * (xx - yy), -6 * xy, zero),
    )


@formula
def shade(gaussians: Array, index: Value, count: int, rows: int, mask: Value, direction: Vector) -> Vector:
    """0.5 plus the harmonics that `rows` rows hold, seen along a unit direction."""
    polynomials = _polynomials(direction)
    grey = zeros(LANES) + 0.5
    color = (grey, grey, grey)
    for term in unrolled(16):
        row = HARMONICS + 3 * term
        if row < rows:
            coefficients = load_vector(gaussians, row * count + index, count, mask)
            color = add_scaled(color, coefficients, _FACTORS[term] * polynomials[term])
    return color


@formula
def shade_backward(
    gaussians: Array,
    gradients: Array,
    index: Value,
    count: int,
    rows: int,
    mask: Value,
    direction: Vector,
    color_gradient: Vector,
) -> Vector:
    """Store the coefficients' gradients, and return the direction's."""
    polynomials = _polynomials(direction)
    slopes = _polynomial_gradients(direction)
    direction_gradient = (zeros(LANES), zeros(LANES), zeros(LANES))
    for term in unrolled(16):
        row = HARMONICS + 3 * term
        if row < rows:
            weighted = scaled(color_gradient, _FACTORS[term])
            coefficients = load_vector(gaussians, row * count + index, count, mask)
            store_vector(gradients, row * count + index, count, scaled(weighted, polynomials[term]), mask)
            direction_gradient = add_scaled(direction_gradient, slopes[term], dot(coefficients, weighted))
    return direction_gradient
