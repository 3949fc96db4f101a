"""Rendering Gaussians into a camera."""

from dataclasses import dataclass
from functools import cached_property

import torch
from torch import Tensor

from vggs.arguments.optimization import OptimizationParams
from vggs.diff_plane_rasterization import Rasterized, layout, rasterize
from vggs.method import pinhole
from vggs.method.pinhole import Pinhole
from vggs.scene.camera import Camera
from vggs.scene.gaussians import Gaussians


@dataclass(frozen=True, eq=False)
class Rendering:
    """Differentiable maps. Normals are in the camera's frame and face it."""

    rasterized: Rasterized
    gaussians: Gaussians

    @cached_property
    def _maps(self) -> tuple[Tensor, ...]:
        # One split, so that the backward pass joins the gradients once.
        return self.rasterized.maps.split([3, 1, 3, 1, 1])

    @property
    def color(self) -> Tensor:
        """(3, H, W) over black."""
        return self._maps[0]

    @property
    def alpha(self) -> Tensor:
        """(H, W)."""
        return self._maps[1].squeeze(0)

    @property
    def normal(self) -> Tensor:
        """(3, H, W), blended and not normalised."""
        return self._maps[2]

    @property
    def distance(self) -> Tensor:
        """(H, W) blended distance from the camera to the Gaussians' planes."""
        return self._maps[3].squeeze(0)

    @property
    def depth(self) -> Tensor:
        """(H, W) z where each ray meets the blended plane; 0 at an empty pixel."""
        return self._maps[4].squeeze(0)

    @property
    def radii(self) -> Tensor:
        """(N,) in pixels; 0 for Gaussians out of view."""
        return self.rasterized.radii

    @property
    def observed(self) -> Tensor:
        """(N,) bool. Empty inside a training step."""
        return self.rasterized.observed

    @cached_property
    def camera(self) -> Pinhole:
        return unpack_camera(self.rasterized.camera, *self.rasterized.maps.shape[:0:-1])

    @cached_property
    def points(self) -> Tensor:
        """(3, H, W) in the camera's frame."""
        return self.camera.rays(*self.camera.pixel_centers()) * self.depth

    @cached_property
    def depth_normal(self) -> Tensor:
        """(3, H, W) the depth map's own normals, times alpha. The camera gets no gradient from their rays."""
        rays = self.camera.rays(*self.camera.pixel_centers()).detach()
        return pinhole.depth_normal(rays * self.depth, self.alpha)

    @cached_property
    def values(self) -> dict[str, Tensor]:
        """(C, H, W) for each of the Gaussians' further values, blended as colour is."""
        return {name: self.rasterized.blend(values) for name, values in self.gaussians.values.items()}


def pack_camera(camera: Camera | Pinhole, near: float) -> Tensor:
    if isinstance(camera, Pinhole):
        fx, fy, cx, cy = camera.intrinsics
        return layout.pack_camera(camera.world_to_camera, fx, fy, cx, cy, near)
    pose = torch.tensor(camera.world_to_camera)
    return layout.pack_camera(pose, camera.fx, camera.fy, camera.cx, camera.cy, near)


def unpack_camera(packed: Tensor, width: int, height: int) -> Pinhole:
    rotation = packed[layout.ROTATION : layout.ROTATION + 9].view(3, 3)
    upper = torch.cat([rotation, packed[layout.TRANSLATION : layout.TRANSLATION + 3, None]], 1)
    pose = torch.cat([upper, torch.eye(4, device=packed.device)[3:]])
    return Pinhole(width, height, packed[layout.INTRINSICS : layout.INTRINSICS + 4], pose)


def render(
    camera: Camera | Pinhole, gaussians: Gaussians, near: float = OptimizationParams.near_plane
) -> Rendering:
    """Render on the Gaussians' device. A `Pinhole` gets gradients too.

    `near` is in the Gaussians' units; the default suits the normalised frame.
    """
    return Rendering(
        rasterize(gaussians.packed, pack_camera(camera, near), camera.width, camera.height), gaussians
    )
