"""What a researcher adds to training from outside. See docs/extending.md and examples/."""

import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import torch
from torch import Tensor, nn

from vggs.training.densification import PaperDensification, Strategy
from vggs.training.history import LOSS_NAMES
from vggs.training.inputs import CameraModel, Loss
from vggs.training.objective import TERMS
from vggs.training.views import TrainingView
from vggs.utils.errors import VggsError
from vggs.utils.reachable import reachable


@dataclass(frozen=True)
class GaussianValue:
    """Learnt for each Gaussian, and inherited by its children."""

    channels: int = 1
    initial: float = 0.0
    learning_rate: float = 0.01


@dataclass(frozen=True, eq=False)
class AddedParameter:
    tensor: Tensor
    learning_rate: float


@dataclass(frozen=True, eq=False)
class Extensions:
    losses: Mapping[str, Loss] = field(default_factory=dict)
    """Each returns a weighted scalar."""
    values: Mapping[str, GaussianValue] = field(default_factory=dict)
    densification: Strategy = field(default_factory=PaperDensification)
    cameras: CameraModel | None = None

    def __post_init__(self) -> None:
        if taken := self.losses.keys() & {*LOSS_NAMES, *TERMS}:
            raise VggsError(f"the method has a loss named {min(taken)} already; give yours another name")
        for name, value in self.values.items():
            if not re.fullmatch(r"\w+", name, re.ASCII) or value.channels < 1:
                raise VggsError(f"the value {name!r} needs a channel, and a name of letters, digits and _")

    def set_up(
        self, views: Sequence[TrainingView], device: torch.device, seed: int, usual_rate: float
    ) -> dict[str, AddedParameter]:
        """Call each `setup(views)`, move the modules to the device, and find all that requires a gradient."""
        owners: dict[str, Any] = {**self.losses, "cameras": self.cameras}
        with torch.random.fork_rng(devices=[]):
            torch.default_generator.manual_seed(seed)
            for owner in {id(each): each for each in [*owners.values(), self.densification]}.values():
                if hasattr(owner, "setup"):
                    owner.setup(views)

        found: dict[int, tuple[str, AddedParameter]] = {}
        for prefix, owner in owners.items():
            modules = [each for each in reachable(owner) if isinstance(each, nn.Module)]
            for module in modules:
                module.to(device)
            names = (
                {id(each): name for name, each in owner.named_parameters()}
                if isinstance(owner, nn.Module)
                else {}
            )
            tensors = [
                each
                for each in reachable(owner)
                if isinstance(each, Tensor) and each.requires_grad and each.is_leaf
            ]
            for number, tensor in enumerate(tensors):
                name = f"{prefix}.{names.get(id(tensor), number)}"
                if tensor.dtype != torch.float32:
                    raise VggsError(f"the parameter {name} is {tensor.dtype}; training needs float32")
                holders = [
                    module for module in modules if any(each is tensor for each in module.parameters())
                ]
                rates: list[Any] = [
                    each.learning_rate for each in (owner, *holders, tensor) if hasattr(each, "learning_rate")
                ]
                found.setdefault(id(tensor), (name, AddedParameter(tensor, float([usual_rate, *rates][-1]))))
        return dict(found.values())
