"""Sparse scenes picked out of full ones: DTU and Tanks and Temples in the authors' layouts, or any other.

A full scene's points and priors were made from all its photos, so they are left behind.
"""

import re
import shutil
from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import product
from pathlib import Path
from tempfile import TemporaryDirectory
from zipfile import BadZipFile

import numpy as np

from vggs.arguments.scene import SceneParams
from vggs.evaluation.layouts import TntFiles
from vggs.evaluation.registration import fit_similarity_robustly, transform
from vggs.evaluation.trajectory import read_numbers, read_trajectory
from vggs.scene.camera import Camera
from vggs.scene.capture import Shot, rigid_pose
from vggs.scene.colmap import read_colmap
from vggs.scene.decoding import decode_view, plan
from vggs.scene.idr import read_idr
from vggs.scene.layout import Layout, find_layout
from vggs.scene.loading import in_threads, named_shots, read_capture
from vggs.scene.masks import find_masks
from vggs.scene.names import MASK_FOLDERS
from vggs.scene.pictures import read_header
from vggs.scene.saving import save_scene
from vggs.scene.transforms_json import read_bounds
from vggs.scene.views import Scene, View
from vggs.utils.errors import VggsError
from vggs.utils.files import PARTIAL_PREFIX, read_json, reading, write_json
from vggs.utils.log import log

DTU_VIEWS = (22, 25, 28)
"""The paper's, which overlap little."""
_RECORD = "picked_views.json"
"""Says which pick a folder holds."""
_EVEN_LIGHT = "rect_*_3_r5000.png"
"""DTU's Rectified photos under light 3, where all the lamps are on."""
_SAME_CAMERA = 0.02
"""Two models agree on a camera if its centres differ by less than this share of the cameras' spread."""


@dataclass(frozen=True)
class Choice:
    views: Sequence[int] = ()
    """Places among the photos, from 0."""
    count: int | None = None
    """Else this many, evenly spaced."""
    calibration: Path | None = None
    """DTU's folder of pos_NNN.txt, for photos without cameras."""
    focal_px: float | None = None
    """For Tanks and Temples photos that have only the log's poses."""


def pick_views(source: Path, target: Path, choice: Choice) -> None:
    """Write the folder `target`, whole or not at all. One that holds the same pick is left as it is."""
    layout, tnt = find_layout(source, SceneParams()), TntFiles(source)
    is_tnt = tnt.log.is_file()
    is_dtu = not is_tnt and layout.kind != "transforms.json" and _has_dtu_cameras(layout, choice)
    if is_tnt or is_dtu:
        photos = sorted(layout.images.glob(_EVEN_LIGHT)) or _in_order(layout.photos())
    else:
        shots = _posed_shots(layout)
        photos = _in_order(list(shots))
    if choice.calibration and not (is_dtu and layout.kind == "photos"):
        raise VggsError(f"--calibration is for DTU's photos without cameras, and {source} has its own")
    if choice.focal_px and not (is_tnt and layout.kind != "COLMAP"):
        raise VggsError(f"--focal_px is for Tanks and Temples' photos without a model, unlike {source}")
    views = _chosen_views(choice, len(photos), source, DTU_VIEWS if is_dtu else ())
    record = {"views": views, "photos": [photos[view].name for view in views], "focal_px": choice.focal_px}
    if target.resolve().is_relative_to(source.resolve()):
        raise VggsError(f"{target} would be written into the full scene; give -m another folder")
    if target.exists():
        if not (target / _RECORD).is_file() or read_json(target / _RECORD) != record:
            raise VggsError(f"{target} exists and is not this pick; give -m another folder")
        log.info(f"{target} is already there")
        return
    try:
        target.parent.mkdir(parents=True, exist_ok=True)
        with TemporaryDirectory(prefix=PARTIAL_PREFIX, dir=target.parent) as temporary:
            folder = Path(temporary) / target.name
            folder.mkdir()
            if is_tnt:
                _write_tnt(layout, tnt, photos, views, choice.focal_px, folder)
            elif is_dtu:
                _write_dtu(layout, photos, views, choice.calibration, folder)
            else:
                picked = _decode(dict(shots[photos[view]] for view in views))
                save_scene(Scene(picked, bounds=_bounds(layout)), folder, keep_alpha=True)
            write_json(folder / _RECORD, record)
            folder.rename(target)
    except OSError as error:
        raise VggsError(f"cannot write {target}: {error}") from error
    log.info(f"{target}: views {', '.join(map(str, views))} of {len(photos)}")


