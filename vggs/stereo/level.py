"""All views at one size: their photos and planes on the device, and the launches of the kernels."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from vggs.scene.camera import Camera
from vggs.scene.views import View
from vggs.stereo.kernels import choose_planes, measure_planes
from vggs.stereo.neighbours import Overlap

_MASK_CONTRAST = 1000.0
"""Added to a colour channel inside the mask, so that no window reaches across its edge."""
_DIRECTIONS = ((1, 0), (0, 1), (-1, 0), (0, -1))
_DIAGONALS = ((1, 1), (-1, 1), (-1, -1), (1, -1))

Offsets = tuple[tuple[int, int], ...]


def rings(straight: Sequence[int], diagonal: Sequence[int]) -> Offsets:
    """Offsets at these distances along the axes, and at these along the diagonals."""
    groups = (straight, _DIRECTIONS), (diagonal, _DIAGONALS)
    return tuple(
        (x * step, y * step) for steps, directions in groups for step in steps for x, y in directions
    )


_WIDE_WINDOWS = rings((1, 3), (1, 2, 4)), rings((1, 2), (1, 2))
"""For choosing and for measuring. Wide ones tell a match from chance; narrow ones keep more detail."""
_NARROW_WINDOWS = rings((1, 3), (1, 2)), rings((1, 2), (1,))
_VOTERS = rings((1, 3, 8, 20), (2, 5, 11))


class Move(NamedTuple):
    """A plane for each pixel to try: that at an offset, the one offered, or its best so far, changed."""

    right: int = 0
    down: int = 0
    disparity: float = 0.0
    shake_px: float = 0.0
    tilt: float = 0.0
    offered: bool = False


class Measures(NamedTuple):
    """What the photos say about a view's planes, as maps (H, W)."""

    step: Tensor
    """The change of disparity that would match best."""
    precision: Tensor
    """Its inverse variance."""
    trust: Tensor
    """In [0, 1]: a neighbour's photo matches here, and its own surface agrees."""
    conflict: Tensor
    """In [0, 1]: a neighbour firmly sees past the point."""
    exposure: Tensor
    """In [0, 1]: a neighbour has the point in sight."""
    texture: Tensor
    """In [0, 1]."""
    accord: Tensor
    """In [0, 1]: a neighbour's firm surface passes through the point, whatever the photos say."""


@dataclass(eq=False)
class Sheet:
    """One view at one size."""

    camera: Camera
    overlap: Overlap
    colors: Tensor
    """(3, H, W) grey and two colour differences, in grey levels."""
    noise: float
    """The variance of grey that noise alone would give."""
    mask: Tensor | None
    planes: Tensor
    """(3, H, W), as in `planes`."""
    firmness: Tensor
    """(H, W) in [0, 1]: how far other pixels and other views may rely on each plane."""
    evidence: Tensor
    """(H, W) in [0, 1]: how sharply the photos fix each plane."""

    @property
    def unit(self) -> float:
        """Disparity times depth."""
        return self.camera.fx * self.overlap.baseline


def resized_image(image: np.ndarray, camera: Camera) -> np.ndarray:
    return cv2.resize(image, (camera.width, camera.height), interpolation=cv2.INTER_AREA)


@functools.lru_cache(256)
def _table(rows: tuple[Any, ...], dtype: torch.dtype, device: torch.device) -> tuple[Tensor, int]:
    return torch.tensor(rows, dtype=dtype, device=device), len(rows)


