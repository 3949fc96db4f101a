"""Carrying matched planes from view to view, so that what one pair of photos has found, all get to try."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from vggs.scene.camera import transform
from vggs.stereo.level import Level, PlaneMap
from vggs.stereo.planes import pixel_centres

_CELL = 2
"""One pixel of each square this wide is carried, and serves such a square where it lands."""
_MATCHED = 0.3
"""The evidence of a pixel that is carried."""
_COLOR_SAMPLES = 2000
"""Of each pair of views, to compare their exposures."""


class Matches(NamedTuple):
    """N matched pixels of one view."""

    points: Tensor
    """(3, N) x, y and disparity."""
    planes: Tensor
    """(3, N) disparity at pixel (0, 0), and its slopes."""
    log_colors: Tensor
    """(N,)."""


def matches_of(own: PlaneMap) -> Matches:
    rows, columns = (own.evidence[::_CELL, ::_CELL] > _MATCHED).nonzero().T * _CELL
    pixels = rows * own.camera.width + columns
    disparity, slope_x, slope_y = (values.flatten().index_select(0, pixels) for values in own.planes)
    planes = torch.stack([disparity - slope_x * columns - slope_y * rows, slope_x, slope_y])
    return Matches(torch.stack([columns, rows, disparity]), planes, own.log_colors.flatten()[pixels])


def carried_planes(level: Level, index: int, matches: Sequence[Matches]) -> Tensor:
    """(3, H, W) the nearest of the other views' planes that lands on each pixel; 0 where none does.

    On the way it measures how their exposures differ from this view's.
    """
    own = level.maps[index]
    height, width = own.confidence.shape
    down, across = -(-height // _CELL), -(-width // _CELL)
    # A key holds a disparity's bits above the number of its plane. Plane 0 and the last cell are for none.
    keys = torch.zeros(down * across + 1, dtype=torch.int64, device=level.device)
    landed, count = [own.planes.new_zeros(3, 1)], 1
    for slot, other in enumerate(own.overlap.witnesses):
        transfer = level.maps[other].transfer(own)
        x, y, scale = transform(transfer[:, [0, 1, 3, 2]], matches[other].points)
        x, y, disparity = x / scale + 0.5, y / scale + 0.5, matches[other].points[2] * transfer[3, 3] / scale
        # A plane is the row (slope x, slope y, offset, -1), whose product with its points is 0.
        inverse = np.linalg.inv(transfer).T[:, [2, 0, 1, 3]] * (1, 1, 1, -1)
        side = transform(inverse[3:], matches[other].planes)
        seen = (side[0] < 0) & (scale > 0) & (x >= 0) & (x < width) & (y >= 0) & (y < height)
        column, row = x.where(seen, 0).int(), y.where(seen, 0).int()
        cells = torch.where(
            seen, (y * (1 / _CELL)).floor_() * across + (x * (1 / _CELL)).floor_(), len(keys) - 1
        )
        numbers = torch.arange(count, count + len(x), device=level.device)
        keys.scatter_reduce_(
            0, cells.long(), numbers.add_(disparity.view(torch.int32), alpha=1 << 32), "amax"
        )
        landed.append(transform(-inverse[[2, 0, 1]], matches[other].planes).div_(side))
        count += len(x)

        some = slice(None, None, len(x) // _COLOR_SAMPLES + 1)
        at = row[some], column[some]
        shared = seen[some] * own.evidence[at] * ((own.planes[0][at] - disparity[some]).abs() < 1)
        excess = _channels(matches[other].log_colors[some]) - _channels(own.log_colors[at])
        level.color_offsets[index][slot] = (excess * shared).sum(1) / (shared.sum() + 1)

    winners = (keys[:-1] & 0xFFFFFFFF).view(down, 1, across, 1).expand(-1, _CELL, -1, _CELL)
    winners = winners.reshape(down * _CELL, -1)[:height, :width].flatten()
    planes = torch.stack([values.index_select(0, winners) for values in torch.cat(landed, 1)]).view_as(
        own.planes
    )
    x, y = pixel_centres(height, width, level.device)
    planes[0].addcmul_(planes[1], x - 0.5).addcmul_(planes[2], y - 0.5)
    return planes


def _channels(log_colors: Tensor) -> Tensor:
    return torch.stack([(log_colors >> shift) & 255 for shift in (0, 8, 16)])
