"""The geometry of one Gaussian in one camera, shared by the projection and its gradient."""

from vggs.diff_plane_rasterization.layout import (
    CENTER,
    LOG_SCALE,
    MEAN,
    OPACITY_LOGIT,
    QUATERNION,
    TRANSLATION,
)
from vggs.diff_plane_rasterization.pinhole import camera_vector, intrinsics, rotate_to_camera
from vggs.utils.kernels.language import (
    Array,
    Value,
    clamp,
    exp,
    formula,
    load,
    maximum,
    sqrt,
    to_float,
    where,
)
from vggs.utils.kernels.vectors import Vector, add_scaled, dot, load_vector, product, scaled

Axes = tuple[Vector, Vector, Vector]
_SLOPE_MARGIN = 0.15
"""The Jacobian is taken at most this share of the image outside it: 1.3 tan(fov / 2), if centred."""


@formula
def load_position(
    gaussians: Array, camera: Array, index: Value, count: int, mask: Value
) -> tuple[Vector, Vector, Value]:
    """The mean in the camera's frame, the unit direction to it in the world's, and 1 / its distance."""
    mean = load_vector(gaussians, MEAN * count + index, count, mask)
    position = add_scaled(rotate_to_camera(camera, mean), camera_vector(camera, TRANSLATION), 1.0)
    offset = add_scaled(mean, camera_vector(camera, CENTER), -1.0)
    nearness = 1.0 / sqrt(maximum(dot(offset, offset), 1e-24))
    return position, scaled(offset, nearness), nearness


@formula
def load_rotation(gaussians: Array, index: Value, count: int, mask: Value) -> tuple[Value, Vector, Value]:
    """The unit quaternion's scalar and vector parts, and 1 / the stored one's length."""
    scalar = load(gaussians, QUATERNION * count + index, mask)
    vector = load_vector(gaussians, (QUATERNION + 1) * count + index, count, mask)
    shrink = 1.0 / sqrt(maximum(scalar * scalar + dot(vector, vector), 1e-24))
    return scalar * shrink, scaled(vector, shrink), shrink


@formula
def load_scales(gaussians: Array, index: Value, count: int, mask: Value) -> tuple[Vector, Vector]:
    """The three scales, and a one-hot vector on the first smallest."""
    a, b, c = load_vector(gaussians, LOG_SCALE * count + index, count, mask)
    first = (a <= b) & (a <= c)
    second = ~first & (b <= c)
    return (exp(a), exp(b), exp(c)), (to_float(first), to_float(second), to_float(~first & ~second))


@formula
def load_opacity(gaussians: Array, index: Value, count: int, mask: Value) -> Value:
    return 1.0 / (1.0 + exp(-load(gaussians, OPACITY_LOGIT * count + index, mask)))


@formula
def axes_in_camera(camera: Array, w: Value, vector: Vector) -> Axes:
    x, y, z = vector
    return (
        rotate_to_camera(camera, (1 - 2 * (y * y + z * z), 2 * (x * y + w * z), 2 * (x * z - w * y))),
        rotate_to_camera(camera, (2 * (x * y - w * z), 1 - 2 * (x * x + z * z), 2 * (y * z + w * x))),
        rotate_to_camera(camera, (2 * (x * z + w * y), 2 * (y * z - w * x), 1 - 2 * (x * x + y * y))),
    )


@formula
def combine_axes(axes: Axes, weights: Vector) -> Vector:
    return add_scaled(add_scaled(scaled(axes[0], weights[0]), axes[1], weights[1]), axes[2], weights[2])


@formula
def facing_weights(axes: Axes, shortest: Vector, position: Vector) -> Vector:
    """The weights that combine the axes into the shortest one, turned to the camera."""
    return scaled(shortest, where(dot(combine_axes(axes, shortest), position) > 0.0, -1.0, 1.0))


@formula
def _clamp_slope(slope: Value, focal: Value, principal: Value, size: int) -> Value:
    return clamp(
        slope, (-_SLOPE_MARGIN * size - principal) / focal, ((1 + _SLOPE_MARGIN) * size - principal) / focal
    )


@formula
def jacobian(camera: Array, position: Vector, width: int, height: int) -> tuple[Vector, Vector, Value, Value]:
    """The two rows of the projection's Jacobian, and whether x/z and y/z were left unclamped."""
    fx, fy, cx, cy = intrinsics(camera)
    x, y, z = position
    slope_x, slope_y = x / z, y / z
    held_x = _clamp_slope(slope_x, fx, cx, width)
    held_y = _clamp_slope(slope_y, fy, cy, height)
    row_x = scaled((1.0, 0.0, -held_x), fx / z)
    row_y = scaled((0.0, 1.0, -held_y), fy / z)
    return row_x, row_y, held_x == slope_x, held_y == slope_y


@formula
def screen_extents(axes: Axes, scales: Vector, jacobian_row: Vector) -> Vector:
    """How many pixels each scaled axis spans along one screen axis."""
    return product(
        (dot(axes[0], jacobian_row), dot(axes[1], jacobian_row), dot(axes[2], jacobian_row)), scales
    )
