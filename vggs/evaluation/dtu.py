"""The DTU protocol: the Chamfer distance between a mesh and a laser scan, in millimetres."""

import zlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np

from vggs.evaluation.culling import cull_by_masks
from vggs.evaluation.error_cloud import ErrorCloud
from vggs.evaluation.layouts import DtuFiles
from vggs.evaluation.point_tree import PointTree
from vggs.evaluation.registration import transform
from vggs.evaluation.sampling import sample_triangles
from vggs.meshing.formats import load_mesh
from vggs.scene.point_cloud import read_points
from vggs.utils.errors import VggsError
from vggs.utils.files import reading, write_json

SPACING_MM = 0.2
"""Of the points sampled on the mesh."""
MAX_DISTANCE_MM = 20.0
"""Distances from this on are left out of the means."""
BOX_MARGINS_MM = np.array([[-60.0], [120.0]])
"""Added to the low and the high corner of the scan's box."""
_RED_AT_MM = 10.0
"""The error at which a point is drawn fully red."""
_THINNING_MARGINS_MM = np.array([[-1.0], [1.0]])
"""Points just outside the box take part in the thinning of those just inside."""


@dataclass(frozen=True, eq=False)
class ObservedVolume:
    """Where the scanner could see."""

    box: np.ndarray
    """(2, 3) low and high corners."""
    voxel: float
    mask: np.ndarray
    """(X, Y, Z) bool; the first voxel is centred on the low corner."""

    def contains(self, points: np.ndarray) -> np.ndarray:
        cells = np.around((points - self.box[0]) / self.voxel)
        inside = ((cells >= 0) & (cells < self.mask.shape)).all(1)
        inside[inside] = self.mask[tuple(cells[inside].astype(np.int32).T)]
        return inside


def _read_mat(path: Path) -> dict[str, Any]:
    from scipy.io.matlab import MatReadError, loadmat

    with reading(path, MatReadError, NotImplementedError, IndexError, TypeError, zlib.error):
        return loadmat(path)


def read_observed_volume(path: Path) -> ObservedVolume:
    content = _read_mat(path)
    with reading(path):
        box, voxel = content["BB"].reshape(2, 3).astype(np.float64), float(content["Res"].item())
        if content["ObsMask"].ndim != 3 or not voxel > 0:
            raise ValueError("ObsMask must have three axes, and Res be positive")
        return ObservedVolume(box, voxel, content["ObsMask"] != 0)


def read_plane(path: Path) -> np.ndarray:
    """(4,) P, with P . (x, y, z, 1) > 0 above the table."""
    with reading(path):
        return _read_mat(path)["P"].reshape(4).astype(np.float64)


def read_scale(path: Path) -> np.ndarray:
    """(4, 4) from the cameras' frame to millimetres. Cameras without a scale_mat are in those already."""
    with reading(path, BadZipFile, TypeError, zlib.error), np.load(path) as cameras:
        return cameras.get("scale_mat_0", np.eye(4)).reshape(4, 4).astype(np.float64)


def compare(
    vertices: np.ndarray,
    faces: np.ndarray,
    scan: np.ndarray,
    observed: ObservedVolume,
    plane: np.ndarray,
    seed: int = 0,
) -> tuple[ErrorCloud, ErrorCloud]:
    """The errors of points on the mesh, and of the scan's points (N, 3). All is in millimetres."""
    box = observed.box + BOX_MARGINS_MM
    wider = box + _THINNING_MARGINS_MM
    dense = PointTree(
        np.concatenate([_crop(vertices, wider), sample_triangles(vertices, faces, SPACING_MM, wider)])
    )
    thinned = dense.thinned(SPACING_MM, np.random.default_rng(seed).permutation(len(dense.points)))
    del dense
    mesh_tree, scan_tree = PointTree(_crop(thinned, box)), PointTree(scan[np.isfinite(scan).all(1)])
    return (
        _errors(mesh_tree.points, observed.contains(mesh_tree.points), scan_tree),
        _errors(scan_tree.points, scan_tree.points @ plane[:3] + plane[3] > 0, mesh_tree),
    )


def _crop(points: np.ndarray, box: np.ndarray) -> np.ndarray:
    return points[((points >= box[0]) & (points < box[1])).all(1)]


def _errors(points: np.ndarray, scored: np.ndarray, other: PointTree) -> ErrorCloud:
    distances = np.full(len(points), np.nan)
    distances[scored] = other.nearest(points[scored], MAX_DISTANCE_MM)[0]
    return ErrorCloud(points, distances)


def evaluate_dtu(
    mesh_path: Path, files: DtuFiles, output: Path, mask_cull: bool = False, seed: int = 0
) -> dict[str, Any]:
    """Score a mesh in the frame of the scan's cameras; write results.json and both clouds by error."""
    files.required()
    observed, plane, scale = (
        read_observed_volume(files.observed),
        read_plane(files.plane),
        read_scale(files.cameras),
    )
    mesh = load_mesh(mesh_path)
    vertices, faces = mesh.vertices, mesh.faces
    if mask_cull:
        vertices, faces = cull_by_masks(vertices, faces, files)
    clouds = compare(transform(vertices, scale), faces, read_points(files.scan)[0], observed, plane, seed)

    counted = [cloud.distances[np.isfinite(cloud.distances)] for cloud in clouds]
    if not all(map(len, counted)):
        raise VggsError(
            f"no scored part of {mesh_path} is within {MAX_DISTANCE_MM:g} mm of scan {files.scan_id}; "
            f"the mesh must be of that scan, in the normalised frame of {files.cameras}"
        )
    accuracy, completeness = (float(distances.mean()) for distances in counted)
    results = {"mean_d2s": accuracy, "mean_s2d": completeness, "overall": (accuracy + completeness) / 2}
    results["mask_cull"] = mask_cull
    for cloud, direction in zip(clouds, ("d2s", "s2d"), strict=True):
        cloud.save(output / f"vis_{files.scan_id:03d}_{direction}.ply", _RED_AT_MM)
    write_json(output / "results.json", results)
    return results
