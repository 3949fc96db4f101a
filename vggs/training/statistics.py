"""What densification goes by, gathered at every step."""

from typing import NamedTuple

from torch import Tensor

from vggs.diff_plane_rasterization import Rasterized
from vggs.diff_plane_rasterization.layout import SCREEN_ABSOLUTE_GRADIENT, SCREEN_GRADIENT, SCREEN_OBSERVED
from vggs.utils.kernels.language import LANES, Array, Value, formula, lanes, load, maximum, sqrt, store
from vggs.utils.kernels.launch import kernel


class Statistics(NamedTuple):
    """(N,) each. Gradients are of the means on the screen, in units where the image spans [-1, 1]."""

    gradient_sum: Tensor
    absolute_gradient_sum: Tensor
    """With each pixel's share made positive first, so that a blur across an edge does not cancel."""
    steps_in_view: Tensor
    largest_radius: Tensor
    """In pixels, while observed."""

    def gather(self, rasterized: Rasterized, overflow: Tensor) -> None:
        """Add a rendering whose backward pass is done."""
        count, (_, height, width) = len(rasterized.radii), rasterized.maps.shape
        _gather.over(count, rasterized.radii, rasterized.screen, overflow, *self, count, width, height)


@formula
def _screen_norm(screen: Array, index: Value, count: int, mask: Value, width: int, height: int) -> Value:
    x, y = load(screen, index, mask) * (0.5 * width), load(screen, index + count, mask) * (0.5 * height)
    return sqrt(x * x + y * y)


@formula
def _increase(array: Array, index: Value, value: Value, mask: Value) -> None:
    store(array, index, load(array, index, mask) + value, mask)


@kernel(warps=8)
def _gather(
    program: int,
    radii: Array,
    screen: Array,
    overflow: Array,
    gradient_sum: Array,
    absolute_gradient_sum: Array,
    steps_in_view: Array,
    largest_radius: Array,
    count: int,
    width: int,
    height: int,
) -> None:
    index = program * LANES + lanes(LANES)
    radius = load(radii, index, index < count)
    counts = (radius > 0.0) & (load(overflow, 0) == 0)
    plain = _screen_norm(screen, SCREEN_GRADIENT * count + index, count, counts, width, height)
    summed = _screen_norm(screen, SCREEN_ABSOLUTE_GRADIENT * count + index, count, counts, width, height)
    _increase(gradient_sum, index, plain, counts)
    _increase(absolute_gradient_sum, index, summed, counts)
    _increase(steps_in_view, index, 1.0, counts)
    observed = load(screen, SCREEN_OBSERVED * count + index, counts) > 0.0
    store(largest_radius, index, maximum(load(largest_radius, index, observed), radius), observed)
