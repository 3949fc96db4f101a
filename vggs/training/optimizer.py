"""Adam. Unlike PyTorch's, it can skip a step without the host knowing, as `Counters` needs."""

from collections.abc import Mapping
from dataclasses import dataclass
from math import log

import torch
from torch import Tensor

from vggs.arguments.optimization import OptimizationParams
from vggs.scene.gaussians import Gaussians
from vggs.training.schedule import StepPlan
from vggs.training.state import TrainingState
from vggs.utils.kernels.language import LANES, Array, absolute, lanes, load, minimum, sqrt, store, where
from vggs.utils.kernels.launch import kernel

_RUNS = 4
"""Runs of lanes to a program."""
_NO_CEILING = 3e38
"""About the largest float32."""
_USUAL_EPSILON = 1e-8
"""PyTorch's, for parameters that are not the Gaussians'."""


@dataclass(frozen=True, eq=False)
class _Rule:
    rates: Tensor
    """(rows,)."""
    ceilings: Tensor
    """(rows,)."""
    beta2: float
    epsilon: float


class Adam:
    """Parameters are named as in `Step.parameters`."""

    def __init__(
        self, state: TrainingState, params: OptimizationParams, added_rates: Mapping[str, float]
    ) -> None:
        self.state, self.beta1 = state, params.adam_beta1
        # One Gaussian's worth of each, so that they are set by name.
        rates = Gaussians(state.packed.new_full((len(state.packed), 1), params.feature_rest_lr))
        rates.log_scales.fill_(params.scaling_lr)
        rates.quaternions.fill_(params.rotation_lr)
        rates.opacity_logits.fill_(params.opacity_lr)
        rates.harmonics[:, 0].fill_(params.feature_lr)
        self._position_rates = rates.means
        ceilings = Gaussians(torch.full_like(rates.packed, _NO_CEILING))
        if params.max_scale:
            ceilings.log_scales.fill_(log(params.max_scale))

        def uniform(rate: float, beta2: float, epsilon: float) -> _Rule:
            return _Rule(
                state.packed.new_full((1,), rate), state.packed.new_full((1,), _NO_CEILING), beta2, epsilon
            )

        self._rules = {
            "gaussians": _Rule(rates.packed, ceilings.packed, params.adam_beta2, params.adam_epsilon),
            "exposure": uniform(params.exposure_lr, params.exposure_beta2, _USUAL_EPSILON),
        }
        for name, rate in added_rates.items():
            epsilon = params.adam_epsilon if name.startswith("values.") else _USUAL_EPSILON
            self._rules[name] = uniform(rate, params.adam_beta2, epsilon)

    def update(self, gradients: Mapping[str, Tensor], plan: StepPlan, overflow: Tensor) -> None:
        """The Gaussians' gradient may lack the rows of harmonics that are not in use yet."""
        self._position_rates.copy_(plan.position_rate)
        for name, gradient in gradients.items():
            (values, moments), rule = self._tensors(name), self._rules[name]
            rows = len(gradient) if name == "gaussians" else 1
            count, corrections = gradient.numel() // rows, plan.corrections
            if name == "exposure":
                corrections = plan.exposure_corrections
            _adam.launch(
                rows * -(-count // (_RUNS * _adam.lanes(values.device))),
                *(values, *moments, gradient.contiguous(), rule.rates, rule.ceilings),
                *(corrections, plan.updates, overflow, count, self.beta1, rule.beta2, rule.epsilon),
            )

    def _tensors(self, name: str) -> tuple[Tensor, Tensor]:
        if name == "gaussians":
            return self.state.packed, self.state.moments
        kind, _, key = name.partition(".")
        stacked = getattr(self.state, kind)[key] if key else getattr(self.state, kind)
        return stacked[0], stacked[1:]


@kernel()
def _adam(
    program: int,
    values: Array,
    first_moments: Array,
    second_moments: Array,
    gradients: Array,
    rates: Array,
    ceilings: Array,
    corrections: Array,
    updates: Array,
    overflow: Array,
    count: int,
    beta1: float,
    beta2: float,
    epsilon: float,
) -> None:
    across = (count + _RUNS * LANES - 1) // (_RUNS * LANES)
    row = program // across
    rate, ceiling, correction = (
        load(rates, row) / load(corrections, 0),
        load(ceilings, row),
        load(corrections, 1),
    )
    if (load(updates, 0) > 0.0) & (load(overflow, 0) == 0):
        for run in range(_RUNS):
            column = (program % across * _RUNS + run) * LANES + lanes(LANES)
            index, exists = row * count + column, column < count
            gradient = load(gradients, index, exists)
            first = beta1 * load(first_moments, index, exists) + (1.0 - beta1) * gradient
            second = beta2 * load(second_moments, index, exists) + (1.0 - beta2) * gradient * gradient
            # The moments of hidden Gaussians would decay into denormal numbers, which are slow on CPUs.
            first, second = where(absolute(first) < 1e-30, 0.0, first), where(second < 1e-36, 0.0, second)
            change = rate * first / (sqrt(second / correction) + epsilon)
            store(first_moments, index, first, exists)
            store(second_moments, index, second, exists)
            store(values, index, minimum(ceiling, load(values, index, exists) - change), exists)
