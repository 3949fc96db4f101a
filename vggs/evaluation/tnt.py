"""The Tanks and Temples protocol: the F-score of a mesh's vertices against a laser scan."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from vggs.evaluation.crop import CropVolume, read_crop_volume
from vggs.evaluation.error_cloud import ErrorCloud
from vggs.evaluation.layouts import TntFiles
from vggs.evaluation.point_tree import PointTree
from vggs.evaluation.registration import fit_similarity_robustly, icp, skip_evenly, transform, voxel_average
from vggs.evaluation.trajectory import read_numbers, read_trajectory
from vggs.meshing.formats import load_mesh
from vggs.scene.point_cloud import read_points
from vggs.utils.errors import VggsError
from vggs.utils.files import reading, write_text

TAU = {
    "Barn": 0.01,
    "Caterpillar": 0.005,
    "Church": 0.025,
    "Courthouse": 0.025,
    "Ignatius": 0.003,
    "Meetingroom": 0.01,
    "Truck": 0.005,
}
"""The benchmark's distance threshold for each scene, in metres."""
CAMERA_TOLERANCE = 0.2
"""Cameras this near to the reference's count as inliers of the first alignment."""
ICP_ITERATIONS = 30
"""The most in each round."""
ICP_TOLERANCE = 1e-6
"""A round ends once the share of paired points changes by less."""
ICP_POINTS = 4_000_000
"""About the most in the last round."""


def align_trajectory(path: Path, files: TntFiles, seed: int = 0) -> np.ndarray:
    """The (4, 4) similarity from the frame of a .log trajectory to the scan's."""
    with reading(files.log_to_scan):
        log_to_scan = read_numbers(files.log_to_scan).reshape(4, 4)
    centers, reference = read_trajectory(path)[:, :3, 3], read_trajectory(files.log)[:, :3, 3]
    if len(centers) != len(reference):
        raise VggsError(
            f"{path} has {len(centers)} cameras and {files.log} has {len(reference)}; give the same cameras "
            "in the same order, or no --traj-path if the mesh is in the frame of the second"
        )
    similarity = fit_similarity_robustly(centers, transform(reference, log_to_scan), CAMERA_TOLERANCE, seed)
    if similarity is None:
        raise VggsError(
            f"no one similarity takes the cameras of {path} to those of {files.log}; check their order"
        )
    return similarity


def compare(
    points: np.ndarray, scan: np.ndarray, similarity: np.ndarray, volume: CropVolume, tau: float
) -> tuple[ErrorCloud, ErrorCloud]:
    """The errors of `points` (M, 3) and of the scan (N, 3), after ICP from a (4, 4) similarity."""

    def prepare(cloud: np.ndarray, reduce: Callable[[np.ndarray], np.ndarray], name: str) -> PointTree:
        inside = cloud[volume.contains(cloud)]
        if not len(inside):
            raise VggsError(f"no point of {name} is in the crop volume; it must be in the trajectory's frame")
        return PointTree(reduce(inside))

    coarse, fine = partial(voxel_average, voxel=tau), partial(voxel_average, voxel=tau / 2)
    fine_scan = prepare(scan, fine, "the scan")
    for reduce, limit in (
        (coarse, 80 * tau),
        (fine, 20 * tau),
        (partial(skip_evenly, about=ICP_POINTS), 2 * tau),
    ):
        source = prepare(transform(points, similarity), reduce, "the mesh").points
        target = fine_scan if reduce is fine else prepare(scan, reduce, "the scan")
        similarity = icp(source, target, limit, ICP_ITERATIONS, ICP_TOLERANCE) @ similarity
    fine_mesh = prepare(transform(points, similarity), fine, "the mesh")
    return (
        ErrorCloud(fine_mesh.points, fine_scan.nearest(fine_mesh.points, tau)[0]),
        ErrorCloud(fine_scan.points, fine_mesh.nearest(fine_scan.points, tau)[0]),
    )


def _read_vertices(path: Path) -> np.ndarray:
    """The vertices that a face uses, as in the authors' scorer; all of them if the file is a cloud."""
    try:
        mesh = load_mesh(path)
    except VggsError:
        return read_points(path)[0]
    used = np.zeros(len(mesh.vertices), bool)
    used[mesh.faces] = True
    return mesh.vertices[used]


def evaluate_tnt(
    mesh_path: Path,
    files: TntFiles,
    output: Path,
    trajectory: Path | None = None,
    tau: float | None = None,
    seed: int = 0,
) -> dict[str, float]:
    """Score a mesh or cloud in the trajectory's frame; write result.csv and both clouds by error."""
    files.required()
    tau = tau or TAU.get(files.name)
    if tau is None:
        raise VggsError(f"{files.name} is none of {', '.join(TAU)}; give its distance threshold with --tau")
    volume, similarity = read_crop_volume(files.crop), align_trajectory(trajectory or files.log, files, seed)
    clouds = compare(_read_vertices(mesh_path), read_points(files.scan)[0], similarity, volume, tau)

    precision, recall = (float((cloud.distances < tau).mean()) for cloud in clouds)
    fscore = 2 * precision * recall / (precision + recall) if precision + recall else 0.0
    for cloud, measure in zip(clouds, ("precision", "recall"), strict=True):
        cloud.save(output / f"{files.name}.{measure}.ply", tau)
    write_text(output / "result.csv", f"precision,recall,fscore\n{precision},{recall},{fscore}\n")
    return {"precision": precision, "recall": recall, "fscore": fscore}
