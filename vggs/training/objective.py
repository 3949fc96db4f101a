"""The method's objective: each loss of `vggs.method`, what it is given, and its weight."""

from collections.abc import Callable
from dataclasses import dataclass

from torch import Tensor

from vggs.arguments.optimization import OptimizationParams
from vggs.gaussian_renderer import Rendering
from vggs.method import losses, multi_view
from vggs.method.consistency import RenderedView
from vggs.training.inputs import Loss, StepInputs


def rgb(rendering: Rendering, inputs: StepInputs) -> Tensor:
    photo, weight, params, exposed = inputs.photo, inputs.photo_weight, inputs.params, None
    if inputs.exposure is not None:
        exposed = losses.compensated(
            rendering.color, photo, weight, inputs.exposure, params.exposure_min_ssim
        )
        exposed = losses.counted(exposed, photo, weight)
    return losses.rgb_loss(
        losses.counted(rendering.color, photo, weight), photo, params.lambda_dssim, exposed
    )


def scale(rendering: Rendering, inputs: StepInputs) -> Tensor:
    return losses.scale_loss(inputs.gaussians.scales, rendering.radii > 0)


def single_view(rendering: Rendering, inputs: StepInputs) -> Tensor:
    return losses.single_view_loss(rendering.depth_normal, rendering.normal, inputs.edge_weight)


def normal(rendering: Rendering, inputs: StepInputs) -> Tensor:
    return losses.normal_loss(rendering.depth_normal, inputs.prior_normal)


def rdc(rendering: Rendering, inputs: StepInputs) -> Tensor:
    return losses.relative_depth_loss(
        rendering.depth, inputs.prior_depth, inputs.offset, inputs.params.rdc_margin
    )


def depth(rendering: Rendering, inputs: StepInputs) -> Tensor:
    return losses.depth_loss(rendering.depth, inputs.target_depth, inputs.target_weight)


def ncc(rendering: Rendering, inputs: StepInputs) -> Tensor:
    view = RenderedView(inputs.camera, rendering.depth, rendering.normal, rendering.distance, inputs.grey)
    other, params = inputs.neighbour, inputs.params
    neighbour = other.camera, other.grey, other.target_depth
    return multi_view.ncc_loss(
        view, inputs.photo_weight, *neighbour, inputs.offset, params.ncc_radius, params.least_ncc
    )


@dataclass(frozen=True)
class Term:
    loss: Loss
    weight: Callable[[OptimizationParams], float] = lambda params: 1.0
    after_warm_up: bool = False


TERMS = {
    "rgb": Term(rgb),
    "scale": Term(scale, lambda params: params.scale_loss_weight),
    "single_view": Term(single_view, lambda params: params.single_view_weight, after_warm_up=True),
    "normal": Term(
        normal, lambda params: params.single_view_weight * params.weight_normal, after_warm_up=True
    ),
    "rdc": Term(rdc, lambda params: params.weight_rdc, after_warm_up=True),
    "depth": Term(depth, lambda params: params.weight_depth, after_warm_up=True),
    "ncc": Term(ncc, lambda params: params.weight_ncc, after_warm_up=True),
}
"""Training minimises the weighted sum of these and of any added losses."""
