"""The end of a step: L_s, the statistics for densification, Adam, and the history.

`control` holds the current step, and the first step whose pairs overflowed, or 0. After an
overflow these kernels change nothing, so that the host can grow the buffers and redo the steps.
"""

from math import log

import torch
from torch import Tensor

from vggs.arguments.optimization import OptimizationParams
from vggs.diff_plane_rasterization import layout
from vggs.diff_plane_rasterization.footprint import load_scales
from vggs.diff_plane_rasterization.layout import (
    LOG_SCALE,
    SCREEN_ABSOLUTE_GRADIENT,
    SCREEN_GRADIENT,
    SCREEN_OBSERVED,
)
from vggs.training.schedule import CORRECTIONS, EXPOSURE_CORRECTIONS, POSITION_RATE, UPDATES, VIEW
from vggs.training.state import (
    ABSOLUTE_GRADIENT_SUM,
    GAIN_GRADIENT,
    GRADIENT_SUM,
    IN_VIEW,
    LARGEST_RADIUS,
    PAIRS,
    SCALE,
    STEPS_IN_VIEW,
    TrainingState,
)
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
    minimum,
    sqrt,
    store,
    to_float,
    to_int,
    where,
)
from vggs.utils.kernels.launch import kernel
from vggs.utils.kernels.vectors import add_scaled, dot, load_vector, product, store_vector

CURRENT_STEP, OVERFLOW_STEP = 0, 1
_ADAM_RUNS = 4
_NO_CEILING = 3e38


@kernel(warps=1)
def note_pairs(program: int, pairs: Array, sums: Array, control: Array, capacity: int) -> None:
    store(sums, PAIRS, load(pairs, 0))
    if (load(pairs, 0) > capacity) & (load(control, OVERFLOW_STEP) == 0):
        store(control, OVERFLOW_STEP, load(control, CURRENT_STEP))


@formula
def _screen_norm(screen: Array, index: Value, count: int, mask: Value, width: int, height: int) -> Value:
    """In units where the image spans [-1, 1]."""
    x, y = load(screen, index, mask) * (0.5 * width), load(screen, index + count, mask) * (0.5 * height)
    return sqrt(x * x + y * y)


@formula
def _increase(array: Array, index: Value, value: Value, mask: Value) -> None:
    store(array, index, load(array, index, mask) + value, mask)


@kernel(warps=8, sums=("sums",))
def gather_statistics(
    program: int,
    gaussians: Array,
    radii: Array,
    screen: Array,
    control: Array,
    statistics: Array,
    sums: Array,
    count: int,
    width: int,
    height: int,
) -> None:
    index = program * LANES + lanes(LANES)
    radius = load(radii, index, index < count)
    in_view = radius > 0.0
    scales, smallest = load_scales(gaussians, index, count, in_view)
    add_sum(sums, SCALE, where(in_view, dot(scales, smallest), 0.0))
    add_sum(sums, IN_VIEW, to_float(in_view))

    counts = in_view & (load(control, OVERFLOW_STEP) == 0)
    plain = _screen_norm(screen, SCREEN_GRADIENT * count + index, count, counts, width, height)
    summed = _screen_norm(screen, SCREEN_ABSOLUTE_GRADIENT * count + index, count, counts, width, height)
    _increase(statistics, GRADIENT_SUM * count + index, plain, counts)
    _increase(statistics, ABSOLUTE_GRADIENT_SUM * count + index, summed, counts)
    _increase(statistics, STEPS_IN_VIEW * count + index, 1.0, counts)
    observed = load(screen, SCREEN_OBSERVED * count + index, counts) > 0.0
    largest = LARGEST_RADIUS * count + index
    store(statistics, largest, maximum(load(statistics, largest, observed), radius), observed)


@kernel()
def add_scale_gradient(
    program: int, gaussians: Array, radii: Array, sums: Array, gradients: Array, count: int, weight: float
) -> None:
    index = program * LANES + lanes(LANES)
    in_view = load(radii, index, index < count) > 0.0
    scales, smallest = load_scales(gaussians, index, count, in_view)
    place = LOG_SCALE * count + index
    gradient = load_vector(gradients, place, count, in_view)
    store_vector(
        gradients,
        place,
        count,
        add_scaled(gradient, product(scales, smallest), weight / load(sums, IN_VIEW)),
        in_view,
    )


