"""What an aligned prior says about one level of a view's pyramid."""

from dataclasses import dataclass

import torch
from torch import Tensor
from torch.nn import functional

from vggs.priors.matching.alignment import Alignment
from vggs.priors.matching.planes import AXES, dilated, resampled
from vggs.scene.camera import Camera
from vggs.scene.views import Prior
from vggs.priors.matching.tune import T

_FARTHEST = 1e3


@dataclass(frozen=True, eq=False)
class Guide:
    disparity: Tensor
    """(H, W)."""
    reliability: Tensor
    """(H, W) in [0, 1]: high where the prior's shape holds, low where it is filled in or blurs an edge."""


@dataclass(frozen=True, eq=False)
class AlignedPrior:
    inverse_depth: Tensor
    """(h, w) in the scene's units."""
    confidence: Tensor
    """(h', w')."""

    @classmethod
    def of(cls, prior: Prior, alignment: Alignment, device: torch.device) -> "AlignedPrior":
        depth = alignment.scale * torch.tensor(prior.depth, device=device) + alignment.shift
        # A negative shift can put the nearest pixels behind the camera.
        nearest = 0.1 * depth.flatten()[::17].median()
        return cls(
            1 / depth.clamp(min=nearest).clamp(max=_FARTHEST), torch.tensor(prior.confidence, device=device)
        )

    def guide(self, camera: Camera, unit: float) -> Guide:
        disparity = unit * resampled(self.inverse_depth, camera, "bicubic")
        # Bends are measured at the prior's own size, where its blur is a pixel or two wide.
        coarser = unit * self.inverse_depth if self.inverse_depth.shape[1] < camera.width else disparity
        padded = functional.pad(coarser[None], (1, 1, 1, 1), mode="replicate")[0]
        across, down = (padded.diff(n=2, dim=axis).abs() for axis in AXES)
        bend = dilated(torch.maximum(across[1:-1], down[:, 1:-1]), 1) * (coarser.shape[1] / camera.width)
        smooth = resampled(1 / (1 + (bend / T("bend", 0.8)) ** 4), camera)
        given = resampled((self.confidence > 0).float(), camera)
        return Guide(disparity.clamp_min(unit / _FARTHEST), smooth * given)
