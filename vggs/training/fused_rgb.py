"""L_rgb and its gradient in two kernels. A program walks down a strip of one channel, blurring as it goes."""

from torch import Tensor

from vggs.arguments.optimization import OptimizationParams
from vggs.diff_plane_rasterization.layout import COLOR
from vggs.method.losses import SSIM_C1, SSIM_C2, SSIM_WINDOW
from vggs.training.schedule import SLOT, VIEW
from vggs.training.state import DSSIM, GAIN_GRADIENT, L1, OFFSET_GRADIENT
from vggs.training.views import GUIDES, PHOTO, PHOTO_WEIGHT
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
    to_int,
    unrolled,
    where,
    zeros,
)
from vggs.utils.kernels.launch import kernel
from vggs.utils.kernels.vectors import add_scaled, load_vector, store_vector

_REACH = len(SSIM_WINDOW) // 2
_STRIP_ROWS = 24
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


@kernel(warps=2, sums=("sums",))
def ssim_slopes(
    program: int, maps: Array, stack: Array, now: Array, slopes: Array, sums: Array, width: int, height: int
) -> None:
    """SSIM at each pixel, and its derivatives by the local mean, mean square and mean product."""
    channel, column, top, end = _strip(program, width, height)
    plane = width * height
    image = (COLOR + channel) * plane
    photo = (to_int(load(now, SLOT)) * GUIDES + PHOTO + channel) * plane
    xs, ys, squares, products = _empty_window(), _empty_window(), _empty_window(), _empty_window()
    dissimilarity = zeros(LANES)
    for row in range(top - _REACH, end + _REACH):
        row_x, row_y, row_squares, row_products = zeros(LANES), zeros(LANES), zeros(LANES), zeros(LANES)
        for tap in unrolled(2 * _REACH + 1):
            source = column + (tap - _REACH)
            inside = (source >= 0) & (source < width) & ((row >= 0) & (row < height))
            x = load(maps, image + row * width + source, inside)
            y = load(stack, photo + row * width + source, inside)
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
    add_sum(sums, DSSIM, dissimilarity / (3.0 * plane))


@kernel(warps=2, sums=("sums",))
def rgb_gradient(
    program: int,
    maps: Array,
    stack: Array,
    now: Array,
    slopes: Array,
    dssim: Array,
    exposure: Array,
    map_gradients: Array,
    sums: Array,
    width: int,
    height: int,
    lambda_dssim: float,
    max_exposed_dssim: float,
) -> None:
    channel, column, top, end = _strip(program, width, height)
    plane = width * height
    guides = to_int(load(now, SLOT)) * GUIDES * plane
    is_exposed = load(dssim, 0) < max_exposed_dssim
    gain = exp(load(exposure, 2 * to_int(load(now, VIEW)), is_exposed))
    offset = load(exposure, 2 * to_int(load(now, VIEW)) + 1, is_exposed)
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
        y = load(stack, guides + (PHOTO + channel) * plane + pixel, is_done)
        weight = load(stack, guides + PHOTO_WEIGHT * plane + pixel, is_done) / (3.0 * plane)
        error = gain * x + offset - y
        d_error = (1.0 - lambda_dssim) * weight * sign(error)
        d_ssim = by_mean + 2 * x * by_square + y * by_product
        store(
            map_gradients,
            (COLOR + channel) * plane + pixel,
            gain * d_error - lambda_dssim * weight * d_ssim,
            is_done,
        )
        l1 += weight * absolute(error)
        d_gain += d_error * gain * x
        d_offset += d_error
    add_sum(sums, L1, l1)
    if is_exposed:
        add_sum(sums, GAIN_GRADIENT, d_gain)
        add_sum(sums, OFFSET_GRADIENT, d_offset)


def rgb_loss(
    maps: Tensor,
    stack: Tensor,
    now: Tensor,
    exposure: Tensor,
    map_gradients: Tensor,
    sums: Tensor,
    params: OptimizationParams,
    compensate: bool,
) -> None:
    """Write the colour's gradient, and add the loss's terms and the exposure's gradient to `sums`."""
    _, height, width = maps.shape
    programs = 3 * -(-width // ssim_slopes.lanes(maps.device)) * -(-height // _STRIP_ROWS)
    slopes = maps.new_empty(3, 3, height, width)
    ssim_slopes.launch(programs, maps, stack, now, slopes, sums, width, height)
    rgb_gradient.launch(
        programs,
        *(maps, stack, now, slopes, sums[DSSIM:], exposure, map_gradients, sums, width, height),
        *(params.lambda_dssim, 1 - params.exposure_min_ssim if compensate else -1.0),
    )
