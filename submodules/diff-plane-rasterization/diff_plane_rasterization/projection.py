"""From Gaussians to splats, and from the splats' gradients back."""

from math import log

from vggs.diff_plane_rasterization.footprint import (
    axes_in_camera,
    combine_axes,
    facing_weights,
    jacobian,
    load_opacity,
    load_position,
    load_rotation,
    load_scales,
    screen_extents,
)
from vggs.diff_plane_rasterization.harmonics import shade, shade_backward
from vggs.diff_plane_rasterization.layout import (
    CENTER,
    DILATION_PX2,
    INTRINSICS,
    LOG_SCALE,
    MEAN,
    MIN_ALPHA,
    NEAR,
    OPACITY_LOGIT,
    QUATERNION,
    ROTATION,
    SCREEN_ABSOLUTE_GRADIENT,
    SCREEN_GRADIENT,
    SCREEN_OBSERVED,
    SPLAT_SIZE,
    TILE_HEIGHT,
    TRANSLATION,
)
from vggs.diff_plane_rasterization.pinhole import intrinsics, rotate_to_world
from vggs.utils.kernels.language import (
    LANES,
    Array,
    Value,
    add_sum,
    clamp,
    floor,
    formula,
    lanes,
    load,
    log2,
    maximum,
    sqrt,
    store,
    to_float,
    to_int,
    unrolled,
    where,
)
from vggs.utils.kernels.launch import kernel
from vggs.utils.kernels.vectors import (
    Vector,
    add_scaled,
    cross,
    dot,
    load_vector,
    product,
    scaled,
    store_vector,
)

TILE_WIDTH = 8
"""In pixels; each launch sets it."""
TO_CAMERA = False
"""Whether the backward pass also sums the camera's gradient."""
_TWO_LN2 = 2 * log(2)
"""Between a Gaussian's exponent in base e, which is halved, and a falloff in base 2."""
_MAX_DETERMINANT = 1e36
"""Larger footprints, infinite and NaN ones among them, are out of view."""


@formula
def _tile_span(center: Value, reach: Value, size: int, tile: int) -> tuple[Value, Value]:
    """The first tile, and how many, with a pixel centre within `reach` of `center` along one axis."""
    first_pixel = clamp(-floor(0.5 + reach - center), 0.0, size)
    last_pixel = clamp(floor(center + reach - 0.5), -1.0, size - 1)
    first = floor(first_pixel / tile)
    return first, where(last_pixel >= first_pixel, floor(last_pixel / tile) - first + 1.0, 0.0)


