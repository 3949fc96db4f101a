"""All views at one size: their photos and planes on the device, and the launches of the kernels."""

import functools
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from vggs.scene.camera import Camera
from vggs.scene.pictures import resize_mask, resize_photo
from vggs.scene.subject import Subject, find_subject
from vggs.scene.views import View
from vggs.stereo.choosing import choose_planes
from vggs.stereo.epipolar import PROBES, STRIDE, measure_drift
from vggs.stereo.measuring import measure_planes
from vggs.stereo.neighbours import Overlap
from vggs.stereo.planes import local_means
from vggs.stereo.windows import DISPARITY_STEPS
from vggs.utils.kernels.greys import pack_quads

_MASK_CONTRAST = 1000.0
"""Added to a colour channel inside the mask, so that no window reaches across its edge."""
_LOG_LEVELS = (80 * np.log1p(np.arange(256) / 20)).round().astype(np.uint8)
"""The log colour of each level. An exposure shifts these, and the offset hides the noise of dark pixels."""
_LARGEST_DISPARITY = 30_000.0
"""What fits in a word, at `DISPARITY_STEPS` to a pixel."""
_CHOOSING_TAPS = (1, 0), (1, 1), (2, 1), (2, 3)
"""A wide window tells a match from chance."""
_MEASURING_TAPS = (1, 0), (1, 1), (2, 1), (1, 2)
"""A narrow one keeps more detail."""
_DRIFT_CELLS = 64
"""Along the longer side. The drift is smooth over a few."""
_DRIFT_RIDGE = 0.001
"""The precision with which it is held to 0."""
_HALFWAY_WEIGHTS = 0.0245, -0.1359, 0.6114, 0.6114, -0.1359, 0.0245
"""Lanczos's, for the point between the middle two of six pixels."""
_VOTERS = (1, 0), (2, 2), (4, 0), (5, 5), (10, 0), (14, 14)
"""The rings of pixels that vote on a pixel's plane."""


class Move(NamedTuple):
    """A plane for each pixel to try: that at an offset, one that is offered, or its best so far, changed."""

    right: int = 0
    down: int = 0
    disparity: float = 0.0
    shake_px: float = 0.0
    tilt: float = 0.0
    offer: int = 0
    """Counted from 1."""


class Measures(NamedTuple):
    """What the photos say about a view's planes, as maps (H, W)."""

    step: Tensor
    """The change of disparity that would match best."""
    precision: Tensor
    """Its inverse variance."""
    trust: Tensor
    """In [0, 1]: a neighbour's photo matches here, and its own surface agrees."""
    conflict: Tensor
    """In [0, 1]: another view confidently sees past the point, or sees it in another colour."""
    visibility: Tensor
    """In [0, 1]: a neighbour has the point in sight."""
    texture: Tensor
    """In [0, 1]."""


@dataclass(eq=False)
class PlaneMap:
    """One view at one size."""

    camera: Camera
    overlap: Overlap
    colors: Tensor
    """(3, H, W) grey and two colour differences, in grey levels."""
    log_colors: Tensor
    """(H, W) int32, as `windows.color_mismatch` reads them."""
    noise: float
    """The variance of grey that noise alone would give."""
    mask: Tensor | None
    planes: Tensor
    """(3, H, W), as in `planes`."""
    confidence: Tensor
    """(H, W) in [0, 1]: how far other pixels and other views may rely on each plane."""
    evidence: Tensor
    """(H, W) in [0, 1]: how sharply the photos fix each plane."""
    drift: Tensor
    """(neighbours or 1, h, w) in widths of the photo: how far matches lie off their epipolar lines."""
    measures: Measures = field(init=False)
    """The latest."""

    @property
    def unit(self) -> float:
        """Disparity times depth."""
        return self.camera.fx * self.overlap.baseline

    @property
    def depth(self) -> Tensor:
        return self.unit / self.planes[0]

    def transfer(self, other: "PlaneMap") -> np.ndarray:
        """(4, 4) from (x, y, 1, disparity) here to a multiple of the same there; x and y are indices."""
        return other._projection() @ np.linalg.inv(self._projection())

    def _projection(self) -> np.ndarray:
        matrix = np.diag([1, 1, 1, self.unit])
        matrix[:3, :3] = self.camera.intrinsics - [[0, 0, 0.5], [0, 0, 0.5], [0, 0, 0]]
        return matrix @ self.camera.world_to_camera


