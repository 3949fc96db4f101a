"""The Gaussians."""

from dataclasses import dataclass, field
from math import isqrt
from typing import Self

import torch
from torch import Tensor

from vggs.diff_plane_rasterization.harmonics import BASE_FACTOR
from vggs.diff_plane_rasterization.layout import (
    HARMONICS,
    LOG_SCALE,
    MEAN,
    OPACITY_LOGIT,
    QUATERNION,
    gaussian_rows,
    pack_gaussians,
)


@dataclass(frozen=True, eq=False)
class Gaussians:
    """N Gaussians in the rasterizer's packed layout. Each stored quantity is a view that can be written."""

    packed: Tensor
    """(rows, N) float32; float64 only far from the origin, in the user's frame."""
    values: dict[str, Tensor] = field(default_factory=dict)
    """Any further (N, C) values, by name."""

    @classmethod
    def from_colors(
        cls,
        means: Tensor,
        scales: Tensor,
        quaternions: Tensor,
        opacity: float,
        colors: Tensor,
        sh_degree: int,
    ) -> Self:
        harmonics = means.new_zeros(len(means), (sh_degree + 1) ** 2, 3)
        harmonics[:, 0] = (colors - 0.5) / BASE_FACTOR
        logits = means.new_full((len(means),), opacity).logit(1e-6)
        return cls(pack_gaussians(means, scales.log(), quaternions, logits, harmonics))

    def __len__(self) -> int:
        return self.packed.shape[1]

    def to(self, device: torch.device | str) -> Self:
        return type(self)(
            self.packed.to(device), {name: each.to(device) for name, each in self.values.items()}
        )

    def up_to_degree(self, sh_degree: int) -> Self:
        return type(self)(self.packed[: gaussian_rows(sh_degree)], self.values)

    def without_idle_harmonics(self) -> Self:
        """Without the highest degrees if they are all 0, as a file's padding is."""
        degrees = (degree for degree in range(4) if not self.packed[gaussian_rows(degree) :].any())
        return self.up_to_degree(next(degrees))

    @property
    def sh_degree(self) -> int:
        return isqrt((len(self.packed) - HARMONICS) // 3) - 1

    @property
    def means(self) -> Tensor:
        return self.packed[MEAN : MEAN + 3].T

    @property
    def log_scales(self) -> Tensor:
        return self.packed[LOG_SCALE : LOG_SCALE + 3].T

    @property
    def quaternions(self) -> Tensor:
        """(N, 4) as w, x, y, z, of any length."""
        return self.packed[QUATERNION : QUATERNION + 4].T

    @property
    def opacity_logits(self) -> Tensor:
        return self.packed[OPACITY_LOGIT]

    @property
    def harmonics(self) -> Tensor:
        """(N, (degree + 1)^2, 3)."""
        return self.packed[HARMONICS:].T.unflatten(1, (-1, 3))

    @property
    def scales(self) -> Tensor:
        return self.log_scales.exp()

    @property
    def opacities(self) -> Tensor:
        return self.opacity_logits.sigmoid()

    @property
    def base_colors(self) -> Tensor:
        return (self.harmonics[:, 0] * BASE_FACTOR + 0.5).clamp(0, 1)

    def rotate(self, vectors: Tensor) -> Tensor:
        """(N, 3) vectors from each Gaussian's own axes into the world's."""
        unit = torch.nn.functional.normalize(self.quaternions)
        twist = 2 * unit[:, 1:].cross(vectors, dim=1)
        return vectors + unit[:, :1] * twist + unit[:, 1:].cross(twist, dim=1)
