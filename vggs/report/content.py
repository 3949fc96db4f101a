"""What a report shows. Whatever is missing is left out of the page."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np

from vggs.meshing.mesh import Mesh
from vggs.scene.camera import Camera


@dataclass(frozen=True, eq=False)
class ViewReport:
    """Each map covers the whole photo, at a size of its own."""

    name: str
    camera: Camera
    """In the mesh's frame."""
    photo: np.ndarray
    """(H, W, 3) uint8, or in [0, 1]."""
    render: np.ndarray | None = None
    """(H, W, 3) uint8, or in [0, 1]."""
    depth: np.ndarray | None = None
    """(H, W), 0 where there is nothing."""
    normals: np.ndarray | None = None
    """(H, W, 3) in the camera's frame, of any length."""
    prior: np.ndarray | None = None
    """(H, W) prior depth, at any scale and shift."""
    anchors: np.ndarray | None = None
    """(K, 2) x and y, as shares of the width and the height: all of them, and not a sample."""
    unreliable: np.ndarray | None = None
    """(H, W) bool: where the aligned prior, and not the render, sets the target."""
    facts: Mapping[str, Any] = field(default_factory=dict)
    """Shown beside the name: the alignment's w and q, PSNR."""


@dataclass(frozen=True, eq=False)
class Report:
    title: str
    views: Sequence[ViewReport] = ()
    mesh: Mesh | None = None
    losses: Mapping[str, tuple[Sequence[float] | np.ndarray, Sequence[float] | np.ndarray]] = field(
        default_factory=dict
    )
    """Steps and values, by the curve's name."""
    stage_seconds: Mapping[str, float] = field(default_factory=dict)
    warnings: Sequence[str] = ()
    metrics: Mapping[str, Any] = field(default_factory=dict)
    settings: Mapping[str, Any] = field(default_factory=dict)
    verdict: Mapping[str, Any] | None = None
    """The fields of a `Verdict`."""
    result: Path | None = None
    """The file that the run is for: its mesh, or else its Gaussians."""
    folder: Path | None = None
    """The run folder, for the commands that the page suggests."""
    held_out: Mapping[str, Camera] = field(default_factory=dict)
