"""Where the voxels lie: evenly on the subject, and ever wider apart around it.

One regular lattice is stretched away from the subject's centre, so the mesh has no seams.
"""

import math
from dataclasses import dataclass, field

import numpy as np
import torch
from torch import Tensor

from vggs.scene.subject import Subject

_GROWTH = 3.0
"""A lattice point t radii outside the subject moves outwards by this times t squared radii."""


@dataclass(frozen=True)
class Grid:
    """Voxel (i, j, k) has its centre at the lattice point (i + 0.5, j + 0.5, k + 0.5) * voxel."""

    voxel: float
    subject: Subject = field(default_factory=lambda: Subject(np.zeros(3), math.inf))
    """Inside it, lattice points are world points."""

    @property
    def stretch(self) -> float:
        """A lattice point t outside the subject moves outwards by this times t squared."""
        return _GROWTH / self.subject.radius

    def to_world(self, lattice: Tensor) -> Tensor:
        """Points (3, N)."""
        if not self.stretch:
            return lattice
        offsets, distance, outside = self._radial(lattice)
        return lattice.addcmul(offsets, outside.square_().mul_(self.stretch).div_(distance))

    def to_lattice(self, points: Tensor) -> Tensor:
        """Points (3, N)."""
        if not self.stretch:
            return points
        offsets, distance, outside = self._radial(points)
        moved = outside - 2 * outside / (1 + (1 + 4 * self.stretch * outside).sqrt())
        return points.addcmul(offsets, moved.div_(distance), value=-1)

    def coarseness(self, points: Tensor) -> Tensor:
        """(N,) the longest side of the voxels at world points (3, N), as a multiple of `voxel`."""
        return self._radial(points)[2].mul_(4 * self.stretch).add_(1).sqrt_()

    def _radial(self, points: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        offsets = points - points.new_tensor(self.subject.center)[:, None]
        x, y, z = offsets
        distance = (x * x).addcmul_(y, y).addcmul_(z, z).sqrt_().clamp_(min=1e-20)
        return offsets, distance, torch.clamp(distance - self.subject.radius, min=0)
