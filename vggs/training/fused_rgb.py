"""L_rgb and its gradient in two kernels. A program walks down a strip of one channel, blurring as it goes."""

from torch import Tensor

from vggs.diff_plane_rasterization.layout import COLOR
from vggs.method.losses import SSIM_C1, SSIM_C2, ssim_window
from vggs.training.history import StepLog
from vggs.training.inputs import StepInputs
from vggs.utils.kernels.language import (
    LANES,
    Array,
    Value,
    absolute,
    add_sum,
    exp,
    formula,
    lanes,
    load,
    minimum,
    sign,
    store,
    unrolled,
    where,
    zeros,
)
from vggs.utils.kernels.launch import kernel
from vggs.utils.kernels.vectors import add_scaled, load_vector, store_vector

SSIM_WINDOW = tuple(ssim_window().tolist())
"""The blur's weights, as constants for the kernels."""
_REACH = 5
"""The radius that `_slide` is written out for."""
_STRIP_ROWS = 24
"""Each strip also reads _REACH rows above and below it, so short ones waste work, and long ones programs."""
WEIGHTED = False
"""Whether any pixel's weight is under 1."""
Window = tuple[Value, ...]


@formula
def _strip(program: int, width: int, height: int) -> tuple[Value, Value, Value, Value]:
    """The program's channel, its columns, and its first and end rows."""
    across = (width + LANES - 1) // LANES
    top = program // across // 3 * _STRIP_ROWS
    return (
        program // across % 3,
        program % across * LANES + lanes(LANES),
        top,
        minimum(top + _STRIP_ROWS, height),
    )


@formula
def _empty_window() -> Window:
    zero = zeros(LANES)
    return zero, zero, zero, zero, zero, zero, zero, zero, zero, zero


@formula
def _slide(window: Window, row: Value) -> tuple[Value, Window]:
    """Add a row to the vertical blurs under way. It completes the one centred _REACH rows up."""
    return window[0] + SSIM_WINDOW[0] * row, (
        window[1] + SSIM_WINDOW[1] * row,
        window[2] + SSIM_WINDOW[2] * row,
        window[3] + SSIM_WINDOW[3] * row,
        window[4] + SSIM_WINDOW[4] * row,
        window[5] + SSIM_WINDOW[5] * row,
        window[6] + SSIM_WINDOW[6] * row,
        window[7] + SSIM_WINDOW[7] * row,
        window[8] + SSIM_WINDOW[8] * row,
        window[9] + SSIM_WINDOW[9] * row,
        SSIM_WINDOW[10] * row,
    )


@kernel(warps=2, sums=("dssim",))
def ssim_slopes(
    program: int,
    maps: Array,
    photos: Array,
    weights: Array,
    slot: Array,
    slopes: Array,
    dssim: Array,
    width: int,
    height: int,
) -> None:
    """SSIM at each pixel, and its derivatives by the local mean, mean square and mean product."""
    channel, column, top, end = _strip(program, width, height)
    plane = width * height
    image = (COLOR + channel) * plane
    photo, counted = (load(slot, 0) * 3 + channel) * plane, load(slot, 0) * plane
    xs, ys, squares, products = _empty_window(), _empty_window(), _empty_window(), _empty_window()
    dissimilarity = zeros(LANES)
    for row in range(top - _REACH, end + _REACH):
        row_x, row_y, row_squares, row_products = zeros(LANES), zeros(LANES), zeros(LANES), zeros(LANES)
        for tap in unrolled(2 * _REACH + 1):
            source = column + (tap - _REACH)
            inside = (source >= 0) & (source < width) & ((row >= 0) & (row < height))
            x = load(maps, image + row * width + source, inside)
            y = load(photos, photo + row * width + source, inside)
            if WEIGHTED:
                x = y + load(weights, counted + row * width + source, inside) * (x - y)
            weighted_x, weighted_y = SSIM_WINDOW[tap] * x, SSIM_WINDOW[tap] * y
            row_x += weighted_x
            row_y += weighted_y
            row_squares += weighted_x * x + weighted_y * y
            row_products += weighted_x * y
        mean_x, xs = _slide(xs, row_x)
        mean_y, ys = _slide(ys, row_y)
        square, squares = _slide(squares, row_squares)
        product, products = _slide(products, row_products)

        mean_squares, mean_product = mean_x * mean_x + mean_y * mean_y, mean_x * mean_y
        luminance_top, structure_top = 2 * mean_product + SSIM_C1, 2 * (product - mean_product) + SSIM_C2
        luminance_share, structure_share = (
            1.0 / (mean_squares + SSIM_C1),
            1.0 / (square - mean_squares + SSIM_C2),
        )
        share = luminance_share * structure_share
        ssim = luminance_top * structure_top * share
        by_mean = 2 * (
            mean_y * (structure_top - luminance_top) * share
            - ssim * mean_x * (luminance_share - structure_share)
        )
        is_done = (column < width) & (row - _REACH >= top)
        pixel = channel * plane + (row - _REACH) * width + column
        store_vector(
            slopes, pixel, 3 * plane, (by_mean, -ssim * structure_share, 2 * luminance_top * share), is_done
        )
        dissimilarity += where(is_done, 1.0 - ssim, 0.0)
    add_sum(dssim, 0, dissimilarity / (3.0 * plane))


