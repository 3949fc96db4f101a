"""Relative depth estimation: the target of L_depth."""

import torch
from torch import Tensor


def estimate_depth(aligned: Tensor, rendered: Tensor, anchors: Tensor, count: int) -> tuple[Tensor, Tensor]:
    """The target D_e, and which pixels are unreliable.

    A pixel is reliable, and keeps its rendered depth, if it is as near to the aligned prior as the
    worst anchor. The rest take the aligned prior, moved by the mean offset of the `count` best anchors.

    Args:
        aligned: (H, W) D_a.
        rendered: (H, W) D_r.
        anchors: (K,) flat pixel indices.
    """
    offset = rendered - aligned
    at_anchors = sorted(offset.flatten()[anchors].tolist(), key=abs)
    unreliable = ~(offset.abs() <= abs(at_anchors[-1]))
    best = at_anchors[:count]
    return torch.where(unreliable, aligned + sum(best) / len(best), rendered), unreliable
