"""The views at training size, on the device, stacked so that a captured step can pick any of them."""

from dataclasses import dataclass
from itertools import groupby

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import interpolate, normalize

from vggs.method.losses import edge_weight
from vggs.scene.camera import Camera
from vggs.scene.views import View

# The planes of a view's guides.
PHOTO, PHOTO_WEIGHT, EDGE_WEIGHT, PRIOR_DEPTH, PRIOR_NORMAL, TARGET, TARGET_WEIGHT, GUIDES = (
    0,
    3,
    4,
    5,
    6,
    9,
    10,
    11,
)


@dataclass(frozen=True, eq=False)
class TrainingView:
    source: View
    camera: Camera
    stack: Tensor
    """(views, GUIDES, H, W), shared by the views of this size."""
    slot: int

    @property
    def guides(self) -> Tensor:
        return self.stack[self.slot]

    def set_target(self, depth: Tensor, weight: Tensor) -> None:
        self.guides[TARGET] = depth
        self.guides[TARGET_WEIGHT] = weight / weight.sum().clamp(min=1e-12)


def resize_map(values: np.ndarray, camera: Camera, device: torch.device, mode: str = "bilinear") -> Tensor:
    """(C, H, W) float32 at the camera's size, from (h, w) or (h, w, C)."""
    planes = torch.tensor(np.atleast_3d(values), device=device).permute(2, 0, 1).float()
    return interpolate(planes[None], (camera.height, camera.width), mode=mode, antialias=True)[0]


def load_photo(view: View, camera: Camera, device: torch.device) -> Tensor:
    return resize_map(view.image, camera, device, "bicubic").div_(255).clamp_(0, 1)


def stack_views(views: list[View], cameras: list[Camera], device: torch.device) -> list[TrainingView]:
    """`cameras` give each view's training size and pose."""

    def size(index: int) -> tuple[int, int]:
        return cameras[index].height, cameras[index].width

    stacked: dict[int, TrainingView] = {}
    for (height, width), group in groupby(sorted(range(len(views)), key=size), size):
        members = list(group)
        most = max(1, 2**31 // (GUIDES * height * width) - 1)  # Kernels index with 32 bits.
        for first in range(0, len(members), most):
            batch = members[first : first + most]
            stack = torch.zeros(len(batch), GUIDES, height, width, device=device)
            stacked |= {
                index: TrainingView(views[index], cameras[index], stack, slot)
                for slot, index in enumerate(batch)
            }
    for view in stacked.values():
        _fill_guides(view, device)
    return [stacked[index] for index in range(len(views))]


def _fill_guides(view: TrainingView, device: torch.device) -> None:
    photo, prior = load_photo(view.source, view.camera, device), view.source.prior
    view.guides[PHOTO : PHOTO + 3] = photo
    view.guides[PHOTO_WEIGHT] = 1
    view.guides[EDGE_WEIGHT] = edge_weight(photo)
    if prior is not None:
        view.guides[PRIOR_DEPTH] = resize_map(prior.depth, view.camera, device)[0]
    if prior is not None and prior.normal is not None:
        view.guides[PRIOR_NORMAL : PRIOR_NORMAL + 3] = normalize(
            resize_map(prior.normal, view.camera, device), dim=0
        )
