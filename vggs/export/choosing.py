"""What is exported: the part of the mesh, its Gaussians, and the frame in which it stands upright."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from scipy.spatial import KDTree
from scipy.spatial.transform import Rotation

from vggs.arguments.export import ExportParams
from vggs.export.cleaning import decimate, fill_small_holes, with_faces
from vggs.export.ground import Ground
from vggs.export.subject import select_subject
from vggs.meshing.drawing import central
from vggs.meshing.mesh import Mesh
from vggs.scene.camera import Camera
from vggs.scene.gaussians import Gaussians
from vggs.utils.errors import VggsError

_FULL_DETAIL = 0.5
"""Within this share of the cameras' distance from their aim, decimation treats all surface alike."""
_SQUARER = 0.85
"""A model has sides if its smallest bounding rectangle has less than this share of its largest one's area."""
_SPLAT_REACH = 0.01
"""A Gaussian belongs to the subject if it is within this share of the cameras' distance from its surface."""


@dataclass(frozen=True, eq=False)
class Choice:
    """All in the input's frame."""

    mesh: Mesh
    surroundings: Mesh | None
    """The rest of the run's mesh."""
    is_subject: bool
    """Whether a single subject was found and taken."""
    cameras: Sequence[Camera]
    up: np.ndarray
    ground: Ground | None
    aim: np.ndarray
    distance: float
    """From the cameras to the aim."""

    @cached_property
    def axes(self) -> np.ndarray:
        """(3, 3) rows: right, back and up. The front is the side that the most central photo shows best."""
        right = central(self.cameras).rotation[0]
        axes = Rotation.align_vectors([[0, 0, 1], [1, 0, 0]], [self.up, right], [np.inf, 1])[0].as_matrix()
        # Squared up, a thing's longest side is what a ruler would measure. A round one has no sides.
        plan = (self.mesh.vertices[:: len(self.mesh.vertices) // 5000 + 1] - self.aim) @ axes.T
        turns = Rotation.from_euler("z", np.arange(-45, 45)[:, None], degrees=True).as_matrix()
        ends = np.quantile(turns[:, :2] @ plan.T, [0.005, 0.995], axis=2)
        areas = (ends[1] - ends[0]).prod(1)
        return turns[areas.argmin()] @ axes if areas.min() < _SQUARER * areas.max() else axes

    def decimated(self, mesh: Mesh, triangles: int) -> Mesh:
        return decimate(mesh, triangles, self.aim, _FULL_DETAIL * self.distance)

    def model(self, triangles: int) -> Mesh:
        """The mesh with its small holes filled, and no more than so many triangles."""
        return self.decimated(fill_small_holes(self.mesh), triangles)


def choose(mesh: Mesh, cameras: Sequence[Camera], params: ExportParams) -> Choice:
    found = select_subject(mesh, cameras)
    is_subject = found.faces is not None and not params.whole and params.crop is None
    kept = found.faces if found.faces is not None and is_subject else np.ones(len(mesh.faces), bool)
    if params.crop is not None:
        kept = _in_box(mesh.vertices, params.crop)[mesh.faces].all(1)
        if not kept.any():
            low, high = (" ".join(f"{x:.6g}" for x in f(mesh.vertices, axis=0)) for f in (np.min, np.max))
            raise VggsError(f"no surface is inside --crop; the mesh reaches from {low} to {high}")
    if params.min_confidence:
        weakest = mesh.confidence[mesh.faces].min(1)
        best, kept = weakest[kept].max(), kept & (weakest >= params.min_confidence)
        if not kept.any():
            raise VggsError(
                f"--min_confidence {params.min_confidence:g} leaves nothing; the best is {best:.2g}"
            )
    rest = None if kept.all() else replace(mesh, faces=mesh.faces[~kept])
    part = with_faces(mesh, mesh.faces[kept])
    return Choice(part, rest, is_subject, cameras, found.up, found.ground, found.aim, found.distance)


def choose_gaussians(gaussians: Gaussians, choice: Choice, params: ExportParams) -> Gaussians:
    means = gaussians.means.cpu().numpy().astype(np.float64)
    kept = np.ones(len(means), bool) if params.crop is None else _in_box(means, params.crop)
    if choice.is_subject or params.min_confidence:
        reach = _SPLAT_REACH * choice.distance
        tree = KDTree(choice.mesh.vertices, balanced_tree=False, compact_nodes=False)
        kept &= tree.query(means, distance_upper_bound=reach, eps=0.5)[0] < reach
    if choice.is_subject and choice.ground:
        kept &= choice.ground.height(means) > choice.ground.noise * choice.distance
    if not kept.any():
        raise VggsError("no Gaussian lies in what is to be exported")
    return replace(gaussians, packed=gaussians.packed[:, kept])


def _in_box(points: np.ndarray, corners: Sequence[float]) -> np.ndarray:
    low, high = np.sort(np.reshape(corners, (2, 3)), axis=0)
    return ((points >= low) & (points <= high)).all(1)
