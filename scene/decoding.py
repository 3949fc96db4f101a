"""From one photo's files to a view, or to an upright photo if it has no camera."""

import math
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from vggs.scene.capture import Shot
from vggs.scene.lens import undistort
from vggs.scene.pictures import (
    HALF_OPAQUE,
    Header,
    in_proportion,
    read_header,
    read_mask,
    read_photo,
    reduced_size,
    resize_mask,
    turned,
    unturned,
)
from vggs.scene.prior_checks import load_prior
from vggs.scene.prior_files import PriorFiles
from vggs.scene.views import Photo, Prior, View
from vggs.utils.errors import VggsError
from vggs.utils.log import log


@dataclass(frozen=True, eq=False)
class Job:
    name: str
    shot: Shot
    header: Header
    size: tuple[int, int]
    """To reduce the stored pixels to."""
    turn: bool
    """Whether to apply the EXIF orientation."""
    prior_files: PriorFiles | None


def plan(name: str, shot: Shot, prior_files: PriorFiles | None, longest_side: int) -> Job:
    """Read the photo's header alone, and check it against the camera."""
    header = read_header(shot.path)
    width, height = header.size
    size = reduced_size(header.size, longest_side)
    camera = shot.camera
    if camera is None or in_proportion((camera.width, camera.height), header.size):
        return Job(name, shot, header, size, camera is None, prior_files)
    if header.orientation >= 5 and in_proportion((camera.height, camera.width), header.size):
        return Job(name, shot, header, size, True, prior_files)
    raise VggsError(
        f"{shot.path} is {width}x{height}, but its camera is for {camera.width}x{camera.height}; "
        "use the photos that were calibrated, uncropped and unturned"
    )


def decode_photo(job: Job) -> Photo:
    image, alpha = read_photo(job.shot.path, job.size)
    orientation = job.header.orientation if job.turn else 1
    mask = None if alpha is None else alpha > HALF_OPAQUE
    if path := job.shot.named_mask or (job.shot.folder_mask if alpha is None else None):
        mask = _fitted_mask(path, job)
        alpha = None if alpha is None else alpha * mask
    if mask is not None:
        mask = turned(mask, orientation)
        if not mask.any():
            log.warning(f"the mask of {job.name} is empty, so this view adds nothing to the mesh")
    prior = load_prior(job.prior_files) if job.prior_files else None
    if prior and job.header.orientation >= 5 and _was_made_upright(prior.depth, job) != job.turn:
        turn = turned if job.turn else unturned
        prior = Prior(
            turn(prior.depth, job.header.orientation), turn(prior.confidence, job.header.orientation)
        )
    focal = job.header.focal_per_diagonal
    focal_px = focal and focal * math.hypot(*job.size)
    alpha = None if alpha is None else turned(alpha, orientation)
    return Photo(job.name, turned(image, orientation), mask, prior, focal_px, alpha)


def _fitted_mask(path: Path, job: Job) -> np.ndarray:
    """A mask file on the photo's stored pixels. One of another shape may be of a crop, so it is refused."""
    mask = read_mask(path)
    if _was_made_upright(mask, job):
        mask = unturned(mask, job.header.orientation)
    size = job.header.size
    # A much reduced photo hides a small crop in its rounding, and the size of its camera does not.
    if (camera := job.shot.camera) and max(size) < min(max(mask.shape), max(camera.width, camera.height)):
        size = (camera.height, camera.width) if job.turn else (camera.width, camera.height)
    if in_proportion(size, mask.shape[::-1]):
        return resize_mask(mask, job.size)
    if in_proportion(size, mask.shape):
        raise VggsError(f"{path} lies sideways to its photo; turn it to match")
    (rows, columns), (width, height) = mask.shape, size
    raise VggsError(
        f"{path} is {columns}x{rows}, which is not the shape of its photo ({width}x{height}); "
        "crop or resize the mask as the photo was, or remove it"
    )


def _was_made_upright(values: np.ndarray, job: Job) -> bool:
    """Some tools apply EXIF orientation and some do not. The shape of what they made says which."""
    (rows, columns), (width, height) = values.shape, job.header.size
    if job.header.orientation < 5 or rows == columns or width == height:
        return job.turn
    return (columns > rows) != (width > height)


def decode_view(job: Job) -> View:
    assert job.shot.camera is not None
    photo = decode_photo(job)
    height, width = photo.image.shape[:2]
    camera = job.shot.camera.resized(width, height)
    view = View(job.name, camera, photo.image, photo.mask, photo.prior, photo.alpha)
    return view if job.shot.lens is None else undistort(view, job.shot.lens)