def _has_dtu_cameras(layout: Layout, choice: Choice) -> bool:
    return bool(choice.calibration or layout.find("cameras.npz"))


def _posed_shots(layout: Layout) -> dict[Path, tuple[str, Shot]]:
    """Each photo that has a camera, with its name."""
    if layout.kind == "photos":
        raise VggsError(
            f"{layout.root} has no cameras; for DTU's Rectified photos, give the cal18 folder with "
            "--calibration, and for your own, give vggs reconstruct -s the photos that you want"
        )
    shots = named_shots(read_capture(layout, SceneParams(), hold_out=False), layout)
    return {shot.path: (name, shot) for name, shot in shots.items()}


def _bounds(layout: Layout) -> np.ndarray | None:
    return read_bounds(path) if (path := layout.find("transforms.json")) else None


def _in_order(photos: list[Path]) -> list[Path]:
    return sorted(photos, key=lambda path: re.sub(r"\d+", lambda digits: digits[0].zfill(12), str(path)))


def _chosen_views(choice: Choice, total: int, source: Path, default: Sequence[int]) -> list[int]:
    if choice.count is not None:
        if not 2 <= choice.count <= total:
            raise VggsError(f"{source} has {total} photos, so --count must be 2 to {total}")
        return [step * total // choice.count for step in range(choice.count)]
    views = sorted(set(choice.views or default))
    if len(views) < 2 or views[0] < 0 or views[-1] >= total:
        raise VggsError(
            f"{source} has {total} photos: give --count, or --views with 2 or more of 0 to {total - 1}"
        )
    return views


def _picked_shots(shots: list[Shot], photos: list[Path], layout: Layout) -> list[Shot]:
    by_path = {shot.path: shot for shot in shots}
    for photo in photos:
        if photo not in by_path:
            raise VggsError(f"{layout.cameras} has no camera for {photo.name}; pick another view")
    return [by_path[photo] for photo in photos]


def _decode(shots: dict[str, Shot]) -> list[View]:
    jobs = [plan(name, shot, None, SceneParams.max_photo_size) for name, shot in shots.items()]
    return in_threads(decode_view, jobs)


def _decode_masked(shots: list[Shot], layout: Layout, photos: list[Path]) -> list[View]:
    masks = _masks(layout.masks, photos)
    return _decode({shot.path.stem: replace(shot, folder_mask=masks.get(shot.path.stem)) for shot in shots})


def _masks(folder: Path | None, photos: list[Path]) -> dict[str, Path]:
    return find_masks(folder, [photo.stem for photo in photos]) if folder else {}


def _write_dtu(
    layout: Layout, photos: list[Path], views: list[int], calibration: Path | None, folder: Path
) -> None:
    picked = [photos[view] for view in views]
    # These go with cameras.npz, for --mask_cull. They may be of the photos before a crop.
    masks = _masks(layout.find(*MASK_FOLDERS), photos)
    (folder / "images").mkdir()
    for photo in picked:
        shutil.copyfile(photo, folder / "images" / photo.name)
        if mask := masks.get(photo.stem):
            (folder / "mask").mkdir(exist_ok=True)
            shutil.copyfile(mask, folder / "mask" / f"{photo.stem}{mask.suffix}")
    if cameras := layout.find("cameras.npz"):
        projections, scale = _read_matrices(cameras, len(photos))
    else:
        assert calibration is not None
        projections, scale = _read_calibration(calibration, photos)
    matrices: dict[str, np.ndarray] = {}
    for number, view in enumerate(views):
        matrices |= {f"world_mat_{number}": projections[view], f"scale_mat_{number}": scale}
    np.savez(folder / "cameras.npz", allow_pickle=False, **matrices)

    if layout.kind == "COLMAP":
        shots = _picked_shots(read_colmap(layout.cameras, layout.images).shots, picked, layout)
    else:
        shots = read_idr(folder / "cameras.npz", folder / "images").shots
    save_scene(Scene(_decode_masked(shots, layout, photos)), folder / "dense", keep_alpha=True)


def _read_matrices(path: Path, count: int) -> tuple[list[np.ndarray], np.ndarray]:
    with reading(path, BadZipFile, TypeError), np.load(path) as cameras:
        listed = sum(bool(re.fullmatch(r"world_mat_\d+", name)) for name in cameras)
        if listed != count:
            raise ValueError(f"it has {listed} cameras for {count} photos; give the full scan")
        return [cameras[f"world_mat_{view}"] for view in range(count)], cameras.get("scale_mat_0", np.eye(4))


def _read_calibration(folder: Path, photos: list[Path]) -> tuple[list[np.ndarray], np.ndarray]:
    """Projections (4, 4) of millimetres, and a scale_mat that is centred where the optical axes meet."""
    projections = np.tile(np.eye(4), (len(photos), 1, 1))
    for view, photo in enumerate(photos):
        if not photo.name.startswith(f"rect_{view + 1:03d}_"):
            raise VggsError(
                f"{photo.parent} lacks {_EVEN_LIGHT.replace('*', f'{view + 1:03d}')}; give the full scan"
            )
        with reading(path := folder / f"pos_{view + 1:03d}.txt"):
            projections[view, :3] = read_numbers(path).reshape(3, 4)
    with reading(folder):
        centers = np.linalg.solve(projections[:, :3, :3], -projections[:, :3, 3:])
        axes = projections[:, 2, :3] / np.linalg.norm(projections[:, 2, :3], axis=1, keepdims=True)
        across = np.eye(3) - axes[:, :, None] * axes[:, None]
        subject = np.linalg.solve(across.sum(0), (across @ centers).sum(0))
    scale = np.eye(4)
    scale[:3, :3] *= np.linalg.norm(centers - subject, axis=1).mean() / SceneParams.subject_depth
    scale[:3, 3:] = subject
    return list(projections), scale


def _write_tnt(
    layout: Layout,
    files: TntFiles,
    photos: list[Path],
    views: list[int],
    focal_px: float | None,
    folder: Path,
) -> None:
    """The scene goes into the frame of the log, as scoring assumes."""
    poses = read_trajectory(files.log)
    if len(poses) != len(photos):
        raise VggsError(f"{files.log} has {len(poses)} cameras for {len(photos)} photos; give the full scene")
    to_log = np.eye(4)
    if layout.kind == "COLMAP":
        every_shot = read_colmap(layout.cameras, layout.images).shots
        shots = _picked_shots(every_shot, [photos[view] for view in views], layout)
        to_log = _model_to_log(every_shot, dict(zip(photos, poses[:, :3, 3], strict=True)), files)
    elif focal_px:
        with reading(files.log):
            shots = [_shot_from_log(photos[view], poses[view], focal_px) for view in views]
    else:
        raise VggsError(f"{layout.root} has no COLMAP model and its log holds poses alone; give --focal_px")

    decoded = _decode_masked(shots, layout, photos)
    if (bounds := _bounds(layout)) is not None:
        corners = transform(np.array(list(product(*bounds.T))), to_log)
        bounds = np.array([corners.min(0), corners.max(0)])
    moved = [replace(view, camera=_moved(view.camera, to_log)) for view in decoded]
    save_scene(Scene(moved, bounds=bounds), folder, keep_alpha=True)
    for path in files.scan, files.crop, files.log_to_scan, files.log:
        if path.is_file():
            shutil.copyfile(path, folder / path.name)
        else:
            log.warning(f"{path} is missing; put it into the picked scene before scoring")


def _shot_from_log(photo: Path, camera_to_world: np.ndarray, focal_px: float) -> Shot:
    width, height = read_header(photo).size
    pose = rigid_pose(camera_to_world[:3, :3].T, camera_to_world[:3, 3])
    return Shot(photo, Camera(width, height, focal_px, focal_px, width / 2, height / 2, pose))


def _model_to_log(shots: list[Shot], log_centers: dict[Path, np.ndarray], files: TntFiles) -> np.ndarray:
    centers = np.array([shot.camera.center for shot in shots if shot.camera])
    wanted = np.array([log_centers[shot.path] for shot in shots])
    tolerance = _SAME_CAMERA * float(np.linalg.norm(wanted.std(0)))
    similarity = fit_similarity_robustly(centers, wanted, tolerance, seed=0)
    if (
        similarity is None
        or np.median(np.linalg.norm(transform(centers, similarity) - wanted, axis=1)) > tolerance
    ):
        raise VggsError(f"the COLMAP model's cameras are not those of {files.log}; check the photos' order")
    return similarity


def _moved(camera: Camera, similarity: np.ndarray) -> Camera:
    pose = rigid_pose(camera.rotation @ similarity[:3, :3].T, transform(camera.center[None], similarity)[0])
    return replace(camera, world_to_camera=pose)
