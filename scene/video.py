"""Picking photos out of a video: sharp frames, spread evenly along the camera's way."""

import logging
from array import array
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

import cv2
import numpy as np
from PIL import Image

from vggs.arguments.scene import SceneParams
from vggs.scene.layout import find_layout
from vggs.scene.names import VIDEO_SUFFIXES, list_files
from vggs.scene.pictures import reduced_size, resize_photo, turned
from vggs.scene.source import Source, source_paths
from vggs.utils.errors import VggsError
from vggs.utils.files import atomic_path
from vggs.utils.log import log

if TYPE_CHECKING:
    from av import VideoFrame, VideoStream
    from av.container import InputContainer

    from vggs.scene.parallax import Odometer

_SHARPNESS_SIDE = 1280
"""Sharpness is judged at this longer side, in pixels."""
_FEWEST_JUMPS = 3
"""A clip that jumps so often is a row of separate photos, whose motion cannot be judged by tracking."""
_OFF_CENTRE_COST = 2.0
"""A frame half a gap from its place in the even spread must be exp(this / 4) times as sharp to win."""
_BLURRED = 0.2
"""A frame is blurred if its sharpness is under this share of that of the frames around it."""
_LONGEST_BLUR = 6
"""The most blurred frames in a row that tracking passes over."""
_WIDEST_GAP = 40
"""In the odometer's steps. Frames further apart than this may not match."""
_ORIENTATIONS = {
    (-1, 0, 0, 1): 2,
    (-1, 0, 0, -1): 3,
    (1, 0, 0, -1): 4,
    (0, 1, 1, 0): 5,
    (0, 1, -1, 0): 6,
    (0, -1, -1, 0): 7,
    (0, -1, 1, 0): 8,
}
"""EXIF's orientation, by the upper left 2x2 of a video's display matrix."""


@dataclass(frozen=True, eq=False)
class _Survey:
    """A value for each frame."""

    timestamps: np.ndarray
    """In the stream's own ticks; NaN where it has none."""
    steps: np.ndarray
    sharpness: np.ndarray


def find_video(source: Source) -> Path | None:
    """The clip, if `source` names or holds exactly one, and no scene or photos."""
    paths = source_paths(source)
    files = list_files(paths[0], VIDEO_SUFFIXES, depth=0) if len(paths) == 1 and paths[0].is_dir() else paths
    clips = [path for path in files if path.suffix.lower() in VIDEO_SUFFIXES and path.is_file()]
    if len(clips) != 1:
        return None
    try:
        find_layout(paths, SceneParams())
    except VggsError:
        return clips[0]
    return None


def pick_frames(video: Path, folder: Path, params: SceneParams) -> list[Path]:
    """Write up to `params.video_frames` upright frames as `folder`/frame_NNNNNN.jpg, counted from 0."""
    log.info(f"Picking frames from {video}")
    survey = _survey(video)
    chosen = choose_frames(survey.steps, survey.sharpness, params.video_frames)
    if len(chosen) < 2:
        raise VggsError(f"{video} has only one sharp viewpoint; move more slowly, in good light")
    if survey.steps[-1] / (len(chosen) - 1) > _WIDEST_GAP:
        log.warning(
            f"{video.name} covers a long way for {len(chosen)} frames, so neighbouring ones may not match; "
            "trim it to the part that matters, or raise --video_frames"
        )
    paths = []
    for number in chosen:
        paths.append(folder / f"frame_{number:06d}.jpg")
        with atomic_path(paths[-1]) as partial:
            still = _read_still(video, number, survey.timestamps[number], params.max_photo_size)
            Image.fromarray(still).save(partial, quality=97, subsampling=0)
    log.info(f"Kept {len(paths)} of its {len(survey.steps)} frames")
    return paths


def choose_frames(steps: np.ndarray, sharpness: np.ndarray, most: int) -> list[int]:
    """The places of at most `most` frames, at even `steps` (N,), each the sharpest (N,) thereabouts."""
    count = min(most, max(3, 1 + int(steps[-1])))
    places = steps * ((count - 1) / steps[-1])
    chosen: list[int] = []
    for place in range(count):
        first = max(place - 0.5, places[chosen[-1]] + 0.4 if chosen else 0)
        (near,) = np.nonzero((places >= first) & (places < place + 0.5))
        if len(near):
            merit = sharpness[near] * np.exp(-_OFF_CENTRE_COST * (places[near] - place) ** 2)
            chosen.append(int(near[merit.argmax()]))
    return [
        frame
        for rank, frame in enumerate(chosen)
        if sharpness[frame] > _BLURRED * np.median(sharpness[chosen[max(0, rank - 4) : rank + 5]])
    ]


