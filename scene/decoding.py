"""From one photo's files to a view, or to an upright photo if it has no camera."""

import math
from dataclasses import dataclass

import numpy as np

from vggs.scene.capture import Shot
from vggs.scene.lens import undistort
from vggs.scene.pictures import Header, read_header, read_mask, read_photo, resize_mask, turned, unturned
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
    scale = min(1, longest_side / max(width, height))
    size = max(1, round(width * scale)), max(1, round(height * scale))
    camera = shot.camera
    if camera is None or _in_proportion((camera.width, camera.height), header.size):
        return Job(name, shot, header, size, camera is None, prior_files)
    if header.orientation >= 5 and _in_proportion((camera.height, camera.width), header.size):
        return Job(name, shot, header, size, True, prior_files)
    raise VggsError(
        f"{shot.path} is {width}x{height}, but its camera is for {camera.width}x{camera.height}; "
        "use the photos that were calibrated, uncropped and unturned"
    )


def _in_proportion(first: tuple[int, ...], second: tuple[int, ...]) -> bool:
    """Whether one scale takes the larger size to within a pixel of the smaller on each side."""
    return abs(first[0] * second[1] - first[1] * second[0]) <= max(sum(first), sum(second))


def decode_photo(job: Job) -> Photo:
    image, mask = read_photo(job.shot.path, job.size)
    orientation = job.header.orientation if job.turn else 1
    if path := job.shot.mask_path:
        mask = read_mask(path)
        if _was_made_upright(mask, job):
            mask = unturned(mask, job.header.orientation)
        if _in_proportion(job.header.size, mask.shape) and not _in_proportion(
            job.header.size, mask.shape[::-1]
        ):
            raise VggsError(f"{path} lies sideways to its photo; turn it to match")
        mask = resize_mask(mask, job.size)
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
    return Photo(job.name, turned(image, orientation), mask, prior, focal and focal * math.hypot(*job.size))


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
    view = View(job.name, job.shot.camera.resized(width, height), photo.image, photo.mask, photo.prior)
    return view if job.shot.lens is None else undistort(view, job.shot.lens)