@kernel()
def project(
    program: int,
    gaussians: Array,
    camera: Array,
    splats: Array,
    depths: Array,
    radii: Array,
    tile_counts: Array,
    count: int,
    rows: int,
    width: int,
    height: int,
) -> None:
    index = program * LANES + lanes(LANES)
    exists = index < count
    position, direction, _nearness = load_position(gaussians, camera, index, count, exists)
    scalar, vector, _shrink = load_rotation(gaussians, index, count, exists)
    scales, shortest = load_scales(gaussians, index, count, exists)
    opacity = load_opacity(gaussians, index, count, exists)
    axes = axes_in_camera(camera, scalar, vector)
    normal = combine_axes(axes, facing_weights(axes, shortest, position))
    color = shade(gaussians, index, count, rows, exists, direction)

    row_x, row_y, _free_x, _free_y = jacobian(camera, position, width, height)
    along_x = screen_extents(axes, scales, row_x)
    along_y = screen_extents(axes, scales, row_y)
    xx = dot(along_x, along_x) + DILATION_PX2
    yy = dot(along_y, along_y) + DILATION_PX2
    xy = dot(along_x, along_y)
    # Lagrange's identity: xx * yy - xy * xy would cancel to nothing for a long, thin footprint.
    area = cross(along_x, along_y)
    determinant = dot(area, area) + DILATION_PX2 * (xx + yy - DILATION_PX2)
    falloff = -1.0 / (_TWO_LN2 * determinant)

    fx, fy, cx, cy = intrinsics(camera)
    x = fx * position[0] / position[2] + cx
    y = fy * position[1] / position[2] + cy
    radius = 3.0 * sqrt(0.5 * (xx + yy) + sqrt(0.25 * (xx - yy) * (xx - yy) + xy * xy))
    in_view = (position[2] > load(camera, NEAR)) & (determinant < _MAX_DETERMINANT)
    in_view = in_view & (x + radius > 0.0) & (x - radius < width) & (y + radius > 0.0) & (y - radius < height)

    reach_squared = _TWO_LN2 * log2(maximum(opacity / MIN_ALPHA, 1.0))
    first_column, columns = _tile_span(x, sqrt(reach_squared * xx), width, TILE_WIDTH)
    first_row, tile_rows = _tile_span(y, sqrt(reach_squared * yy), height, TILE_HEIGHT)
    splat = (
        x,
        y,
        yy * falloff,
        -xy * falloff,
        xx * falloff,
        opacity,
        maximum(color[0], 0.0),
        maximum(color[1], 0.0),
        maximum(color[2], 0.0),
        normal[0],
        normal[1],
        normal[2],
        -dot(normal, position),
        first_column,
        first_row,
        columns,
    )
    for slot in unrolled(SPLAT_SIZE):
        store(splats, index * SPLAT_SIZE + slot, where(in_view, splat[slot], 0.0), exists)
    store(depths, index, where(in_view, position[2], 0.0), exists)
    store(radii, index, where(in_view, radius, 0.0), exists)
    store(
        tile_counts, index, to_int(where(in_view & (opacity >= MIN_ALPHA), columns * tile_rows, 0.0)), exists
    )


@formula
def _kept(mask: Value, vector: Vector) -> Vector:
    return where(mask, vector[0], 0.0), where(mask, vector[1], 0.0), where(mask, vector[2], 0.0)


@formula
def _add_vector_sums(array: Array, index: int, stride: int, mask: Value, vector: Vector) -> None:
    kept = _kept(mask, vector)
    add_sum(array, index, kept[0])
    add_sum(array, index + stride, kept[1])
    add_sum(array, index + 2 * stride, kept[2])