@contextmanager
def _opened(video: Path) -> Iterator[tuple["InputContainer", "VideoStream"]]:
    import av

    try:
        with av.open(str(video.absolute()), metadata_errors="replace") as container:
            if not container.streams.video:
                raise VggsError(f"{video} holds no pictures; give a video or photos")
            stream = container.streams.video[0]
            stream.thread_type = "AUTO"
            yield container, stream
    except av.FFmpegError as error:
        raise VggsError(f"cannot read {video}: {error.strerror}; copy or export it again") from error


def _survey(video: Path) -> _Survey:
    from av.video.reformatter import VideoReformatter
    from tqdm import tqdm

    from vggs.scene.parallax import TRACKING_SIDE, Odometer

    odometer, reformatter, rows = Odometer(), VideoReformatter(), array("d")
    next_tracked, tracked_sharpness = 0, 0.0
    with _opened(video) as (container, stream):
        size = reduced_size(_square_size(stream), _SHARPNESS_SIDE)
        small = reduced_size(size, TRACKING_SIDE)
        hidden = None if log.isEnabledFor(logging.INFO) else True
        frames = tqdm(container.decode(stream), "video", stream.frames or None, leave=False, disable=hidden)
        for number, frame in enumerate(frames):
            grey = reformatter.reformat(frame, *size, "gray", interpolation="AREA").to_ndarray()
            steps, sharpness = np.nan, _sharpness(grey)
            # Corners cannot be followed from a sharp frame into a blurred one, so wait for it to pass.
            wait = _LONGEST_BLUR if sharpness < _BLURRED * tracked_sharpness else 0
            if number >= next_tracked + wait:
                odometer.advance(resize_photo(grey.copy(), small))
                steps, next_tracked, tracked_sharpness = odometer.steps, number + odometer.stride, sharpness
            rows.extend((np.nan if frame.pts is None else frame.pts, steps, sharpness))
    _require_motion(odometer, video)
    timestamps, way, sharpnesses = np.frombuffer(rows).reshape(-1, 3).T
    (tracked,) = np.nonzero(np.isfinite(way))
    return _Survey(timestamps, np.interp(np.arange(len(way)), tracked, way[tracked]), sharpnesses)


def _sharpness(grey: np.ndarray) -> float:
    """The variance of the second derivative along the weaker axis, since motion blurs only one way."""
    curvatures = (cv2.Sobel(grey, cv2.CV_16S, x, 2 - x, ksize=5) for x in (0, 2))
    return min(cv2.meanStdDev(each)[1].item() for each in curvatures) ** 2


def _require_motion(odometer: "Odometer", video: Path) -> None:
    if odometer.has_parallax or odometer.jumps >= _FEWEST_JUMPS:
        return
    if not odometer.saw_detail:
        raise VggsError(f"{video} has no frame with enough detail; film a textured subject in good light")
    turning = ": it only turns, or all that it sees is flat or far" if odometer.shift > 0.1 else ""
    raise VggsError(
        f"the camera does not move in {video}{turning}; depth needs several viewpoints, "
        "so walk around the subject while you film"
    )


def _square_size(stream: "VideoStream") -> tuple[int, int]:
    """Before any turn, with square pixels."""
    return max(1, round(stream.width * (stream.sample_aspect_ratio or 1))), max(1, stream.height)


def _read_still(video: Path, number: int, timestamp: float, longest_side: int) -> np.ndarray:
    """(H, W, 3) uint8, as a player shows it."""
    with _opened(video) as (container, stream):
        size = reduced_size(_square_size(stream), longest_side)
        if not np.isnan(timestamp):
            container.seek(int(timestamp), stream=stream)
            later = (frame for frame in container.decode(stream) if (frame.pts or 0) >= timestamp)
            if (frame := next(later, None)) and frame.pts == timestamp:
                return _as_shown(frame, size)
    # Formats without an index, such as a camcorder's, seek only roughly.
    with _opened(video) as (container, stream):
        return _as_shown(next(islice(container.decode(stream), number, None)), size)


def _as_shown(frame: "VideoFrame", size: tuple[int, int]) -> np.ndarray:
    image = resize_photo(frame.to_ndarray(format="rgb24"), size)
    if (matrix := frame.side_data.get("DISPLAYMATRIX")) is None:
        return image
    signs = np.sign(np.frombuffer(bytes(matrix), np.int32)[[0, 1, 3, 4]])
    return turned(image, _ORIENTATIONS.get(tuple(signs.tolist()), 1))
