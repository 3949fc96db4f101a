"""COLMAP models."""

import copy
import tempfile
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from vggs.scene.capture import Capture, Shot
from vggs.scene.colmap_files import copy_cameras_and_poses, read_model_points
from vggs.scene.lens import is_distorted, pinhole_part
from vggs.scene.names import PictureFolder
from vggs.scene.point_cloud import read_points, write_points
from vggs.scene.views import View
from vggs.utils.files import atomic_path, reading
from vggs.utils.log import log

if TYPE_CHECKING:
    from vggs.utils.colmap import pycolmap


def model_files(folder: Path) -> list[Path]:
    names = [f"{part}.{kind}" for part in ("cameras", "images", "points3D") for kind in ("bin", "txt")]
    return [folder / name for name in (*names, "points3D.ply") if (folder / name).is_file()]


def read_colmap(folder: Path, images: Path) -> Capture:
    from vggs.utils.colmap import pycolmap

    if folder.name == "0" and (folder.parent / "1").is_dir():
        log.warning(
            f"{folder.parent} holds several models; only 0 is read, so give that name to the best one"
        )
    photos = PictureFolder(images)
    shots, missing = [], []
    with reading(folder, RuntimeError, IndexError), tempfile.TemporaryDirectory() as scratch:
        names = copy_cameras_and_poses(folder, Path(scratch))
        model = pycolmap.Reconstruction(scratch)
        for number, image in model.images.items():
            name = names.get(number, image.name)
            if path := photos.find(name):
                lens = copy.copy(image.camera)
                camera = pinhole_part(lens, _pose(image.cam_from_world(), name))
                shots.append(Shot(path, camera, lens if is_distorted(lens) else None))
            else:
                missing.append(name)
    cloud = folder / "points3D.ply"
    return Capture(shots, missing, *(read_points(cloud) if cloud.is_file() else read_model_points(folder)))


def _pose(rigid: "pycolmap.Rigid3d", name: str) -> np.ndarray:
    """(4, 4). A quaternion written with few digits is not quite of unit length."""
    if not (abs(rigid.rotation.norm() - 1) < 0.01 and np.isfinite(rigid.translation).all()):
        raise ValueError(f"the pose of {name} needs a unit quaternion and a finite translation")
    rigid.rotation.normalize()
    return np.vstack([rigid.matrix(), [0, 0, 0, 1]])


def write_colmap(folder: Path, views: list[View], points: np.ndarray, colors: np.ndarray) -> None:
    """A binary model of photos named NAME.png, with the points in points3D.ply."""
    from vggs.utils.colmap import pycolmap

    model = pycolmap.Reconstruction()
    for number, view in enumerate(views, 1):
        camera = view.camera
        intrinsics = [camera.fx, camera.fy, camera.cx, camera.cy]
        model.add_camera_with_trivial_rig(
            pycolmap.Camera(
                camera_id=number, model="PINHOLE", width=camera.width, height=camera.height, params=intrinsics
            )
        )
        image = pycolmap.Image(name=f"{view.name}.png", camera_id=number, image_id=number)
        model.add_image_with_trivial_frame(image, pycolmap.Rigid3d(camera.world_to_camera[:3]))
    write_points(folder / "points3D.ply", points, colors)
    with tempfile.TemporaryDirectory() as scratch:
        model.write_binary(scratch)
        for path in sorted(Path(scratch).iterdir()):
            with atomic_path(folder / path.name) as partial:
                partial.write_bytes(path.read_bytes())
