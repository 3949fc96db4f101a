"""The paper's start: round Gaussians on points."""

import numpy as np
import torch

from vggs.scene.gaussians import Gaussians

_NEIGHBOURS = 3
"""A round Gaussian's size comes from this many nearest points."""
_SMALLEST_SQUARED_SCALE = 1e-7
"""For points that coincide."""


def round_gaussians(points: np.ndarray, colors: np.ndarray, opacity: float, sh_degree: int) -> Gaussians:
    """Each as large as the root mean square distance to its 3 nearest points."""
    from scipy.spatial import KDTree

    distances = KDTree(points, balanced_tree=False).query(points, _NEIGHBOURS + 1, workers=-1)[0][:, 1:]
    squared = np.mean(np.nan_to_num(distances, posinf=0) ** 2, 1).clip(_SMALLEST_SQUARED_SCALE)
    means, scales = torch.tensor(points).float(), torch.tensor(squared).sqrt().float()[:, None].expand(-1, 3)
    upright = torch.tensor([1.0, 0, 0, 0]).expand(len(points), 4)
    return Gaussians.from_colors(means, scales, upright, opacity, torch.tensor(colors) / 255, sh_degree)
