"""A solid to print: the surface where the photos saw it, closed by the smoothest field between in and out.

On a grid, the field is the signed distance near the surface, "outside" wherever a camera saw through, and
harmonic elsewhere. Its zero level is the solid's skin. The floor mirrors the field, so walls meet it upright.
"""

from collections.abc import Sequence
from typing import TYPE_CHECKING, NamedTuple

import cv2
import numba
import numpy as np
import torch
from scipy import ndimage
from scipy.spatial import KDTree
from skimage.measure import marching_cubes

from vggs.arguments.export import TRIANGLES
from vggs.export.choosing import Choice
from vggs.export.cleaning import area_normals, fill_small_holes
from vggs.meshing.mesh import Mesh
from vggs.meshing.zbuffer import rasterize
from vggs.scene.camera import Camera
from vggs.utils.errors import VggsError
from vggs.utils.log import log

if TYPE_CHECKING:
    from manifold3d import Manifold

_VOXELS = 1e7
"""The finest grid has about this many voxels at the default number of triangles."""
_LEVELS = 4
"""Grids, each twice as fine as the last."""
_SWEEPS = (400, 80, 30, 8)
"""Relaxation sweeps on each, from the coarsest."""
_OVERRELAXATION = 1.7
"""Makes the sweeps converge sooner."""
_MARGIN = 0.15
"""Room around the surface for the solid to close in, as a share of the longest side."""
_SLAB = 0.02
"""The room under a model that stands on nothing, in the same units, so that flat land gets a thickness."""
_BAND = 1.6
"""How far from the surface, in voxels, its distance is known. So a sheet gets a thickness of 2 or more."""
_OUTSIDE = 0.25
"""The field in free space, against -1 inside. At 1, unseen sides would be hollow, like a soap film."""
_FINEST_TOLERANCE = 0.03
"""In voxels: the error that simplification starts with."""
_APART = 1e-3
"""In voxels: closer vertices might be one in single precision."""
_SIGHT_PIXELS = 150_000
"""The size at which each camera's free space is drawn."""
_CRUMB = 0.02
"""A piece with less than this share of the largest one's volume is left out."""
_LEAST_BASE, _MOST_CUT = 0.5, 0.08
"""With no ground, the floor is raised until the base has this share of the widest section, but by no more
than this share of the height."""


class Solid(NamedTuple):
    vertices: np.ndarray
    """(V, 3) in the input's units, along `Choice.axes`."""
    faces: np.ndarray
    guessed: float
    """The share of its area, without the base, that lies away from the mesh."""


def make_solid(choice: Choice, triangles: int) -> Solid:
    mesh = fill_small_holes(choice.mesh)
    vertices = mesh.vertices @ choice.axes.T
    low, high = vertices.min(0), vertices.max(0)
    on_ground = choice.ground is not None and choice.is_subject
    if choice.ground and on_ground:
        low[2] = choice.ground.point @ choice.up
    else:
        low[2] -= _SLAB * (high - low).max()
    margin = _MARGIN * (high - low).max()
    low, high = low - (margin, margin, 0), high + margin
    voxel = float(np.prod(high - low) / (_VOXELS * np.clip(triangles / TRIANGLES, 0.02, 3))) ** (1 / 3)
    coarsest = 2 ** (_LEVELS - 1)
    shape = np.ceil((high - low) / voxel / coarsest).astype(int) * coarsest
    points, normals = _samples((vertices - low) / voxel, mesh.faces)

    to_world = np.eye(4)
    to_world[:3] = choice.axes.T @ np.column_stack([voxel * np.eye(3), low])
    parts = [mesh] + ([choice.surroundings] if choice.surroundings else [])
    sights = [_free_depth(parts, camera.capped(_SIGHT_PIXELS), to_world) for camera in choice.cameras]
    field = _solve(points, normals, sights, shape)
    floor = 0 if on_ground else _floor(field)
    corners, faces = _finished(_skin(field, floor), floor, triangles)

    middles, areas = corners[faces].mean(1), np.linalg.norm(area_normals(corners, faces), axis=1)
    areas[middles[:, 2] < corners[:, 2].min() + 1e-6] = 0
    measured = _samples((choice.mesh.vertices @ choice.axes.T - low) / voxel, choice.mesh.faces)[0]
    tree = KDTree(measured, balanced_tree=False, compact_nodes=False)
    away = tree.query(middles, distance_upper_bound=_BAND)[0] > _BAND
    return Solid(corners * voxel + low, faces, float(areas[away].sum() / areas.sum()))


