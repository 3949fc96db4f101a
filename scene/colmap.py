"""COLMAP models."""

import tempfile
from pathlib import Path

import numpy as np

from vggs.scene.camera import Camera
from vggs.scene.capture import Capture, Shot
from vggs.scene.colmap_files import copy_cameras_and_poses, read_model_points
from vggs.scene.lens import Lens, split_lens
from vggs.scene.names import PictureFolder
from vggs.scene.point_cloud import read_points, write_points
from vggs.scene.views import View
from vggs.utils.colmap import pycolmap, uses_pycolmap
from vggs.utils.files import atomic_path, reading


def model_files(folder: Path) -> list[Path]:
    names = [f"{part}.{kind}" for part in ("cameras", "images", "points3D") for kind in ("bin", "txt")]
    paths = [folder / name for name in (*names, "points3D.ply")] + _vggt_clouds(folder)
    return [path for path in paths if path.is_file()]


def _vggt_clouds(folder: Path) -> list[Path]:
    """VGGT's export has sparse/points.ply, which stays behind when its model is moved to sparse/0."""
    return [folder / "points.ply", *([folder.parent / "points.ply"] if folder.name == "0" else [])]


def read_colmap(folder: Path, images: Path) -> Capture:
    return Capture(*_read_shots(folder, images), *_read_cloud(folder))


@uses_pycolmap
def _read_shots(folder: Path, images: Path) -> tuple[list[Shot], list[str]]:
    """The photos with their cameras, and the names of those that are missing."""
    photos = PictureFolder(images)
    shots, missing = [], []
    with reading(folder, RuntimeError, IndexError), tempfile.TemporaryDirectory() as scratch:
        names = copy_cameras_and_poses(folder, Path(scratch))
        model = pycolmap.Reconstruction(scratch)
        for number, image in model.images.items():
            name = names.get(number, image.name)
            if path := photos.find(name):
                camera = image.camera
                lens = Lens(camera.model_name, camera.width, camera.height, tuple(camera.params.tolist()))
                shots.append(Shot(path, *split_lens(lens, _pose(image.cam_from_world(), name))))
            else:
                missing.append(name)
    return shots, missing


def _read_cloud(folder: Path) -> tuple[np.ndarray, np.ndarray]:
    if (folder / "points3D.ply").is_file():
        return read_points(folder / "points3D.ply")
    points, colors = read_model_points(folder)
    # VGGT writes its cloud before any bundle adjustment, so the model's own points fit the cameras better.
    cloud = next(filter(Path.is_file, _vggt_clouds(folder)), None)
    return read_points(cloud) if cloud and not len(points) else (points, colors)


def _pose(rigid: "pycolmap.Rigid3d", name: str) -> np.ndarray:
    """(4, 4). A quaternion written with few digits is not quite of unit length."""
    if not (abs(rigid.rotation.norm() - 1) < 0.01 and np.isfinite(rigid.translation).all()):
        raise ValueError(f"the pose of {name} needs a unit quaternion and a finite translation")
    rigid.rotation.normalize()
    return np.vstack([rigid.matrix(), [0, 0, 0, 1]])


def write_colmap(folder: Path, views: list[View], points: np.ndarray, colors: np.ndarray) -> None:
    """A binary model of photos named NAME.png, with the points in points3D.ply."""
    write_points(folder / "points3D.ply", points, colors)
    _write_cameras(folder, {f"{view.name}.png": view.camera for view in views})


@uses_pycolmap
def _write_cameras(folder: Path, cameras: dict[str, Camera]) -> None:
    model = pycolmap.Reconstruction()
    for number, (name, camera) in enumerate(cameras.items(), 1):
        intrinsics = [camera.fx, camera.fy, camera.cx, camera.cy]
        model.add_camera_with_trivial_rig(
            pycolmap.Camera(
                camera_id=number, model="PINHOLE", width=camera.width, height=camera.height, params=intrinsics
            )
        )
        image = pycolmap.Image(name=name, camera_id=number, image_id=number)
        model.add_image_with_trivial_frame(image, pycolmap.Rigid3d(camera.world_to_camera[:3]))
    with tempfile.TemporaryDirectory() as scratch:
        model.write_binary(scratch)
        for path in sorted(Path(scratch).iterdir()):
            with atomic_path(folder / path.name) as partial:
                partial.write_bytes(path.read_bytes())