@formula
def _adam(
    values: Array,
    moments: Array,
    index: Value,
    stride: int,
    mask: Value,
    gradient: Value,
    rule: tuple[Value, ...],
) -> None:
    rate, beta1, beta2, epsilon, correction1, correction2, ceiling = rule
    first = beta1 * load(moments, index, mask) + (1.0 - beta1) * gradient
    second = beta2 * load(moments, stride + index, mask) + (1.0 - beta2) * gradient * gradient
    # The moments of hidden Gaussians would decay into denormal numbers, which are slow on CPUs.
    first, second = where(absolute(first) < 1e-30, 0.0, first), where(second < 1e-36, 0.0, second)
    change = (rate / correction1) * first / (sqrt(second / correction2) + epsilon)
    store(moments, index, first, mask)
    store(moments, stride + index, second, mask)
    store(values, index, minimum(ceiling, load(values, index, mask) - change), mask)


@formula
def _updates(now: Array, control: Array) -> Value:
    return (load(now, UPDATES) > 0.0) & (load(control, OVERFLOW_STEP) == 0)


@kernel()
def adam(
    program: int,
    gaussians: Array,
    moments: Array,
    gradients: Array,
    rates: Array,
    now: Array,
    control: Array,
    count: int,
    stride: int,
    beta1: float,
    beta2: float,
    epsilon: float,
    max_log_scale: float,
) -> None:
    across = (count + _ADAM_RUNS * LANES - 1) // (_ADAM_RUNS * LANES)
    row = program // across
    rate = where(row < LOG_SCALE, load(now, POSITION_RATE), load(rates, row))
    ceiling = where((row >= LOG_SCALE) & (row < LOG_SCALE + 3), max_log_scale, _NO_CEILING)
    rule = (rate, beta1, beta2, epsilon, load(now, CORRECTIONS), load(now, CORRECTIONS + 1), ceiling)
    if _updates(now, control):
        for run in range(_ADAM_RUNS):
            column = (program % across * _ADAM_RUNS + run) * LANES + lanes(LANES)
            index, exists = row * count + column, column < count
            _adam(gaussians, moments, index, stride, exists, load(gradients, index, exists), rule)


@kernel(warps=1)
def adam_on_exposure(
    program: int,
    exposure: Array,
    moments: Array,
    sums: Array,
    now: Array,
    control: Array,
    count: int,
    rate: float,
    beta1: float,
    beta2: float,
) -> None:
    index = program * LANES + lanes(LANES)
    gradient = load(sums, GAIN_GRADIENT + index % 2, index // 2 == to_int(load(now, VIEW)))
    rule = (
        rate,
        beta1,
        beta2,
        1e-8,
        load(now, EXPOSURE_CORRECTIONS),
        load(now, EXPOSURE_CORRECTIONS + 1),
        _NO_CEILING,
    )
    _adam(exposure, moments, index, count, (index < count) & _updates(now, control), gradient, rule)


@kernel(warps=1)
def record_step(program: int, sums: Array, history: Array, control: Array, columns: int) -> None:
    step = load(control, CURRENT_STEP)
    for first in range(0, columns, LANES):
        column = first + lanes(LANES)
        value = load(sums, column, column < columns)
        value = where(column == SCALE, value / maximum(load(sums, IN_VIEW), 1.0), value)
        store(history, step * columns + column, value, column < columns)
    store(control, CURRENT_STEP, step + 1)


def learning_rates(params: OptimizationParams) -> Tensor:
    """By packed row. The means' rate is in the schedule."""
    rates = torch.full((layout.gaussian_rows(3),), params.feature_rest_lr)
    rates[layout.LOG_SCALE : layout.QUATERNION] = params.scaling_lr
    rates[layout.QUATERNION : layout.OPACITY_LOGIT] = params.rotation_lr
    rates[layout.OPACITY_LOGIT] = params.opacity_lr
    rates[layout.HARMONICS : layout.HARMONICS + 3] = params.feature_lr
    return rates


def update_gaussians(
    state: TrainingState,
    gradients: Tensor,
    rates: Tensor,
    now: Tensor,
    control: Tensor,
    params: OptimizationParams,
) -> None:
    """Adam on the rows that have gradients; for harmonics not yet in use it would change nothing."""
    rows, count = gradients.shape
    adam.launch(
        rows * -(-count // (_ADAM_RUNS * adam.lanes(gradients.device))),
        *(state.packed, state.moments, gradients, rates, now, control, count, state.packed.numel()),
        *(params.adam_beta1, params.adam_beta2, params.adam_epsilon),
        log(params.max_scale) if params.max_scale else _NO_CEILING,
    )


def update_exposure(
    exposure: Tensor, sums: Tensor, now: Tensor, control: Tensor, params: OptimizationParams
) -> None:
    count, rule = exposure[0].numel(), (params.exposure_lr, params.adam_beta1, params.exposure_beta2)
    adam_on_exposure.over(count, exposure[0], exposure[1:], sums, now, control, count, *rule)
