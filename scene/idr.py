"""cameras.npz, as IDR and NeuS write it: a projection matrix for each photo, by number."""

import re
import zlib
from pathlib import Path
from zipfile import BadZipFile, ZipFile

import cv2
import numpy as np

from vggs.scene.camera import Camera
from vggs.scene.capture import Capture, Shot, check_assumed_size, rigid_pose
from vggs.scene.names import PICTURE_SUFFIXES, list_files
from vggs.scene.pictures import read_header
from vggs.utils.files import reading


def read_idr(path: Path, images: Path) -> Capture:
    """The frame is the one that world_mat @ scale_mat projects, or world_mat where it is alone."""
    with reading(path, BadZipFile, zlib.error, cv2.error):
        projections = _read_projections(path)
        photos = _numbered(list_files(images, PICTURE_SUFFIXES), sorted(projections))
        shots = [
            Shot(photo, _camera(projections[number], photo))
            for number, photo in photos.items()
            if number in projections
        ]
    return Capture(shots, [f"world_mat_{number}" for number in sorted(projections.keys() - photos.keys())])


def _read_projections(path: Path) -> dict[int, np.ndarray]:
    with ZipFile(path) as archive:
        matrices = {
            (match[1], int(match[2])): np.lib.format.read_array(archive.open(name)).astype(np.float64)
            for name in archive.namelist()
            if (match := re.fullmatch(r"(world|scale)_mat_(\d+)\.npy", name))
        }
    if any(
        matrix.shape not in ((3, 4), (4, 4)) or not np.isfinite(matrix).all() for matrix in matrices.values()
    ):
        raise ValueError("each world_mat and scale_mat must be 4 x 4 finite numbers")
    shared_scale = matrices.get(("scale", 0), np.eye(4))
    projections = {
        number: matrix[:3] @ matrices.get(("scale", number), shared_scale)
        for (kind, number), matrix in matrices.items()
        if kind == "world"
    }
    if not projections:
        raise KeyError("world_mat_0")
    return projections


def _numbered(photos: list[Path], numbers: list[int]) -> dict[int, Path]:
    """By order if there is a photo for each camera, as IDR does; else by the number in each name."""
    in_name = {int(digits[-1]): photo for photo in photos if (digits := re.findall(r"\d+", photo.stem))}
    all_numbered = len(in_name) == len(photos)
    if len(photos) == len(numbers):
        # Unpadded numbers sort wrongly as text.
        by_number = all_numbered and len({re.sub(r"\d+", "", photo.stem) for photo in photos}) == 1
        ordered = [in_name[number] for number in sorted(in_name)] if by_number else photos
        return dict(zip(numbers, ordered, strict=True))
    if all_numbered and (in_name.keys() <= set(numbers) or in_name.keys() >= set(numbers)):
        return in_name
    raise ValueError(
        f"it has {len(numbers)} cameras for {len(photos)} photos; name each photo by its camera's number"
    )


def _camera(projection: np.ndarray, photo: Path) -> Camera:
    block = projection[:, :3]
    center = np.linalg.solve(block, -projection[:, 3])
    # A projection means the same at any scale, a negative one too.
    block = block / np.linalg.norm(block[2]) * np.sign(np.linalg.det(block))
    _, intrinsics, rotation, *_ = cv2.RQDecomp3x3(block)
    signs = np.sign(np.diag(intrinsics))
    (fx, _, cx), (_, fy, cy), _ = (intrinsics * signs).tolist()
    # IDR's pixel centres are at whole numbers.
    camera = Camera(
        *read_header(photo).size, fx, fy, cx + 0.5, cy + 0.5, rigid_pose(signs[:, None] * rotation, center)
    )
    check_assumed_size(camera, photo)
    return camera
