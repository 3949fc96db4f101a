"""What `vggs export` writes. These are not settings of a run, and are not kept in its config.yaml."""

from dataclasses import dataclass

TRIANGLES = 100_000
"""The most triangles of a model or a print, unless `triangles` is set."""
TEXTURE_SIZE = 4096
"""The longest side of a texture, unless `texture_size` is set. Every phone can show it."""
PRINT_SIZE = 100.0
"""The longest side of an STL in millimetres, unless a scale is set."""


@dataclass(frozen=True)
class ExportParams:
    whole: bool = False
    """Keep the whole scene, and not just the subject."""
    crop: tuple[float, ...] | None = None
    """Keep what is in the box between two corners, X Y Z X Y Z in the input's frame, and not the subject."""
    min_confidence: float = 0.0
    """Trim surface that fewer photos than this agree on. 0.5 takes off what is only a guess."""
    triangles: int | None = None
    """The most triangles. Unset: 100,000, and all of them in a .ply."""
    texture_size: int | None = None
    """The texture's longest side, at most. Unset: 4096."""
    size: float | None = None
    """The longest side, in millimetres. Unset: the input's units, and 100 for an .stl."""
    between: tuple[float, ...] | None = None
    """Two points, X Y Z X Y Z in the input's frame, that are --distance apart. Pick them in vggs view."""
    distance: float | None = None
    """How far apart the points of --between are, in millimetres."""
    splats: bool = False
    """Write the Gaussians and not the mesh, as a .ply or an .mp4."""
