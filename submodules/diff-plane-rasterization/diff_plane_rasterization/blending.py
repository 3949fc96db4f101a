"""Compositing each tile's splats, and its gradient. A program is one tile, and a lane is one pixel."""

from vggs.diff_plane_rasterization.layout import (
    ALPHA,
    COLOR,
    DEPTH,
    DISTANCE,
    MAX_ALPHA,
    MIN_ALPHA,
    MIN_TRANSMITTANCE,
    NORMAL,
    OBSERVED_TRANSMITTANCE,
    SPLAT_SIZE,
    TILE_HEIGHT,
)
from vggs.diff_plane_rasterization.pinhole import pixel_ray
from vggs.utils.kernels.language import (
    ON_GPU,
    Array,
    Value,
    absolute,
    add_sixteen_sums,
    any_lane,
    exp2,
    formula,
    lanes,
    load,
    load_quad,
    minimum,
    prefetch,
    store,
    to_float,
    unrolled,
    where,
    zeros,
)
from vggs.utils.kernels.launch import kernel
from vggs.utils.kernels.vectors import Vector, add_scaled, dot, load_vector, store_vector

TILE_WIDTH = 8
"""In pixels; each launch sets it."""
GEOMETRY = True
"""Whether normal, distance and depth are blended, besides colour and alpha."""
OBSERVE = False
"""Whether the forward pass flags observed splats. The backward pass always does."""
ROUNDS = 1
"""With 2, each tile has two programs, and the first takes it if its list is long: those must start early."""
_LONG_LIST = 1.5
"""A list is long from this many times the mean length."""


@formula
def _claim_tile(program: int, starts: Array, tiles: int) -> tuple[Value, Value, Value]:
    """The program's tile, where its list starts, and whether it is this program's to do."""
    tile = program % tiles
    start = load(starts, tile)
    is_long = to_float(load(starts, tile + 1) - start) * tiles > _LONG_LIST * to_float(load(starts, tiles))
    return tile, start, (is_long == (program < tiles)) | (ROUNDS == 1)


@formula
def _tile_pixels(tile: Value, width: int) -> tuple[Value, Value]:
    tile_columns = (width + TILE_WIDTH - 1) // TILE_WIDTH
    lane = lanes(TILE_WIDTH * TILE_HEIGHT)
    return (
        tile % tile_columns * TILE_WIDTH + lane % TILE_WIDTH,
        tile // tile_columns * TILE_HEIGHT + lane // TILE_WIDTH,
    )