def _samples(vertices: np.ndarray, faces: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Points (N, 3) at about three to a unit of area, and their unit normals."""
    normals = area_normals(vertices, faces)
    areas = np.linalg.norm(normals, axis=1)
    face = np.searchsorted(areas.cumsum(), np.arange(0, areas.sum() * (1 - 1e-9), 1 / 3), side="right")
    shares = np.random.default_rng(0).dirichlet(np.ones(3), len(face))
    return np.einsum("nc,nci->ni", shares, vertices[faces[face]]), normals[face] / areas[face, None]


def _free_depth(parts: Sequence[Mesh], camera: Camera, to_world: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The projection (3, 4) from voxels, and (h, w) the depth up to which each pixel sees nothing."""
    own, *others = (rasterize(part.vertices, part.faces, camera).depth for part in parts)
    # Within the outline, a pixel with no surface is a hole in the mesh, and says nothing.
    outline = ndimage.binary_fill_holes(
        cv2.morphologyEx((own > 0).view(np.uint8), cv2.MORPH_CLOSE, np.ones((9, 9)))
    )
    behind = others[0] if others else np.zeros_like(own)
    depth = np.where((own > 0) & ((own < behind) | (behind == 0)), own, behind)
    depth[(depth == 0) & ~outline] = np.finfo(np.float32).max
    return camera.intrinsics @ camera.world_to_camera[:3] @ to_world, cv2.erode(depth, np.ones((5, 5)))


def _solve(
    points: np.ndarray,
    normals: np.ndarray,
    sights: Sequence[tuple[np.ndarray, np.ndarray]],
    shape: np.ndarray,
) -> np.ndarray:
    """(X, Y, Z) float32, negative inside. A voxel's centre is at its index + 0.5."""
    field = np.ones(shape // 2**_LEVELS + 1, np.float32)
    for level, sweeps in enumerate(_SWEEPS):
        step = 2 ** (_LEVELS - 1 - level)
        size = (shape // step).tolist()
        field = torch.nn.functional.interpolate(torch.from_numpy(field)[None, None], size, mode="trilinear")[
            0, 0
        ].numpy()
        fixed = np.zeros(size, bool)
        for projection, depth in sights:
            _carve(projection * (step, step, step, 1), depth, fixed)
        fixed[[0, -1]] = fixed[:, [0, -1]] = fixed[..., -1] = True
        field[fixed] = _OUTSIDE
        distance, weight = np.zeros((2, *size), np.float32)
        _splat(points[::step] / step, np.ascontiguousarray(normals[::step]), distance, weight)
        near = weight > 0.25 * step
        near[[0, -1]] = near[:, [0, -1]] = near[..., -1] = False
        distance = (distance[near] / weight[near]).clip(-1, 1)
        field[near] = np.minimum(distance, _OUTSIDE)
        _relax(field, fixed | near, sweeps)
    field[near] = distance
    return field


def _floor(field: np.ndarray) -> int:
    sections = (field < 0).sum((0, 1))
    most = int(_MOST_CUT * np.count_nonzero(sections))
    first = int((sections > 0).argmax())
    return min(int((sections >= _LEAST_BASE * sections.max()).argmax()), first + most)


def _skin(field: np.ndarray, floor: int) -> "Manifold":
    """The solid in voxels, without cavities, and carried straight down from the layer `floor`."""
    from manifold3d import Manifold, Mesh64

    field = field[..., floor:]
    air = ndimage.label(field >= 0)[0]
    if (air == air[0, 0, -1]).all():
        raise VggsError("the surface encloses nothing that could be printed")
    # Away from 0, so that no vertex is at a voxel's centre, where several would fall together.
    field = np.maximum(np.abs(field), 0.02 * ndimage.uniform_filter(np.abs(field), 3) + 1e-9)
    field[air != air[0, 0, -1]] *= -1
    field = np.concatenate([np.ones_like(field[..., :1]), field[..., :1].repeat(2, 2), field], axis=2)
    vertices, faces = marching_cubes(field, 0, method="lorensen")[:2]
    # Deep enough that simplifying cannot lift the bottom above the floor.
    vertices[vertices[:, 2] < 1.5, 2] -= field.shape[2] / 2
    return Manifold(Mesh64(vertices + np.array([0.5, 0.5, floor - 2.5]), faces.astype(np.uint64)))


def _finished(body: "Manifold", floor: int, triangles: int) -> tuple[np.ndarray, np.ndarray]:
    """The vertices and faces of the solid, simplified and cut off flat at the floor."""
    tolerance = _FINEST_TOLERANCE
    while (cut := (body := body.simplify(tolerance)).trim_by_plane((0, 0, 1), floor)).num_tri() > triangles:
        tolerance *= np.clip(cut.num_tri() / triangles, 1.1, 1.5)
    pieces = cut.decompose()
    largest = max((piece.volume() for piece in pieces), default=0)
    pieces = [piece for piece in pieces if piece.volume() > _CRUMB * largest]
    if not pieces:
        raise VggsError("the surface encloses nothing that could be printed; try more --triangles")
    if floating := sum(piece.bounding_box()[2] > floor + 1e-6 for piece in pieces):
        log.warning(f"{floating} of the print's {len(pieces)} pieces float above its base, and need supports")
    skin = sum(pieces[1:], pieces[0]).to_mesh64()
    vertices, faces = np.array(skin.vert_properties)[:, :3], np.array(skin.tri_verts, np.int32)

    # An STL knows a vertex only by its place, so two that touch are drawn apart, each into its own faces.
    touching = np.unique(KDTree(vertices).query_pairs(_APART, output_type="ndarray"))
    sums = np.zeros_like(vertices)
    np.add.at(sums, faces, vertices[faces].mean(1, keepdims=True) - vertices[faces])
    sums[:, 2] *= vertices[:, 2] > floor + 1e-6
    away = sums[touching] + np.random.default_rng(0).normal(0, _APART, (len(touching), 3)) * (1, 1, 0)
    vertices[touching] += 10 * _APART * away / np.linalg.norm(away, axis=1, keepdims=True)
    return vertices, faces


@numba.njit(cache=True, nogil=True, fastmath=True)
def _splat(points: np.ndarray, normals: np.ndarray, distance: np.ndarray, weight: np.ndarray) -> None:
    """Add each sample's weighted distance along its normal, and the weight, to the voxels near it."""
    reach = _BAND + 0.6
    for index in range(len(points)):
        x, y, z = points[index, 0] - 0.5, points[index, 1] - 0.5, points[index, 2] - 0.5
        for i in range(max(0, int(x - reach + 1)), min(distance.shape[0], int(x + reach + 1))):
            for j in range(max(0, int(y - reach + 1)), min(distance.shape[1], int(y + reach + 1))):
                for k in range(max(0, int(z - reach + 1)), min(distance.shape[2], int(z + reach + 1))):
                    share = max(0.0, 1 - ((i - x) ** 2 + (j - y) ** 2 + (k - z) ** 2) / reach**2) ** 3
                    along = (
                        (i - x) * normals[index, 0]
                        + (j - y) * normals[index, 1]
                        + (k - z) * normals[index, 2]
                    )
                    distance[i, j, k] += share * along
                    weight[i, j, k] += share


@numba.njit(cache=True, nogil=True, fastmath=True)
def _carve(projection: np.ndarray, depth: np.ndarray, free: np.ndarray) -> None:
    """Mark the voxels that a camera sees through."""
    slack = _BAND * np.sqrt(projection[2, 0] ** 2 + projection[2, 1] ** 2 + projection[2, 2] ** 2)
    p = projection
    for i in range(free.shape[0]):
        for j in range(free.shape[1]):
            for k in range(free.shape[2]):
                if free[i, j, k]:
                    continue
                x = p[0, 0] * (i + 0.5) + p[0, 1] * (j + 0.5) + p[0, 2] * (k + 0.5) + p[0, 3]
                y = p[1, 0] * (i + 0.5) + p[1, 1] * (j + 0.5) + p[1, 2] * (k + 0.5) + p[1, 3]
                z = p[2, 0] * (i + 0.5) + p[2, 1] * (j + 0.5) + p[2, 2] * (k + 0.5) + p[2, 3]
                if 0 < x < (depth.shape[1] - 0.01) * z and 0 < y < (depth.shape[0] - 0.01) * z:
                    free[i, j, k] = z + slack < depth[int(y / z), int(x / z)]


@numba.njit(cache=True, nogil=True, fastmath=True)
def _relax(field: np.ndarray, fixed: np.ndarray, sweeps: int) -> None:
    """Move each free voxel towards the mean of its neighbours. All sides but the floor are fixed."""
    for _ in range(sweeps):
        for i in range(1, field.shape[0] - 1):
            for j in range(1, field.shape[1] - 1):
                for k in range(field.shape[2] - 1):
                    if not fixed[i, j, k]:
                        around = (
                            field[i - 1, j, k] + field[i + 1, j, k] + field[i, j - 1, k] + field[i, j + 1, k]
                        )
                        around += field[i, j, max(k - 1, 0)] + field[i, j, k + 1]
                        field[i, j, k] += _OVERRELAXATION * (around / 6 - field[i, j, k])
