"""Rendering Gaussians into a camera."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor
from torch.nn.functional import normalize, pad

from vggs.arguments.optimization import OptimizationParams
from vggs.diff_plane_rasterization import layout, rasterize
from vggs.scene.camera import Camera
from vggs.scene.gaussians import Gaussians

MAP_CHANNELS: dict[str, int | slice] = {
    "color": slice(layout.COLOR, layout.COLOR + 3),
    "alpha": layout.ALPHA,
    "normal": slice(layout.NORMAL, layout.NORMAL + 3),
    "distance": layout.DISTANCE,
    "depth": layout.DEPTH,
}


@dataclass(frozen=True, eq=False)
class Rendering:
    """Differentiable maps. Normals are in the camera's frame and face it."""

    color: Tensor
    """(3, H, W) over black."""
    alpha: Tensor
    """(H, W)."""
    normal: Tensor
    """(3, H, W), blended and not normalised."""
    distance: Tensor
    """(H, W) blended distance from the camera to the Gaussians' planes."""
    depth: Tensor
    """(H, W) z where each ray meets the blended plane; 0 at an empty pixel."""
    camera: Tensor
    """The camera, packed for the rasterizer."""
    radii: Tensor
    """(N,) in pixels; 0 for Gaussians out of view."""
    observed: Tensor
    """(N,) bool. Empty inside a training step."""

    @cached_property
    def points(self) -> Tensor:
        """(3, H, W) in the camera's frame."""
        fx, fy, cx, cy = self.camera[layout.INTRINSICS : layout.INTRINSICS + 4]
        rows, columns = (torch.arange(size, device=self.depth.device) + 0.5 for size in self.depth.shape)
        return torch.stack(
            [self.depth * ((columns - cx) / fx), self.depth * ((rows - cy) / fy)[:, None], self.depth]
        )

    @cached_property
    def depth_normal(self) -> Tensor:
        """(3, H, W) unit normals of the depth map times alpha, which gets no gradient; 0 on the border."""
        rightward = self.points[:, 1:-1, 2:] - self.points[:, 1:-1, :-2]
        upward = self.points[:, :-2, 1:-1] - self.points[:, 2:, 1:-1]
        return pad(normalize(rightward.cross(upward, dim=0), dim=0), (1, 1, 1, 1)) * self.alpha.detach()


def pack_camera(camera: Camera, near: float) -> Tensor:
    pose = torch.tensor(camera.world_to_camera)
    return layout.pack_camera(pose, camera.fx, camera.fy, camera.cx, camera.cy, near)


def render(camera: Camera, gaussians: Gaussians, near: float = OptimizationParams.near_plane) -> Rendering:
    """Render on the Gaussians' device. `near` is in their units; the default suits the normalised frame."""
    packed_camera = pack_camera(camera, near).to(gaussians.packed.device)
    result = rasterize(gaussians.packed, packed_camera, camera.width, camera.height)
    maps = {name: result.maps[channels] for name, channels in MAP_CHANNELS.items()}
    return Rendering(**maps, camera=packed_camera, radii=result.radii, observed=result.observed)