@formula
def _fetch_ahead(splats: Array, lists: Array, first: Value, start: Value, end: Value) -> None:
    """The longest list sets a GPU's time, and without this it waits for memory at every splat."""
    if ON_GPU:  # noqa: SIM102
        if (first - start // 4 * 4) % 32 == 0:
            ahead = first + 4 + lanes(32)
            row = load(lists, ahead, ahead < end) * SPLAT_SIZE
            prefetch(splats, row)
            prefetch(splats, row + SPLAT_SIZE // 2)


@formula
def _cover(
    splats: Array, splat: Value, is_listed: Value, x: Value, y: Value
) -> tuple[Value, Value, Value, Vector, Vector, Value]:
    """A splat's uncapped alpha at the pixels, its falloff times their offset, and its features."""
    mean_x, mean_y, xx, xy = load_quad(splats, splat * SPLAT_SIZE)
    yy, opacity, red, green = load_quad(splats, splat * SPLAT_SIZE + 4)
    blue, normal_x, normal_y, normal_z = load_quad(splats, splat * SPLAT_SIZE + 8)
    distance, _first_column, _first_row, _columns = load_quad(splats, splat * SPLAT_SIZE + 12)
    offset_x, offset_y = mean_x - x, mean_y - y
    slope_x = xx * offset_x + xy * offset_y
    slope_y = xy * offset_x + yy * offset_y
    coverage = where(is_listed, opacity, 0.0) * exp2(slope_x * offset_x + slope_y * offset_y)
    return coverage, slope_x, slope_y, (red, green, blue), (normal_x, normal_y, normal_z), distance


@formula
def _composite(coverage: Value, transmittance: Value) -> tuple[Value, Value, Value]:
    """Alpha, weight and the transmittance behind, which is 0 once a pixel has ended."""
    alpha = where(coverage >= MIN_ALPHA, minimum(coverage, MAX_ALPHA), 0.0)
    weight = alpha * transmittance
    behind = transmittance - weight
    goes_on = behind >= MIN_TRANSMITTANCE
    return alpha, where(goes_on, weight, 0.0), where(goes_on, behind, 0.0)


@formula
def _plane_facing(normal: Vector, ray: Vector) -> Value:
    """Plane depth is distance over this."""
    facing = -(dot(normal, ray) + 1e-8)
    return where(absolute(facing) < 1e-12, 1e-12, facing)


@kernel(warps=1)
def blend(
    program: int,
    splats: Array,
    lists: Array,
    starts: Array,
    camera: Array,
    maps: Array,
    stops: Array,
    observed: Array,
    tiles: int,
    width: int,
    height: int,
) -> None:
    """`stops` gets the place in each list where all its pixels had ended."""
    tile, start, is_mine = _claim_tile(program, starts, tiles)
    if is_mine:
        column, row = _tile_pixels(tile, width)
        inside = (column < width) & (row < height)
        x, y = to_float(column) + 0.5, to_float(row) + 0.5
        nothing = zeros(TILE_WIDTH * TILE_HEIGHT)
        color, opacity, normal, distance = (
            (nothing, nothing, nothing),
            nothing,
            (nothing, nothing, nothing),
            nothing,
        )
        transmittance = to_float(inside)
        end = load(starts, tile + 1)
        first = start // 4 * 4
        while (first < end) & any_lane(transmittance > 0.0):
            batch = load_quad(lists, first)
            _fetch_ahead(splats, lists, first, start, end)
            for offset in unrolled(4):
                is_listed = (first + offset >= start) & (first + offset < end)
                splat = where(is_listed, batch[offset], 0)
                coverage, _x, _y, own_color, own_normal, own_distance = _cover(splats, splat, is_listed, x, y)
                _alpha, weight, behind = _composite(coverage, transmittance)
                color = add_scaled(color, own_color, weight)
                opacity += weight
                if GEOMETRY:
                    normal = add_scaled(normal, own_normal, weight)
                    distance += own_distance * weight
                if OBSERVE:
                    store(
                        observed,
                        splat,
                        1,
                        any_lane((weight > 0.0) & (transmittance > OBSERVED_TRANSMITTANCE)),
                    )
                transmittance = behind
            first += 4
        store(stops, tile, minimum(first, end))

        pixel, plane = row * width + column, width * height
        store_vector(maps, COLOR * plane + pixel, plane, color, inside)
        store(maps, ALPHA * plane + pixel, opacity, inside)
        if GEOMETRY:
            store_vector(maps, NORMAL * plane + pixel, plane, normal, inside)
            store(maps, DISTANCE * plane + pixel, distance, inside)
            store(
                maps,
                DEPTH * plane + pixel,
                distance / _plane_facing(normal, pixel_ray(camera, column, row)),
                inside,
            )


@kernel(warps=1, sums=("sums",))
def blend_backward(
    program: int,
    splats: Array,
    lists: Array,
    starts: Array,
    stops: Array,
    camera: Array,
    maps: Array,
    map_gradients: Array,
    sums: Array,
    tiles: int,
    width: int,
    height: int,
) -> None:
    """Front to back, with nothing stored per pair. Names that start with d_ are gradients of the loss.

    With `value` a splat's features dotted with the pixel's gradient, and `rest` the weighted values
    of all splats behind it, dL/dalpha = transmittance * value - rest / (1 - alpha).
    """
    tile, start, is_mine = _claim_tile(program, starts, tiles)
    if is_mine:
        column, row = _tile_pixels(tile, width)
        inside = (column < width) & (row < height)
        x, y = to_float(column) + 0.5, to_float(row) + 0.5
        pixel, plane = row * width + column, width * height
        d_color = load_vector(map_gradients, COLOR * plane + pixel, plane, inside)
        d_opacity = load(map_gradients, ALPHA * plane + pixel, inside)
        rest = dot(d_color, load_vector(maps, COLOR * plane + pixel, plane, inside))
        rest += d_opacity * load(maps, ALPHA * plane + pixel, inside)
        d_distance = zeros(TILE_WIDTH * TILE_HEIGHT)
        d_normal = (d_distance, d_distance, d_distance)
        if GEOMETRY:
            ray = pixel_ray(camera, column, row)
            normal = load_vector(maps, NORMAL * plane + pixel, plane, inside)
            through_depth = load(map_gradients, DEPTH * plane + pixel, inside) / _plane_facing(normal, ray)
            d_distance = load(map_gradients, DISTANCE * plane + pixel, inside) + through_depth
            d_normal = load_vector(map_gradients, NORMAL * plane + pixel, plane, inside)
            d_normal = add_scaled(d_normal, ray, through_depth * load(maps, DEPTH * plane + pixel, inside))
            rest += dot(d_normal, normal) + d_distance * load(maps, DISTANCE * plane + pixel, inside)

        transmittance = to_float(inside)
        end = load(stops, tile)
        for first in range(start // 4 * 4, end, 4):
            batch = load_quad(lists, first)
            _fetch_ahead(splats, lists, first, start, end)
            for offset in unrolled(4):
                is_listed = (first + offset >= start) & (first + offset < end)
                splat = where(is_listed, batch[offset], 0)
                coverage, slope_x, slope_y, own_color, own_normal, own_distance = _cover(
                    splats, splat, is_listed, x, y
                )
                alpha, weight, behind = _composite(coverage, transmittance)
                value = dot(d_color, own_color) + d_opacity
                if GEOMETRY:
                    value += dot(d_normal, own_normal) + d_distance * own_distance
                rest -= weight * value
                is_blended = weight > 0.0
                d_log_alpha = where(
                    is_blended, coverage * (transmittance * value - rest / (1.0 - alpha)), 0.0
                )
                pull_x, pull_y = d_log_alpha * slope_x, d_log_alpha * slope_y
                shares = (
                    pull_x,
                    pull_y,
                    pull_x * slope_x,
                    pull_x * slope_y,
                    pull_y * slope_y,
                    d_log_alpha,
                    weight * d_color[0],
                    weight * d_color[1],
                    weight * d_color[2],
                    weight * d_normal[0],
                    weight * d_normal[1],
                    weight * d_normal[2],
                    weight * d_distance,
                    absolute(pull_x),
                    absolute(pull_y),
                    where(transmittance > OBSERVED_TRANSMITTANCE, weight, 0.0),
                )
                add_sixteen_sums(sums, splat * SPLAT_SIZE, shares)
                transmittance = behind
