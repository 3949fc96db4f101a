"""A looping video of a model, from the directions that the photos cover."""

from collections.abc import Callable
from dataclasses import replace
from logging import INFO
from math import log as ln
from pathlib import Path

import av
import cv2
import numpy as np
import torch
from scipy.spatial.transform import Rotation, Slerp
from tqdm import tqdm

from vggs.arguments.scene import SceneParams
from vggs.export.choosing import Choice
from vggs.export.texture import sample_texture
from vggs.gaussian_renderer import render
from vggs.meshing.drawing import BACKGROUND
from vggs.meshing.formats import TexturedMesh
from vggs.meshing.zbuffer import rasterize
from vggs.scene.camera import Camera, Frame
from vggs.scene.capture import rigid_pose
from vggs.scene.gaussians import Gaussians
from vggs.utils.files import atomic_path
from vggs.utils.log import log
from vggs.utils.pictures import to_uint8

FRAMES, _RATE = 180, 30
"""The video's length, and its frames per second."""
_SIDE = 960
"""Its longer side, in pixels."""
_SUPERSAMPLING = 1.5
"""A mesh is drawn this much larger and reduced, for smooth edges."""
_WIDEST_GAP = np.radians(100)
"""The camera goes all the way round if no two neighbouring photos are further apart than this."""
_FILL = 0.9
"""The share of the picture that a subject may take."""


def write_turntable(
    path: Path, model: TexturedMesh | Gaussians, choice: Choice, device: torch.device | str
) -> None:
    cameras, order = camera_path(choice)
    draw = _splat_drawer(model, choice, device) if isinstance(model, Gaussians) else _mesh_drawer(model)
    shown: dict[int, av.VideoFrame] = {}
    with atomic_path(path) as partial, partial.open("wb") as file, av.open(file, "w", "mp4") as video:
        stream = video.add_stream("h264", _RATE, {"crf": "20", "preset": "veryfast"})
        stream.width, stream.height, stream.pix_fmt = cameras[0].width, cameras[0].height, "yuv420p"
        for time, index in enumerate(
            tqdm(order, "turntable", leave=False, disable=None if log.isEnabledFor(INFO) else True)
        ):
            frame = shown.pop(index, None)
            if frame is None:
                frame = av.VideoFrame.from_ndarray(draw(cameras[index]), "rgb24").reformat(format="yuv420p")
            if index in order[time + 1 :]:
                shown[index] = frame
            frame.pts = time
            video.mux(stream.encode(frame))
        video.mux(stream.encode())


