"""The views at training size, on the device, stacked so that a captured step can pick any of them."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import groupby
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import interpolate, normalize

from vggs.method.losses import edge_weight
from vggs.scene.camera import Camera
from vggs.scene.surface import Surface, resample_surface
from vggs.scene.views import View
from vggs.utils.filters import dilated
from vggs.utils.kernels.greys import pack_quads

_EDGE_SLOPE = 6.0
"""Where a surface's depth changes by more than this many pixel widths in a pixel, it has an edge."""


class ViewMaps(NamedTuple):
    """What the losses hold a view to. Those of a stack have one more axis in front, for its views."""

    photo: Tensor
    """(3, H, W) in [0, 1]."""
    photo_weight: Tensor
    """(H, W): 1 where L_rgb and L_ncc count a pixel."""
    counted_share: Tensor
    """(): the mean of `photo_weight`."""
    edge_weight: Tensor
    """(H, W) for L_svgeom."""
    prior_depth: Tensor
    """(H, W)."""
    prior_normal: Tensor
    """(3, H, W)."""
    target_depth: Tensor
    """(H, W) for L_depth."""
    target_weight: Tensor
    """(H, W). It sums to 1, or to 0 while the view has no target."""
    grey_quads: Tensor
    """(h, w) int32, as `pack_quads` makes them: the photo at the size at which L_ncc compares patches."""


@dataclass(frozen=True, eq=False)
class ViewStack:
    """Views of one size."""

    maps: ViewMaps
    width: int
    height: int
    counts_every_pixel: bool

    @classmethod
    def empty(
        cls, views: int, sizes: tuple[int, int, int, int], whole: bool, device: torch.device
    ) -> "ViewStack":
        """`sizes` are the width and height in training, and those of the grey photos."""
        width, height, grey_width, grey_height = sizes
        shapes = dict.fromkeys(("photo", "prior_normal"), (3, height, width)) | {"counted_share": ()}
        maps = [
            torch.zeros(views, *shapes.get(name, (height, width)), device=device)
            for name in ViewMaps._fields[:-1]
        ]
        greys = torch.zeros(views, grey_height, grey_width, dtype=torch.int32, device=device)
        return cls(ViewMaps._make([*maps, greys]), width, height, whole)


@dataclass(frozen=True, eq=False)
class TrainingView:
    source: View
    camera: Camera
    stack: ViewStack
    slot: int

    @property
    def name(self) -> str:
        return self.source.name

    @property
    def maps(self) -> ViewMaps:
        return ViewMaps(*(stacked[self.slot] for stacked in self.stack.maps))

    def set_target(self, depth: Tensor, weight: Tensor) -> None:
        self.maps.target_depth.copy_(depth)
        self.maps.target_weight.copy_(weight / weight.sum().clamp(min=1e-12))


def resize_map(values: np.ndarray, camera: Camera, device: torch.device, mode: str = "bilinear") -> Tensor:
    """(C, H, W) float32 at the camera's size, from (h, w) or (h, w, C)."""
    planes = torch.tensor(np.atleast_3d(values), device=device).permute(2, 0, 1).float()
    return interpolate(planes[None], (camera.height, camera.width), mode=mode, antialias=True)[0]


def load_photo(view: View, camera: Camera, device: torch.device) -> Tensor:
    return resize_map(view.image, camera, device, "bicubic").div_(255).clamp_(0, 1)


def load_grey(view: View, camera: Camera, device: torch.device) -> Tensor:
    red, green, blue = load_photo(view, camera, device)
    return 0.299 * red + 0.587 * green + 0.114 * blue


def stack_views(
    views: Sequence[View], cameras: Sequence[Camera], device: torch.device, surfaces: Sequence[Surface] = ()
) -> list[TrainingView]:
    """`cameras` give each view's training size and pose. `surfaces`, if any, stand in for the priors."""

    greys = [surface.camera for surface in surfaces] or cameras

    def size(index: int) -> tuple[int, int, int, int]:
        return cameras[index].width, cameras[index].height, greys[index].width, greys[index].height

    stacked: dict[int, TrainingView] = {}
    for sizes, group in groupby(sorted(range(len(views)), key=size), size):
        members = list(group)
        most = max(
            1, 2**31 // max(3 * sizes[0] * sizes[1], sizes[2] * sizes[3]) - 1
        )  # Kernels index with 32 bits.
        for first in range(0, len(members), most):
            batch = members[first : first + most]
            stack = ViewStack.empty(
                len(batch), sizes, not surfaces or all(views[index].mask is None for index in batch), device
            )
            stacked |= {
                index: TrainingView(views[index], cameras[index], stack, slot)
                for slot, index in enumerate(batch)
            }
    for index, view in stacked.items():
        maps = view.maps
        maps.photo.copy_(load_photo(view.source, view.camera, device))
        maps.edge_weight.copy_(edge_weight(maps.photo))
        maps.grey_quads.copy_(pack_quads(load_grey(view.source, greys[index], device) * 255))
        if surfaces:
            _guide_by_surface(view, surfaces[index])
        else:
            _guide_by_prior(view)
        maps.counted_share.copy_(maps.photo_weight.mean())
    return [stacked[index] for index in range(len(views))]


def _guide_by_prior(view: TrainingView) -> None:
    maps, prior = view.maps, view.source.prior
    maps.photo_weight.fill_(1)
    if prior is not None:
        maps.prior_depth.copy_(resize_map(prior.depth, view.camera, maps.photo.device)[0])
    if prior is not None and prior.normal is not None:
        maps.prior_normal.copy_(normalize(resize_map(prior.normal, view.camera, maps.photo.device), dim=0))


def _guide_by_surface(view: TrainingView, surface: Surface) -> None:
    """Make the surface the view's target, and silence the geometry losses where it is unknown or has an edge.

    What lies outside a mask is left out of the model altogether.
    """
    maps, surface = view.maps, resample_surface(surface, view.camera)
    depth = surface.depth
    farthest, nearest = dilated(torch.stack([depth, -depth]), 1)
    is_smooth = (depth > 0) & (farthest + nearest < 2 * _EDGE_SLOPE * depth / view.camera.fx)
    mask = view.source.mask
    maps.photo_weight.copy_(
        torch.ones_like(depth) if mask is None else resize_map(mask, view.camera, depth.device)[0] > 0
    )
    maps.edge_weight.mul_(is_smooth)
    maps.prior_depth.copy_(depth)
    maps.prior_normal.copy_(surface.normal * is_smooth)
    view.set_target(depth, surface.weight * is_smooth)