@kernel(warps=2, sums=("total", "d_exposure"))
def rgb_gradient(
    program: int,
    maps: Array,
    photos: Array,
    weights: Array,
    slot: Array,
    counted_shares: Array,
    slopes: Array,
    dssim: Array,
    exposure: Array,
    map_gradients: Array,
    total: Array,
    d_exposure: Array,
    width: int,
    height: int,
    l1_weight: float,
    dssim_weight: float,
    max_exposed_dssim: float,
) -> None:
    channel, column, top, end = _strip(program, width, height)
    plane, view = width * height, load(slot, 0)
    is_exposed = load(dssim, 0) < max_exposed_dssim * load(counted_shares, view)
    gain, offset = exp(load(exposure, 0, is_exposed)), load(exposure, 1, is_exposed)
    means, squares, products = _empty_window(), _empty_window(), _empty_window()
    l1, d_gain, d_offset = zeros(LANES), zeros(LANES), zeros(LANES)
    for row in range(top - _REACH, end + _REACH):
        blurred = (zeros(LANES), zeros(LANES), zeros(LANES))
        for tap in unrolled(2 * _REACH + 1):
            source = column + (tap - _REACH)
            inside = (source >= 0) & (source < width) & ((row >= 0) & (row < height))
            slope = load_vector(slopes, channel * plane + row * width + source, 3 * plane, inside)
            blurred = add_scaled(blurred, slope, SSIM_WINDOW[tap])
        by_mean, means = _slide(means, blurred[0])
        by_square, squares = _slide(squares, blurred[1])
        by_product, products = _slide(products, blurred[2])

        is_done = (column < width) & (row - _REACH >= top)
        pixel = (row - _REACH) * width + column
        x = load(maps, (COLOR + channel) * plane + pixel, is_done)
        y = load(photos, (view * 3 + channel) * plane + pixel, is_done)
        counted = load(weights, view * plane + pixel, is_done)
        weight = counted / (3.0 * plane)
        error = gain * x + offset - y
        d_error = l1_weight * weight * sign(error)
        d_ssim = by_mean + 2 * (y + counted * (x - y)) * by_square + y * by_product
        d_color = gain * d_error - dssim_weight * weight * d_ssim
        store(map_gradients, (COLOR + channel) * plane + pixel, d_color, is_done)
        l1 += weight * absolute(error)
        d_gain += d_error * gain * x
        d_offset += d_error
    add_sum(total, 0, l1)
    if is_exposed:
        add_sum(d_exposure, 0, d_gain)
        add_sum(d_exposure, 1, d_offset)


def rgb_loss(maps: Tensor, inputs: StepInputs, weight: float, map_gradients: Tensor, log: StepLog) -> None:
    """Write the colour's gradient. The loss's two terms and the exposure's gradient go into `log`."""
    stack, params, (_, height, width) = inputs.stack, inputs.params, maps.shape
    programs = 3 * -(-width // ssim_slopes.lanes(maps.device)) * -(-height // _STRIP_ROWS)
    slopes = maps.new_empty(3, 3, height, width)
    pictures = maps, stack.maps.photo, stack.maps.photo_weight, inputs.slot
    ssim_slopes.launch(
        programs, *pictures, slopes, log.dssim, width, height, WEIGHTED=not stack.counts_every_pixel
    )
    exposure, gate = (
        (maps, -1.0) if inputs.exposure is None else (inputs.exposure, 1 - params.exposure_min_ssim)
    )
    rgb_gradient.launch(
        programs,
        *(*pictures, stack.maps.counted_share, slopes, log.dssim, exposure),
        *(map_gradients, log.l1, log.exposure_gradient, width, height),
        *(weight * (1 - params.lambda_dssim), weight * params.lambda_dssim, gate),
    )