def camera_path(choice: Choice) -> tuple[list[Camera], list[int]]:
    """Cameras, and which of them each frame shows: a full circle, or a swing there and back."""
    low, high = np.quantile(choice.mesh.vertices @ choice.axes.T, [0.002, 0.998], axis=0)
    middle = (low + high) / 2 @ choice.axes
    offsets = (np.array([camera.center for camera in choice.cameras]) - middle) @ choice.axes.T
    is_outside = np.linalg.norm(offsets, axis=1).min() > np.linalg.norm(high - low) / 2
    swing = (1 - np.cos(np.linspace(0, np.pi, FRAMES // 2 + 1))) / 2
    there_and_back = [*range(FRAMES // 2), *range(FRAMES // 2, 0, -1)]
    if not (choice.is_subject or is_outside):
        return _through_the_photos(choice, swing), there_and_back

    order, azimuths, gap = _around(np.arctan2(offsets[:, 1], offsets[:, 0]))
    distances = np.linalg.norm(offsets, axis=1)
    elevations = np.arcsin(offsets[:, 2] / distances)[order]
    if gap < _WIDEST_GAP:
        turns, frames = np.arange(FRAMES) * (2 * np.pi / FRAMES) - np.pi / 2, list(range(FRAMES))
    else:
        turns, frames = azimuths[0] + swing * np.ptp(azimuths), there_and_back
    tilts = np.full_like(turns, np.median(elevations))
    if gap >= _WIDEST_GAP and np.ptp(elevations) > np.ptp(azimuths):  # Photos taken one above another.
        tilts = elevations.min() + swing * np.ptp(elevations)
    poses = []
    for turn, tilt in zip(turns, tilts, strict=True):
        back = (
            np.array([np.cos(turn) * np.cos(tilt), np.sin(turn) * np.cos(tilt), np.sin(tilt)]) @ choice.axes
        )
        right = np.array([-np.sin(turn), np.cos(turn), 0]) @ choice.axes
        poses.append(
            rigid_pose(np.array([right, np.cross(right, back), -back]), middle + np.median(distances) * back)
        )
    return _framing(poses, choice.mesh.vertices[:: len(choice.mesh.vertices) // 5000 + 1]), frames


def _around(angles: np.ndarray) -> tuple[np.ndarray, np.ndarray, float]:
    """The order of angles (N,) that starts after their widest gap, the angles unwrapped, and the gap."""
    order = np.argsort(angles)
    gaps = np.diff(angles[order], append=angles[order[0]] + 2 * np.pi)
    order = np.roll(order, -1 - gaps.argmax())
    return order, angles[order[0]] + (angles[order] - angles[order[0]]) % (2 * np.pi), float(gaps.max())


def _framing(poses: list[np.ndarray], points: np.ndarray) -> list[Camera]:
    """One lens, with which the points (N, 3) fill the picture and never leave it."""
    rays = np.concatenate([Camera(1, 1, 1, 1, 0, 0, pose).project(points)[0] for pose in poses])
    low, high = np.quantile(rays, [1e-4, 1 - 1e-4], axis=0)
    width, height = _even_size(*(high - low))
    focal = float(_FILL * ((width, height) / (high - low)).min())
    cx, cy = (np.array([width, height]) / 2 - focal * (low + high) / 2).tolist()
    return [Camera(width, height, focal, focal, cx, cy, pose) for pose in poses]


def _even_size(width: float, height: float) -> list[int]:
    """H.264 wants even sides. The picture is no narrower than a phone's screen."""
    return [2 * round(max(side / max(width, height), 9 / 16) * _SIDE / 2) for side in (width, height)]


def _through_the_photos(choice: Choice, shares: np.ndarray) -> list[Camera]:
    """In a room or before a wall there is nothing to circle: go from each photo's place to the next one's."""
    forward = np.array([camera.rotation[2] for camera in choice.cameras]) @ choice.axes.T
    centers = np.array([camera.center for camera in choice.cameras])
    order, headings, _ = _around(np.arctan2(forward[:, 0], forward[:, 1]))
    along = (centers - centers.mean(0)) @ np.linalg.svd(centers - centers.mean(0))[2][0]
    if np.ptp(headings) < np.ptp(along) / choice.distance:
        order = np.argsort(along)
    turns = Rotation.from_matrix([choice.cameras[index].rotation for index in order])
    steps = np.linalg.norm(np.diff(centers[order], axis=0), axis=1) / choice.distance
    times = np.cumsum([0, *(steps + (turns[1:] * turns[:-1].inv()).magnitude() + 1e-6)])
    times /= times[-1]
    places = np.stack([np.interp(shares, times, axis) for axis in centers[order].T], 1)
    first = choice.cameras[0]
    width, height = _even_size(first.width, first.height)
    focal = first.fx * max(width / first.width, height / first.height)
    return [
        Camera(width, height, focal, focal, width / 2, height / 2, rigid_pose(rotation, place))
        for rotation, place in zip(Slerp(times, turns)(shares).as_matrix(), places, strict=True)
    ]


def draw_textured(model: TexturedMesh, camera: Camera) -> np.ndarray:
    """(H, W, 3) uint8, over white."""
    raster = rasterize(model.vertices, model.faces, camera.reduced(1 / _SUPERSAMPLING))
    picture = np.full((*raster.face.shape, 3), BACKGROUND, np.uint8)
    cv2.copyTo(sample_texture(model, raster), (raster.face >= 0).view(np.uint8), picture)
    return cv2.resize(picture, (camera.width, camera.height), interpolation=cv2.INTER_AREA)


def _mesh_drawer(model: TexturedMesh) -> Callable[[Camera], np.ndarray]:
    return lambda camera: draw_textured(model, camera)


def _splat_drawer(
    gaussians: Gaussians, choice: Choice, device: torch.device | str
) -> Callable[[Camera], np.ndarray]:
    frame = Frame(tuple(choice.aim.tolist()), SceneParams.subject_depth / choice.distance)
    moved = replace(gaussians, packed=gaussians.packed.detach().cpu().to(torch.float32, copy=True))
    moved.means.copy_(torch.from_numpy(frame.from_user(gaussians.means.cpu().numpy())))
    moved.log_scales.add_(ln(frame.scale))
    moved = moved.to(device)

    @torch.no_grad()
    def draw(camera: Camera) -> np.ndarray:
        maps = render(frame.camera_from_user(camera), moved)
        over_white = maps.color + (1 - maps.alpha) * (BACKGROUND / 255)
        return to_uint8(over_white.permute(1, 2, 0).contiguous().cpu().numpy())

    return draw