@functools.lru_cache(256)
def _table(rows: tuple[Any, ...], dtype: torch.dtype, device: torch.device) -> Tensor:
    return torch.tensor(rows, dtype=dtype, device=device)


class Level:
    """Kernels read the other views from flat buffers that hold all views, whose sizes may differ."""

    def __init__(
        self,
        views: Sequence[View],
        cameras: Sequence[Camera],
        overlaps: Sequence[Overlap],
        device: torch.device,
    ) -> None:
        self.device = device
        self.maps = [_plane_map(*parts, device) for parts in zip(views, cameras, overlaps, strict=True)]
        self._starts = np.cumsum([0, *(camera.width * camera.height for camera in cameras)]).tolist()
        self._quads = torch.cat([_quads(each.colors[0]).flatten() for each in self.maps])
        self._log_colors = torch.cat([each.log_colors.flatten() for each in self.maps])
        self._surfaces = torch.zeros_like(self._log_colors)
        self._pairs = [self._pair_rows(each) for each in self.maps]
        self.color_offsets = [rows[:, -3:] for rows in self._pairs]
        """For each view, (witnesses + 1, 3): by how much their log colours exceed its own."""
        self._launches = 0

    def update(self, index: int, planes: Tensor, confidence: Tensor) -> None:
        """Set a view's planes, and show them to the others."""
        self.maps[index].planes, self.maps[index].confidence = planes, confidence
        steps = planes[0].clamp(0, _LARGEST_DISPARITY).mul_(DISPARITY_STEPS).int()
        words = self._surfaces[slice(*self._starts[index : index + 2])].view_as(steps)
        torch.add((confidence * 255).int(), steps, alpha=256, out=words)

    def subject(self) -> Subject:
        cameras, depths = [own.camera for own in self.maps], [own.depth for own in self.maps]
        return find_subject(cameras, depths, [own.evidence for own in self.maps])

    def choose(
        self,
        index: int,
        passes: Sequence[Sequence[Move]],
        active: Tensor,
        offers: Sequence[Tensor] = (),
        inertia: Tensor | None = None,
        band: Tensor | None = None,
    ) -> tuple[Tensor, Tensor]:
        """Each active pixel's best plane (3, H, W), and the confidence (H, W) of the pixels that back it.

        Args:
            passes: each starts from the planes that the one before has chosen.
            active: (H, W) bool.
            offers: planes (3, H, W), with disparity 0 where there is none.
            inertia: (H, W) the gain that it takes to leave the present depth.
            band: (3, H, W) a lowest and a highest disparity, and the cost of going beyond them.
        """
        own = self.maps[index]
        sources, chosen, backing = (
            torch.stack([own.planes, *offers]),
            own.planes.clone(),
            own.confidence.clone(),
        )
        inertia = torch.zeros_like(backing) if inertia is None else inertia
        band = torch.zeros_like(chosen) if band is None else band
        shared = *self._shared_arguments(index), *self._witnesses(own)
        for moves in passes:
            self._launches += 1
            sources[0] = chosen
            choose_planes.over(
                backing.numel(),
                *shared,
                _table(_CHOOSING_TAPS, torch.int32, self.device),
                _table(_VOTERS, torch.int32, self.device),
                _table((Move(), *moves), torch.float32, self.device),
                1 + len(moves),
                self._launches * 1000,
                float(own.camera.fx),
                sources,
                own.confidence,
                inertia,
                band,
                active,
                chosen,
                backing,
            )
        return chosen, backing

    def measure(self, index: int) -> Measures:
        own = self.maps[index]
        maps = torch.empty(len(Measures._fields), *own.confidence.shape, device=self.device)
        measure_planes.over(
            own.confidence.numel(),
            *self._shared_arguments(index),
            *self._witnesses(own),
            _table(_MEASURING_TAPS, torch.int32, self.device),
            own.planes,
            maps,
        )
        return Measures(*maps)

    def follow_drift(self, index: int) -> None:
        """Measure anew how far the view's matches lie off their epipolar lines."""
        own = self.maps[index]
        rows, columns = own.evidence[::STRIDE, ::STRIDE].shape
        sums = torch.zeros(len(own.drift) * 2, rows, columns, device=self.device)
        measure_drift.over(
            rows * columns,
            *self._shared_arguments(index),
            _table(_MEASURING_TAPS, torch.int32, self.device),
            _table(PROBES, torch.float32, self.device),
            own.planes,
            own.evidence,
            sums,
        )
        sums = local_means(sums, max(1, max(rows, columns) // _DRIFT_CELLS))
        own.drift = sums[::2] / (sums[1::2] + _DRIFT_RIDGE) / own.camera.width

    def _witnesses(self, own: PlaneMap) -> tuple[Any, ...]:
        return self._surfaces, self._log_colors, len(own.overlap.witnesses)

    def _pair_rows(self, own: PlaneMap) -> Tensor:
        """The rows that `windows.landing` reads. The view itself ends the table, so that it is not empty."""
        transfers = [own.transfer(self.maps[other]) for other in own.overlap.witnesses] + [np.eye(4)]
        rows = [[*matrix[:3, :3].ravel(), *matrix[:, 3], 0, 0, 0] for matrix in transfers]
        return torch.tensor(rows, dtype=torch.float32, device=self.device)

    def _shared_arguments(self, index: int) -> tuple[Any, ...]:
        own = self.maps[index]
        layouts = tuple(
            (self._starts[other], self.maps[other].camera.width, self.maps[other].camera.height)
            for other in (*own.overlap.witnesses, index)
        )
        return (
            own.colors,
            self._quads,
            self._pairs[index],
            _table(layouts, torch.int32, self.device),
            functional.interpolate(own.drift[None], own.evidence.shape, mode="bilinear")[0].mul_(
                own.camera.width
            ),
            len(own.overlap.neighbours),
            own.camera.width,
            own.camera.height,
            own.noise,
        )


def _plane_map(view: View, camera: Camera, overlap: Overlap, device: torch.device) -> PlaneMap:
    photo = resize_photo(view.image, (camera.width, camera.height))
    red, green, blue = torch.tensor(photo, device=device).permute(2, 0, 1).float()
    grey = 0.299 * red + 0.587 * green + 0.114 * blue
    colors, mask = torch.stack([grey, blue - grey, red - grey]), None
    if view.mask is not None:
        mask = torch.tensor(resize_mask(view.mask, (camera.width, camera.height)), device=device)
        colors[2] += _MASK_CONTRAST * mask
    # Averaging pixels removes the sensor's noise, but not the rounding to whole grey levels.
    noise = 0.3 + 1.2 * (camera.width / view.camera.width) ** 2
    log_colors = torch.tensor(_log_colors(photo), device=device)
    unknown = torch.zeros_like(colors), torch.zeros_like(grey), torch.zeros_like(grey)
    return PlaneMap(
        camera,
        overlap,
        colors,
        log_colors,
        noise,
        mask,
        *unknown,
        grey.new_zeros(len(overlap.neighbours) or 1, 1, 1),
    )


def _log_colors(photo: np.ndarray) -> np.ndarray:
    """(H, W) int32 whose bytes are three log colours, and the range of green among the adjacent pixels."""
    logs = cv2.LUT(photo, _LOG_LEVELS)
    contrast = cv2.morphologyEx(cv2.extractChannel(logs, 1), cv2.MORPH_GRADIENT, np.ones((3, 3), np.uint8))
    return np.dstack([logs, contrast.clip(max=127)]).view(np.int32)[..., 0]


def _quads(grey: Tensor) -> Tensor:
    """(2H, 2W) int32 whose four bytes are the greys of the 2x2 block that starts at each half pixel.

    Bilinear samples of the pixels themselves would be blurred more between them, which biases matches.
    """
    for dim in (0, 1):
        size = grey.shape[dim]
        padded = functional.pad(grey[None], (3, 3, 0, 0) if dim else (0, 0, 3, 3), mode="replicate")[0]
        halfway = torch.zeros_like(grey)
        for shift, weight in enumerate(_HALFWAY_WEIGHTS, 1):
            halfway.add_(padded.narrow(dim, shift, size), alpha=weight)
        grey = torch.stack([grey, halfway], dim + 1).flatten(dim, dim + 1)
    return pack_quads(grey.clamp_(0, 255))