@kernel(sums=("d_camera",))
def project_backward(
    program: int,
    gaussians: Array,
    camera: Array,
    splats: Array,
    radii: Array,
    sums: Array,
    gradients: Array,
    d_camera: Array,
    screen: Array,
    count: int,
    rows: int,
    width: int,
    height: int,
) -> None:
    """Names that start with d_ are gradients of the loss."""
    index = program * LANES + lanes(LANES)
    exists = index < count
    in_view = load(radii, index, exists) > 0.0
    position, direction, nearness = load_position(gaussians, camera, index, count, in_view)
    scalar, vector, shrink = load_rotation(gaussians, index, count, in_view)
    scales, shortest = load_scales(gaussians, index, count, in_view)
    axes = axes_in_camera(camera, scalar, vector)
    facing = facing_weights(axes, shortest, position)
    row_x, row_y, free_x, free_y = jacobian(camera, position, width, height)
    along_x = screen_extents(axes, scales, row_x)
    along_y = screen_extents(axes, scales, row_y)

    row = index * SPLAT_SIZE
    d_x = _TWO_LN2 * load(sums, row, in_view)
    d_y = _TWO_LN2 * load(sums, row + 1, in_view)
    d_xx, d_xy, d_yy = scaled(load_vector(sums, row + 2, 1, in_view), _TWO_LN2 * _TWO_LN2)
    d_logit = load(sums, row + 5, in_view) * (1.0 - load(splats, row + 5, in_view))
    red, green, blue = load_vector(splats, row + 6, 1, in_view)
    is_lit = (to_float(red > 0.0), to_float(green > 0.0), to_float(blue > 0.0))
    d_color = product(load_vector(sums, row + 6, 1, in_view), is_lit)
    d_distance = load(sums, row + 12, in_view)
    d_normal = add_scaled(load_vector(sums, row + 9, 1, in_view), position, -d_distance)

    d_along_x = add_scaled(scaled(along_x, d_xx), along_y, d_xy)
    d_along_y = add_scaled(scaled(along_y, d_yy), along_x, d_xy)
    d_log_scales = add_scaled(product(d_along_x, along_x), product(d_along_y, along_y), 1.0)
    d_row_x = combine_axes(axes, product(d_along_x, scales))
    d_row_y = combine_axes(axes, product(d_along_y, scales))
    normal = combine_axes(axes, facing)

    # The torque on the axes, turned into the world, gives the quaternion's gradient: 2 (0, torque) q / |q|.
    torque = add_scaled(
        add_scaled(cross(d_row_x, row_x), cross(d_row_y, row_y), 1.0), cross(normal, d_normal), 1.0
    )
    spin = scaled(rotate_to_world(camera, torque), 2.0 * shrink)
    d_vector = add_scaled(cross(spin, vector), spin, scalar)

    fx, fy, _cx, _cy = intrinsics(camera)
    x, y, z = position
    d_slope_x = fx * (d_x - where(free_x, d_row_x[2] / z, 0.0))
    d_slope_y = fy * (d_y - where(free_y, d_row_y[2] / z, 0.0))
    d_z = -(d_slope_x * x + d_slope_y * y) / z - d_log_scales[0] - d_log_scales[1] - d_log_scales[2]
    d_position = add_scaled(scaled((d_slope_x, d_slope_y, d_z), 1.0 / z), normal, -d_distance)
    d_direction = shade_backward(gaussians, gradients, index, count, rows, exists, direction, d_color)
    d_across = add_scaled(d_direction, direction, -dot(d_direction, direction))
    d_mean = add_scaled(rotate_to_world(camera, d_position), d_across, nearness)

    if TO_CAMERA:
        # A rigid change of the rotation R turns the axes as half the torque, crossed with R, says.
        mean = load_vector(gaussians, MEAN * count + index, count, in_view)
        for axis in unrolled(3):
            column = (
                load(camera, ROTATION + axis),
                load(camera, ROTATION + 3 + axis),
                load(camera, ROTATION + 6 + axis),
            )
            d_column = add_scaled(scaled(d_position, mean[axis]), cross(torque, column), 0.5)
            _add_vector_sums(d_camera, ROTATION + axis, 3, in_view, d_column)
        _add_vector_sums(d_camera, TRANSLATION, 1, in_view, d_position)
        _add_vector_sums(d_camera, CENTER, 1, in_view, scaled(d_across, -nearness))
        # Where a slope is clamped, the Jacobian holds the principal point in its place.
        d_fx = (d_slope_x / fx * x + d_row_x[0]) / z
        d_fy = (d_slope_y / fy * y + d_row_y[1]) / z
        _add_vector_sums(
            d_camera, INTRINSICS, 1, in_view, (d_fx, d_fy, d_x + where(free_x, 0.0, d_row_x[2] / z))
        )
        add_sum(d_camera, INTRINSICS + 3, where(in_view, d_y + where(free_y, 0.0, d_row_y[2] / z), 0.0))

    store_vector(gradients, MEAN * count + index, count, _kept(in_view, d_mean), exists)
    store_vector(gradients, LOG_SCALE * count + index, count, _kept(in_view, d_log_scales), exists)
    store(gradients, QUATERNION * count + index, where(in_view, -dot(spin, vector), 0.0), exists)
    store_vector(gradients, (QUATERNION + 1) * count + index, count, _kept(in_view, d_vector), exists)
    store(gradients, OPACITY_LOGIT * count + index, d_logit, exists)
    absolute_x, absolute_y, observers = load_vector(sums, row + 13, 1, in_view)
    store(screen, SCREEN_GRADIENT * count + index, d_x, exists)
    store(screen, (SCREEN_GRADIENT + 1) * count + index, d_y, exists)
    store(screen, SCREEN_ABSOLUTE_GRADIENT * count + index, _TWO_LN2 * absolute_x, exists)
    store(screen, (SCREEN_ABSOLUTE_GRADIENT + 1) * count + index, _TWO_LN2 * absolute_y, exists)
    store(screen, SCREEN_OBSERVED * count + index, to_float(observers > 0.0), exists)
