"""Fusing rendered depth into a mesh. Lengths are in the input's units."""

from dataclasses import dataclass


@dataclass(frozen=True)
class MeshParams:
    voxel_size: float | None = None
    """The side of a voxel. Unset: from the size of a pixel on the subject."""
    max_depth: float | None = None
    """Ignore depth beyond this. Unset: from the data."""
    num_cluster: int | None = None
    """Keep only this many of the largest pieces. Unset: remove floaters and keep every object."""
    use_depth_filter: bool = False
    """Drop pixels whose surface is seen almost edge-on."""
