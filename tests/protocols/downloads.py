"""Tiny benchmark downloads in the real file formats, written without the product's own writers."""

import json

import numpy as np
from plyfile import PlyData, PlyElement
from scipy.io import savemat

from vggs.evaluation import synthetic
from vggs.scene.saving import save_scene
from vggs.utils.pictures import save_png

MM_PER_UNIT, ORIGIN_MM = 40.0, np.array([15.0, -30.0, 620.0])
SCALE_MAT = np.r_[np.c_[MM_PER_UNIT * np.eye(3), ORIGIN_MM], [[0, 0, 0, 1]]]


def write_ply(path, points, faces=None, text=False):
    path.parent.mkdir(parents=True, exist_ok=True)
    elements = [
        PlyElement.describe(np.rec.fromarrays(np.transpose(points), [(k, "f4") for k in "xyz"]), "vertex")
    ]
    if faces is not None:
        table = np.array([(face,) for face in faces], [("vertex_indices", "i4", 3)])
        elements.append(PlyElement.describe(table, "face"))
    PlyData(elements, text=text).write(path)
    return path


def grid(xs, ys, z):
    """Vertices and triangles of a level rectangle."""
    vertices = np.stack([*np.meshgrid(xs, ys, indexing="ij"), np.full((len(xs), len(ys)), z)], -1)
    corners = np.arange(len(xs) * len(ys)).reshape(len(xs), -1)[:-1, :-1].reshape(-1, 1)
    step = len(ys)
    return vertices.reshape(-1, 3), np.r_[
        corners + np.array([0, step, 1]), corners + np.array([step + 1, 1, step])
    ]


def write_dtu_truth(folder, scan_id, scan, box, observed=None, plane=(0, 0, 0, 1), voxel=1):
    """The integer types are those of the real files."""
    write_ply(folder / "Points" / "stl" / f"stl{scan_id:03d}_total.ply", scan)
    (folder / "ObsMask").mkdir(exist_ok=True)
    box = np.array(box, np.int16)
    mask = np.ones((box[1] - box[0]) // voxel + 1, np.uint8)
    if observed:
        mask &= observed(*(np.indices(mask.shape) * voxel + box[0].reshape(3, 1, 1, 1)))
    savemat(
        folder / "ObsMask" / f"ObsMask{scan_id}_10.mat", {"BB": box, "Res": np.uint8(voxel), "ObsMask": mask}
    )
    savemat(folder / "ObsMask" / f"Plane{scan_id}.mat", {"P": np.array(plane, float)[:, None]})


def world_mat(camera):
    """Projects millimetres, with pixel centres at whole numbers."""
    intrinsics = np.eye(4)
    intrinsics[:3, :3] = camera.intrinsics
    intrinsics[:2, 2] -= 0.5
    return intrinsics @ camera.world_to_camera @ np.linalg.inv(SCALE_MAT)


def write_idr(folder, views, images="images"):
    matrices = {}
    for number, view in enumerate(views):
        save_png(folder / images / f"{view.name}.png", view.image)
        save_png(folder / "mask" / f"{view.name[1:]}.png", view.mask)
        matrices |= {f"world_mat_{number}": world_mat(view.camera), f"scale_mat_{number}": SCALE_MAT}
    np.savez(folder / "cameras.npz", **matrices)


def write_log(path, poses):
    with path.open("w") as log:
        for index, pose in enumerate(poses):
            np.savetxt(log, pose, "%.12f", header=f"{index} {index} 0", comments="")
    return path


def write_tnt_truth(folder, scan, poses, log_to_scan, polygon, heights):
    write_ply(folder / f"{folder.name}.ply", scan)
    write_log(folder / f"{folder.name}_COLMAP_SfM.log", poses)
    np.savetxt(folder / f"{folder.name}_trans.txt", log_to_scan)
    crop = {"class_name": "SelectionPolygonVolume", "version_major": 1, "version_minor": 0}
    crop |= {"orthogonal_axis": "Z", "axis_min": heights[0], "axis_max": heights[1]}
    crop["bounding_polygon"] = [[x, y, 0.0] for x, y in polygon]
    (folder / f"{folder.name}.json").write_text(json.dumps(crop))


def square(half_side):
    return [(x * half_side, y * half_side) for x, y in [(-1, -1), (1, -1), (1, 1), (-1, 1)]]


def true_points(scene):
    cameras = [view.camera.reduced(0.4) for view in scene.views]
    points = np.concatenate(
        [camera.unproject(synthetic.trace(camera)[0]).reshape(-1, 3) for camera in cameras]
    )
    return points[np.linalg.norm(points[:, :2], axis=1) < 0.7]


def write_dtu_set(scenes, truth, scan_ids):
    """The authors' layout around the generated scene."""
    scene = synthetic.make_scene(3, 96, 72, points=1500)
    for scan_id in scan_ids:
        folder = scenes / f"scan{scan_id}"
        save_scene(scene, folder / "dense")
        write_idr(folder, scene.views)
        write_dtu_truth(
            truth, scan_id, true_points(scene) * MM_PER_UNIT + ORIGIN_MM, [ORIGIN_MM - 30, ORIGIN_MM + 30]
        )


def write_tnt_set(folder, scene, metres_per_unit=0.2):
    save_scene(scene, folder)
    poses = [np.linalg.inv(view.camera.world_to_camera) for view in scene.views]
    log_to_scan = np.diag([metres_per_unit] * 3 + [1])
    scan = true_points(scene) * metres_per_unit
    write_tnt_truth(folder, scan, poses, log_to_scan, square(0.45 * metres_per_unit), (-1, 1))
