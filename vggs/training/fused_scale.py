"""L_s and its gradient in two kernels."""

from torch import Tensor

from vggs.diff_plane_rasterization import Rasterized
from vggs.diff_plane_rasterization.footprint import load_scales
from vggs.diff_plane_rasterization.layout import LOG_SCALE
from vggs.training.history import StepLog
from vggs.utils.kernels.language import LANES, Array, add_sum, lanes, load, maximum, to_float, where
from vggs.utils.kernels.launch import kernel
from vggs.utils.kernels.vectors import add_scaled, dot, load_vector, product, store_vector


@kernel(warps=8, sums=("total", "seen"))
def sum_scales(program: int, gaussians: Array, radii: Array, total: Array, seen: Array, count: int) -> None:
    index = program * LANES + lanes(LANES)
    in_view = load(radii, index, index < count) > 0.0
    scales, smallest = load_scales(gaussians, index, count, in_view)
    add_sum(total, 0, where(in_view, dot(scales, smallest), 0.0))
    add_sum(seen, 0, to_float(in_view))


@kernel()
def add_scale_gradient(
    program: int, gaussians: Array, radii: Array, seen: Array, gradients: Array, count: int, weight: float
) -> None:
    index = program * LANES + lanes(LANES)
    in_view = load(radii, index, index < count) > 0.0
    scales, smallest = load_scales(gaussians, index, count, in_view)
    place = LOG_SCALE * count + index
    gradient = load_vector(gradients, place, count, in_view)
    gradient = add_scaled(gradient, product(scales, smallest), weight / maximum(load(seen, 0), 1.0))
    store_vector(gradients, place, count, gradient, in_view)


def scale_loss(rasterized: Rasterized, weight: float, gradients: Tensor, log: StepLog) -> None:
    """Add to the packed Gaussians' `gradients`."""
    gaussians, radii, count = rasterized.gaussians, rasterized.radii, len(rasterized.radii)
    sum_scales.over(count, gaussians, radii, log.scale, log.in_view, count)
    log.scale.div_(log.in_view.clamp(min=1))
    add_scale_gradient.over(count, gaussians, radii, log.in_view, gradients, count, weight)
