"""L_svgeom, L_normal, L_RDC, L_depth and their gradients in two kernels."""

from collections.abc import Sequence

from torch import Tensor

from vggs.diff_plane_rasterization.layout import ALPHA, DEPTH, NORMAL
from vggs.diff_plane_rasterization.pinhole import pixel_ray
from vggs.training.history import StepLog
from vggs.training.inputs import StepInputs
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


@kernel(sums=("single_view_total", "normal_total"))
def normal_losses(
    program: int,
    maps: Array,
    pulls: Array,
    map_gradients: Array,
    slot: Array,
    camera: Array,
    edge_weights: Array,
    prior_normals: Array,
    single_view_total: Array,
    normal_total: Array,
    width: int,
    height: int,
    single_view_weight: float,
    normal_weight: float,
) -> None:
    """`pulls` gets each pixel's share of the depth gradient to its right, left, top and bottom."""
    plane = width * height
    view = load(slot, 0) * plane
    single_view, against_prior = zeros(LANES), zeros(LANES)
    for run in range(_RUNS):
        pixel, column, row = _run_of_pixels(program, run, width)
        inside = row < height
        interior = (column > 0) & (column < width - 1) & (row > 0) & (row < height - 1)
        right, left = pixel_ray(camera, column + 1, row), pixel_ray(camera, column - 1, row)
        above, below = pixel_ray(camera, column, row - 1), pixel_ray(camera, column, row + 1)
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
        edge_weight = load(edge_weights, view + pixel, inside)
        prior = load_vector(prior_normals, 3 * view + pixel, plane, inside)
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
    add_sum(single_view_total, 0, single_view / plane)
    add_sum(normal_total, 0, against_prior / plane)


@kernel(sums=("rdc_total", "depth_total"))
def depth_losses(
    program: int,
    maps: Array,
    pulls: Array,
    map_gradients: Array,
    slot: Array,
    offset: Array,
    prior_depths: Array,
    targets: Array,
    target_weights: Array,
    rdc_total: Array,
    depth_total: Array,
    width: int,
    height: int,
    rdc_weight: float,
    rdc_margin: float,
    depth_weight: float,
) -> None:
    plane = width * height
    view = load(slot, 0) * plane
    offset_x, offset_y = to_int(load(offset, 0)), to_int(load(offset, 1))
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
        order = sign(load(prior_depths, view + pixel, is_pair) - load(prior_depths, view + other, is_pair))
        violation = where(
            is_pair, rdc_margin - order * (depth - load(maps, DEPTH * plane + other, is_pair)), 0.0
        )
        disorder += maximum(violation, 0.0)
        d_depth -= where(violation > 0.0, order * (rdc_weight / plane), 0.0)

        error = depth - load(targets, view + pixel, inside)
        weight = load(target_weights, view + pixel, inside)
        against_target += weight * absolute(error)
        store(map_gradients, DEPTH * plane + pixel, d_depth + depth_weight * weight * sign(error), inside)
    add_sum(rdc_total, 0, disorder / plane)
    add_sum(depth_total, 0, against_target)


def geometry_losses(
    maps: Tensor,
    camera: Tensor,
    inputs: StepInputs,
    weights: Sequence[float],
    map_gradients: Tensor,
    log: StepLog,
) -> None:
    """Write the gradients of the normal and depth maps, under the four `weights`, and fill `log`."""
    views, (_, height, width) = inputs.stack.maps, maps.shape
    single_view, normal, rdc, depth = weights
    shared = (-(-width * height // _RUNS), maps, maps.new_empty(4, height, width), map_gradients, inputs.slot)
    normal_losses.over(
        *(*shared, camera, views.edge_weight, views.prior_normal),
        *(log.single_view, log.normal, width, height, single_view, normal),
    )
    depth_losses.over(
        *(*shared, inputs.context.plan.offset, views.prior_depth, views.target_depth, views.target_weight),
        *(log.rdc, log.depth, width, height, rdc, inputs.params.rdc_margin, depth),
    )
