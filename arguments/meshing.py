"""Fusing rendered depth into a mesh. Lengths are in the input's units."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class MeshParams:
    voxel_size: float | None = None
    """The side of a voxel. Unset: from the size of a pixel on the subject."""
    bounds_voxels: int | None = 2048
    """In a scene with bounds, an unset voxel_size is their longest side over this."""
    max_depth: float | None = None
    """Ignore depth beyond this. Unset: from the data."""
    cut_background: bool = False
    """With no max_depth, masks or bounds, leave out far background that the photos do not confirm."""
    max_triangles: int | None = None
    """An unset voxel_size grows until the mesh has no more triangles than this."""
    num_cluster: int | None = None
    """Keep only this many of the largest pieces. Unset: remove floaters and keep every object."""
    use_depth_filter: bool = False
    """Drop pixels whose surface is seen almost edge-on."""
    depth_filter_angle: float = 80.0
    """With use_depth_filter, the largest angle in degrees between a pixel's ray and its normal."""
    truncation_voxels: float = 4.0
    """How far from its surface a depth map has a say, in voxels."""
    floater_vertices: int = 100
    """A piece with fewer vertices of confidence 1 is a floater; n views that agree count n squared."""
    fragment_vertices: int = 0
    """A piece right beside a kept one needs only this many. The paper's fusion shreds edge-on surfaces."""
    plane_fusion: bool = False
    """Fuse each pixel's tangent plane, weighted by angle, and keep the surface that the views vote for."""
    mesh_formats: tuple[Literal["obj", "glb"], ...] = ()
    """Also write the cleaned mesh in these formats (obj, glb), beside the PLY."""
