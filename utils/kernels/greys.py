"""Grey pictures that a kernel samples bilinearly with one load: each word holds a 2x2 block of bytes."""

import torch
from torch import Tensor
from torch.nn.functional import pad

from vggs.utils.kernels.language import Array, Value, clamp, formula, load, to_float, to_int, where


def pack_quads(grey: Tensor) -> Tensor:
    """(H, W) int32 of greys from 0 to 255. The lowest byte is the pixel's own."""
    padded = pad(grey[None], (0, 1, 0, 1), mode="replicate")[0].round().byte()
    corners = padded[:-1, :-1], padded[:-1, 1:], padded[1:, :-1], padded[1:, 1:]
    return torch.stack(corners, -1).view(torch.int32)[..., 0]


@formula
def grey_and_slopes(quads: Array, layout: Value, x: Value, y: Value) -> tuple[Value, Value, Value]:
    """At indices (x, y) of the picture whose start, width and height are `layout`. Its border repeats."""
    u, v = clamp(x, 0.0, to_float(layout[1] - 1)), clamp(y, 0.0, to_float(layout[2] - 1))
    column, row = to_int(u), to_int(v)
    word = load(quads, layout[0] + row * layout[1] + column)
    along, down = u - to_float(column), v - to_float(row)
    top, bottom = to_float(word & 255), to_float((word >> 16) & 255)
    top_rise, bottom_rise = to_float((word >> 8) & 255) - top, to_float((word >> 24) & 255) - bottom
    top += along * top_rise
    fall = bottom + along * bottom_rise - top
    slope_x = where(x > 0.0, top_rise + down * (bottom_rise - top_rise), 0.0)
    return top + down * fall, slope_x, where(y > 0.0, fall, 0.0)
