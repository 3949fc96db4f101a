"""What fusion takes from each view, and the local geometry of a depth map."""

from dataclasses import dataclass

from torch import Tensor

from vggs.scene.camera import Camera
from vggs.scene.surface import depth_steps


@dataclass(frozen=True, eq=False)
class DepthMap:
    """A view's rendered maps, all of the camera's size and on one device, in the normalised frame."""

    camera: Camera
    depth: Tensor
    """(H, W); 0 where there is nothing."""
    color: Tensor
    """(3, H, W) in [0, 1]."""
    mask: Tensor | None = None
    """(H, W) bool, true on the subject."""
    weight: Tensor | None = None
    """(H, W) in [0, 1]: how far each depth is trusted. Pixels of weight 0 are left out."""

    def strided(self, stride: int) -> "DepthMap":
        """Every `stride`-th pixel of each row and column, with the camera that sees them."""
        depth, camera = self.depth[::stride, ::stride], self.camera
        cx, cy = ((centre - 0.5) / stride + 0.5 for centre in (camera.cx, camera.cy))
        lens = camera.fx / stride, camera.fy / stride, cx, cy
        camera = Camera(depth.shape[1], depth.shape[0], *lens, camera.world_to_camera)
        mask, weight = (
            None if part is None else part[::stride, ::stride] for part in (self.mask, self.weight)
        )
        return DepthMap(camera, depth, self.color[:, ::stride, ::stride], mask, weight)


def smoothed(inverse_depth: Tensor, focal_px: float, dim: int) -> Tensor:
    """Blurred by (1, 2, 1) / 4 along `dim`, which leaves planes and depth edges as they are."""
    before, after, joined_before, joined_after = depth_steps(inverse_depth, focal_px, dim)
    return inverse_depth.add((after - before).mul_(joined_before & joined_after), alpha=0.25)