class Level:
    """Kernels read the neighbours from flat buffers that hold all views, whose sizes may differ."""

    def __init__(
        self,
        views: Sequence[View],
        cameras: Sequence[Camera],
        overlaps: Sequence[Overlap],
        device: torch.device,
        narrow: bool = False,
    ) -> None:
        self.device, self._windows = device, _NARROW_WINDOWS if narrow else _WIDE_WINDOWS
        self.sheets = [_sheet(*parts, device) for parts in zip(views, cameras, overlaps, strict=True)]
        self._starts = np.cumsum([0, *(camera.width * camera.height for camera in cameras)]).tolist()
        self._quads = torch.cat([_quads(sheet.colors[0]).flatten() for sheet in self.sheets])
        self._disparities, self._firmnesses = torch.zeros(2, len(self._quads), device=device)
        self._launches = 0

    def update(self, index: int, planes: Tensor, firmness: Tensor) -> None:
        """Set a view's planes, and show them to the others."""
        sheet, span = self.sheets[index], slice(*self._starts[index : index + 2])
        sheet.planes, sheet.firmness = planes, self._firmnesses[span].view_as(firmness).copy_(firmness)
        self._disparities[span] = planes[0].flatten()

    def choose(
        self,
        index: int,
        moves: Sequence[Move],
        inertia: Tensor,
        offered: Tensor,
        tether: Tensor,
        active: Tensor,
    ) -> tuple[Tensor, Tensor]:
        """Each active pixel's best plane (3, H, W), and the firmness (H, W) of the pixels that back it.

        Args:
            inertia: (H, W) the gain that it takes to leave the present depth.
            offered: (3, H, W) the planes of `Move(offered=True)`.
            tether: (3, H, W) a lowest and a highest disparity, and the cost of going beyond them.
            active: (H, W) bool.
        """
        sheet = self.sheets[index]
        chosen, backing = sheet.planes.clone(), sheet.firmness.clone()
        self._launches += 1
        choose_planes.over(
            backing.numel(),
            *self._shared_arguments(sheet),
            *_table(self._windows[0], torch.int32, self.device),
            sheet.noise,
            *_table(_VOTERS, torch.int32, self.device),
            *_table((Move(), *moves), torch.float32, self.device),
            self._launches * 1000,
            float(sheet.camera.fx),
            sheet.planes,
            sheet.firmness,
            inertia,
            offered,
            tether,
            active,
            chosen,
            backing,
        )
        return chosen, backing

    def measure(self, index: int) -> Measures:
        sheet = self.sheets[index]
        maps = torch.empty(len(Measures._fields), *sheet.firmness.shape, device=self.device)
        measure_planes.over(
            sheet.firmness.numel(),
            *self._shared_arguments(sheet),
            *_table(self._windows[1], torch.int32, self.device),
            sheet.noise,
            sheet.planes,
            maps,
        )
        return Measures(*maps)

    def _shared_arguments(self, sheet: Sheet) -> tuple[Any, ...]:
        neighbours = sheet.overlap.neighbours
        # The view itself ends each table, so that none is empty.
        others = [self.sheets[index] for index in neighbours]
        pairs = tuple(_pair(sheet, other) for other in (*others, sheet))
        sizes = [
            (self._starts[i], o.camera.width, o.camera.height)
            for i, o in zip(neighbours, others, strict=True)
        ]
        return (
            sheet.colors,
            self._quads,
            self._disparities,
            self._firmnesses,
            _table(pairs, torch.float32, self.device)[0],
            _table((*sizes, (0, 0, 0)), torch.int32, self.device)[0],
            len(others),
            sheet.camera.width,
            sheet.camera.height,
        )


def _sheet(view: View, camera: Camera, overlap: Overlap, device: torch.device) -> Sheet:
    red, green, blue = torch.tensor(resized_image(view.image, camera), device=device).permute(2, 0, 1).float()
    grey = 0.299 * red + 0.587 * green + 0.114 * blue
    colors, mask = torch.stack([grey, blue - grey, red - grey]), None
    if view.mask is not None:
        mask = torch.tensor(resized_image(view.mask * np.uint8(255), camera) > 127, device=device)
        colors[2] += _MASK_CONTRAST * mask
    # Averaging pixels removes the sensor's noise, but not the rounding to whole grey levels.
    noise = 0.3 + 1.2 * (camera.width / view.camera.width) ** 2
    return Sheet(
        camera,
        overlap,
        colors,
        noise,
        mask,
        torch.zeros_like(colors),
        torch.zeros_like(grey),
        torch.zeros_like(grey),
    )


def _quads(grey: Tensor) -> Tensor:
    """(H, W) int32 whose four bytes are the greys of the 2x2 block that starts at each pixel."""
    padded = functional.pad(grey[None], (0, 1, 0, 1), mode="replicate")[0].round().byte()
    corners = padded[:-1, :-1], padded[:-1, 1:], padded[1:, :-1], padded[1:, 1:]
    return torch.stack(corners, -1).view(torch.int32)[..., 0]


def _pair(sheet: Sheet, other: Sheet) -> tuple[float, ...]:
    """The row that `windows.landing` reads. Kernels count pixels by index, without the half."""
    half = np.array([[0, 0, 0.5], [0, 0, 0.5], [0, 0, 0]])
    relative = other.camera.world_to_camera @ np.linalg.inv(sheet.camera.world_to_camera)
    projected = (other.camera.intrinsics - half) @ relative[:3]
    homography = projected[:, :3] @ np.linalg.inv(sheet.camera.intrinsics - half)
    return (*homography.ravel().tolist(), *(projected[:, 3] / sheet.unit).tolist(), other.unit / sheet.unit)
