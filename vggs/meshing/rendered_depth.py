"""The depth that is fused, from what the Gaussians render and from the view's surface."""

from torch import Tensor

from vggs.scene.surface import Surface


def depth_for_fusion(rendered: Tensor, surface: Surface, tolerance: float, hold: float) -> Tensor:
    """The rendered depth, held towards the surface's by a share `hold` where the photos confirm that.

    Where they differ by over a share `tolerance` of the depth, it is the surface's: a Gaussian is
    wider than a pixel, so at a silhouette the rendered depth mixes near and far.
    """
    difference = rendered - surface.depth
    agrees = difference.abs() < tolerance * surface.depth
    return surface.depth + difference.where(agrees, 0) * (1 - hold * surface.weight)
