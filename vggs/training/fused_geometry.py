"""L_svgeom, L_normal, L_RDC, L_depth and their gradients in two kernels."""

from torch import Tensor

from vggs.arguments.optimization import OptimizationParams
from vggs.diff_plane_rasterization.layout import ALPHA, DEPTH, NORMAL
from vggs.diff_plane_rasterization.pinhole import pixel_ray
from vggs.training.schedule import OFFSET_X, OFFSET_Y, SLOT
from vggs.training.state import DEPTH_TARGET, NORMAL_PRIOR, RDC, SINGLE_VIEW
from vggs.training.views import EDGE_WEIGHT, GUIDES, PRIOR_DEPTH, PRIOR_NORMAL, TARGET, TARGET_WEIGHT
from vggs.utils.kernels.language import (
    LANES,
    Array,
    Value,
    absolute,
    add_sum,
    formula,
    lanes,
    load,
    maximum,
    sign,
    sqrt,
    store,
    to_float,
    to_int,
    where,
    zeros,
)
from vggs.utils.kernels.launch import kernel
from vggs.utils.kernels.vectors import add_scaled, cross, dot, load_vector, scaled, store_vector

_RUNS = 4
"""Runs of pixels to a program, so that few programs add to the same sums."""


@formula
def _run_of_pixels(program: int, run: int, width: int) -> tuple[Value, Value, Value]:
    pixel = (program * _RUNS + run) * LANES + lanes(LANES)
    row = pixel // width
    return pixel, pixel - row * width, row


@kernel(sums=("sums",))
def normal_losses(
    program: int,
    maps: Array,
    stack: Array,
    now: Array,
    pulls: Array,
    map_gradients: Array,
    sums: Array,
    width: int,
    height: int,
    single_view_weight: float,
    normal_weight: float,
) -> None:
    """`pulls` gets each pixel's share of the depth gradient to its right, left, top and bottom."""
    plane = width * height
    guides = to_int(load(now, SLOT)) * GUIDES * plane
    single_view, against_prior = zeros(LANES), zeros(LANES)
    for run in range(_RUNS):
        pixel, column, row = _run_of_pixels(program, run, width)
        inside = row < height
        interior = (column > 0) & (column < width - 1) & (row > 0) & (row < height - 1)
        right, left = pixel_ray(now, column + 1, row), pixel_ray(now, column - 1, row)
        above, below = pixel_ray(now, column, row - 1), pixel_ray(now, column, row + 1)
        depth = DEPTH * plane + pixel
        rightward = add_scaled(
            scaled(right, load(maps, depth + 1, interior)), left, -load(maps, depth - 1, interior)
        )
        upward = add_scaled(
            scaled(above, load(maps, depth - width, interior)), below, -load(maps, depth + width, interior)
        )
        area = cross(rightward, upward)
        shrink = 1.0 / maximum(sqrt(dot(area, area)), 1e-12)
        unit = scaled(area, shrink)
        alpha = load(maps, ALPHA * plane + pixel, interior)

        difference = add_scaled(
            scaled(unit, alpha), load_vector(maps, NORMAL * plane + pixel, plane, inside), -1.0
        )
        signs = (sign(difference[0]), sign(difference[1]), sign(difference[2]))
        edge_weight = load(stack, guides + EDGE_WEIGHT * plane + pixel, inside)
        prior = load_vector(stack, guides + PRIOR_NORMAL * plane + pixel, plane, inside)
        single_view += edge_weight * dot(signs, difference)
        against_prior += to_float(inside) - alpha * dot(unit, prior)

        d_difference = scaled(signs, edge_weight * (single_view_weight / plane))
        d_unit = scaled(add_scaled(d_difference, prior, -normal_weight / plane), alpha)
        d_area = scaled(add_scaled(d_unit, unit, -dot(d_unit, unit)), shrink)
        d_rightward, d_upward = cross(upward, d_area), cross(d_area, rightward)
        store_vector(map_gradients, NORMAL * plane + pixel, plane, scaled(d_difference, -1.0), inside)
        store(pulls, pixel, dot(d_rightward, right), inside)
        store(pulls, plane + pixel, -dot(d_rightward, left), inside)
        store(pulls, 2 * plane + pixel, dot(d_upward, above), inside)
        store(pulls, 3 * plane + pixel, -dot(d_upward, below), inside)
    add_sum(sums, SINGLE_VIEW, single_view / plane)
    add_sum(sums, NORMAL_PRIOR, against_prior / plane)


@kernel(sums=("sums",))
def depth_losses(
    program: int,
    maps: Array,
    stack: Array,
    now: Array,
    pulls: Array,
    map_gradients: Array,
    sums: Array,
    width: int,
    height: int,
    rdc_weight: float,
    rdc_margin: float,
    depth_weight: float,
) -> None:
    plane = width * height
    guides = to_int(load(now, SLOT)) * GUIDES * plane
    offset_x, offset_y = to_int(load(now, OFFSET_X)), to_int(load(now, OFFSET_Y))
    disorder, against_target = zeros(LANES), zeros(LANES)
    for run in range(_RUNS):
        pixel, column, row = _run_of_pixels(program, run, width)
        inside = row < height
        depth = load(maps, DEPTH * plane + pixel, inside)
        d_depth = load(pulls, pixel - 1, inside & (column > 0))
        d_depth += load(pulls, plane + pixel + 1, inside & (column < width - 1))
        d_depth += load(pulls, 2 * plane + pixel + width, row < height - 1)
        d_depth += load(pulls, 3 * plane + pixel - width, inside & (row > 0))

        other, other_column, other_row = (
            pixel + (offset_y * width + offset_x),
            column + offset_x,
            row + offset_y,
        )
        is_pair = (
            inside & (other_column >= 0) & (other_column < width) & (other_row >= 0) & (other_row < height)
        )
        prior = guides + PRIOR_DEPTH * plane
        order = sign(load(stack, prior + pixel, is_pair) - load(stack, prior + other, is_pair))
        violation = where(
            is_pair, rdc_margin - order * (depth - load(maps, DEPTH * plane + other, is_pair)), 0.0
        )
        disorder += maximum(violation, 0.0)
        d_depth -= where(violation > 0.0, order * (rdc_weight / plane), 0.0)

        error = depth - load(stack, guides + TARGET * plane + pixel, inside)
        weight = load(stack, guides + TARGET_WEIGHT * plane + pixel, inside)
        against_target += weight * absolute(error)
        store(map_gradients, DEPTH * plane + pixel, d_depth + depth_weight * weight * sign(error), inside)
    add_sum(sums, RDC, disorder / plane)
    add_sum(sums, DEPTH_TARGET, against_target)


def geometry_losses(
    maps: Tensor, stack: Tensor, now: Tensor, map_gradients: Tensor, sums: Tensor, params: OptimizationParams
) -> None:
    """Write the gradients of the normal and depth maps, and add the four losses to `sums`."""
    _, height, width = maps.shape
    shared = (maps, stack, now, maps.new_empty(4, height, width), map_gradients, sums, width, height)
    items = -(-width * height // _RUNS)
    normal_losses.over(
        items, *shared, params.single_view_weight, params.single_view_weight * params.weight_normal
    )
    depth_losses.over(items, *shared, params.weight_rdc, params.rdc_margin, params.weight_depth)
