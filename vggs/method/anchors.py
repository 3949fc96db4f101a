"""Choosing the pixels that calibrate a view's prior."""

import torch
from torch import Tensor


def nearest_cameras(centers: Tensor, axes: Tensor, count: int, max_angle_deg: float) -> list[list[int]]:
    """For each camera, up to `count` others by distance, among those whose optical axis is near its own.

    Args:
        centers: (V, 3).
        axes: (V, 3) unit viewing directions.
    """
    is_close = (axes @ axes.T).clamp(-1, 1).acos().rad2deg() < max_angle_deg
    ranked = (centers[:, None] - centers).norm(dim=2).argsort(stable=True).tolist()
    return [
        [other for other in row if other != own and is_close[own, other]][:count]
        for own, row in enumerate(ranked)
    ]


def farthest_points(points: Tensor, count: int) -> list[int]:
    """Indices of up to `count` of (K, 2) points: the first, then always the farthest from those chosen."""
    chosen: list[int] = []
    distance = torch.full((len(points),), torch.inf, device=points.device)
    for _ in range(min(count, len(points))):
        chosen.append(int(distance.argmax()))
        distance = torch.minimum(distance, (points - points[chosen[-1]]).float().norm(dim=1))
    return chosen


def select_anchors(ranked: Tensor, width: int, best: int, spread: int) -> Tensor:
    """The first `best` of flat pixel indices `ranked` by consistency, and `spread` far apart of the rest."""
    candidates = ranked[best:]
    positions = torch.stack([candidates % width, candidates // width], 1)
    return torch.cat([ranked[:best], candidates[farthest_points(positions, spread)]])
