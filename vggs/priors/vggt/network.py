"""The whole network, and loading it. Modules and parameters bear the names of the official checkpoint."""

from collections.abc import Callable
from pathlib import Path
from typing import NamedTuple

import torch
from safetensors import SafetensorError, safe_open
from torch import Tensor, nn

from vggs.priors.vggt.aggregator import Aggregator
from vggs.priors.vggt.heads import CameraHead, DepthHead
from vggs.priors.vggt.sizes import FULL, TINY, Sizes
from vggs.utils.errors import VggsError
from vggs.utils.files import reading

_UNUSED_HEADS = ("point_head.", "track_head.")
"""The prefixes of the checkpoint's tensors that are skipped."""


class Outputs(NamedTuple):
    pose: Tensor
    """(S, 9), as `CameraHead` gives it."""
    depth: Tensor
    """(S, H, W)."""
    confidence: Tensor


class Vggt(nn.Module):
    def __init__(self, sizes: Sizes) -> None:
        """The parameters have shapes and no values until `fill` is called."""
        super().__init__()
        with torch.device("meta"):
            self.aggregator = Aggregator(sizes)
            self.camera_head = CameraHead(sizes)
            self.depth_head = DepthHead(sizes)

    def shapes(self) -> dict[str, tuple[int, ...]]:
        return {name: tuple(parameter.shape) for name, parameter in self.named_parameters()}

    def fill(self, read: Callable[[str], Tensor], device: torch.device, precision: torch.dtype) -> None:
        """Take the parameters by name, one at a time. The aggregator's linear layers get `precision`."""
        for prefix, module in self.named_modules():
            reduced = prefix.startswith("aggregator.") and isinstance(module, nn.Linear)
            for name, _ in list(module.named_parameters(recurse=False)):
                values = read(f"{prefix}.{name}").to(device).to(precision if reduced else torch.float32)
                setattr(module, name, nn.Parameter(values, requires_grad=False))

    @torch.inference_mode()
    def forward(self, images: Tensor) -> Outputs:
        """`images` is (S, 3, H, W), RGB in [0, 1], with sides that are multiples of 14."""
        taps = self.aggregator(images)
        # The depth head needs some 300 MB a view, and its views are independent.
        maps = [
            self.depth_head([tap[view, None] for tap in taps], *images.shape[2:])
            for view in range(len(images))
        ]
        depth, confidence = (torch.cat(parts) for parts in zip(*maps, strict=True))
        return Outputs(self.camera_head(taps[-1]), depth, confidence)


def default_precision(device: torch.device) -> torch.dtype:
    if device.type != "cuda":
        return torch.float32
    return torch.bfloat16 if torch.cuda.get_device_capability(device)[0] >= 8 else torch.float16


def load_network(path: Path, device: torch.device) -> Vggt:
    """Every parameter must be in the safetensors file, with its shape; other names are refused."""
    with reading(path, SafetensorError), safe_open(path, "pt") as file:
        names = [name for name in file.keys() if not name.startswith(_UNUSED_HEADS)]  # noqa: SIM118
        stored = {name: tuple(file.get_slice(name).get_shape()) for name in names}
        network = Vggt(TINY if stored.get("aggregator.camera_token", ())[-1:] == (TINY.width,) else FULL)
        if fault := _first_difference(stored, network.shapes()):
            raise VggsError(f"{path} is not a VGGT checkpoint: {fault}; give --vggt_weights another")
        network.fill(file.get_tensor, device, default_precision(device))
    return network


def _first_difference(stored: dict[str, tuple[int, ...]], wanted: dict[str, tuple[int, ...]]) -> str | None:
    for name, shape in wanted.items():
        if name not in stored:
            return f"it lacks {name}"
        if stored[name] != shape:
            return f"{name} has the shape {stored[name]}, not {shape}"
    return next((f"{name!r} is unknown" for name in stored if name not in wanted), None)
