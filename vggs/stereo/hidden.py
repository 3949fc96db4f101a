"""Filling what a nearer object hides from the neighbours with the surface behind it."""

import torch
from torch import Tensor

from vggs.stereo.level import Level
from vggs.stereo.planes import cut_pixels, joined, pooled
from vggs.utils.filters import dilated

_JUMP_PER_GAP = 0.1
"""It would be 1, but the pixels on both sides of a shadow match poorly too."""
_SOLID = 0.4
"""The evidence of a pixel that counts as matched."""
_SLOPE_RADIUS = 16
"""Slopes are averaged over this many pixels before they are carried across a run."""
_PULL = 0.3
"""The cost, in units of correlation, of leaving the surface behind."""
_FLOATING_PULL = 1.0
"""More for a pixel that lies before both ends of its run, as chance matches do."""


def fill_from_behind(level: Level, index: int) -> tuple[Tensor, Tensor]:
    """Planes (3, H, W) from the farther end of each unmatched run, and their pull (H, W): 0 unless hidden.

    An object hides a strip from a neighbour that is as wide, along their baseline, as its jump in disparity.
    """
    own = level.maps[index]
    other = level.maps[own.overlap.neighbours[0]].camera
    across, down, _ = abs(own.camera.rotation @ (other.center - own.camera.center))
    axis = -1 if across >= down else -2

    matched = pooled(own.evidence[None], 1)[0] > _SOLID
    # Windows at the end of a match overlap the edge, and bend their planes.
    solid = ~dilated(~matched | cut_pixels(joined(own.planes)), 1)
    sums = pooled(torch.stack([solid, *(solid * own.planes[1:])]), _SLOPE_RADIUS)
    steady = torch.cat([own.planes[:1], sums[1:] / (sums[0] + 1e-6)])

    length = solid.shape[axis]
    position = (
        torch.arange(length, device=solid.device).view((-1,) if axis == -1 else (-1, 1)).expand_as(solid)
    )
    before = torch.where(solid, position, -1).cummax(axis).values
    after = torch.where(solid, position, length).flip(axis).cummin(axis).values.flip(axis)
    sides = []
    for end in (before, after):
        planes = steady.gather(axis, end.clamp(0, length - 1).expand_as(steady))
        planes[0] += planes[-axis] * (position - end)
        sides.append(planes)
    behind = torch.where(sides[0][0] < sides[1][0], sides[0], sides[1])
    jump = (sides[0][0] - sides[1][0]).abs()
    bounded = (before >= 0) & (after < length) & (behind[0] > 0)
    hidden = bounded & ~matched & (jump > _JUMP_PER_GAP * (after - before)) & (own.planes[0] > behind[0])
    floating = own.planes[0] > behind[0] + jump + 2
    return behind, hidden * (_PULL + _FLOATING_PULL * floating)
