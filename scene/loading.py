"""Reading a scene folder, whichever layout it has."""

import math
import os
from collections import Counter
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import TypeVar

from vggs.arguments.scene import SceneParams
from vggs.scene.capture import Capture, Shot
from vggs.scene.colmap import model_files, read_colmap
from vggs.scene.decoding import Job, decode_photo, decode_view, plan
from vggs.scene.idr import read_idr
from vggs.scene.layout import Layout, find_layout
from vggs.scene.masks import find_masks
from vggs.scene.names import DEPTH_FOLDER, NORMAL_FOLDER, PICTURE_SUFFIXES, list_files, some_of, view_names
from vggs.scene.overlap import camera_spread, lone_views, thinned, visible
from vggs.scene.prior_checks import RELIABLE_CONFIDENCE, check_prior
from vggs.scene.prior_files import find_priors
from vggs.scene.split import split_names
from vggs.scene.transforms_json import read_bounds, read_transforms, transforms_files
from vggs.scene.views import Photo, Scene
from vggs.utils.errors import VggsError
from vggs.utils.log import log

Item = TypeVar("Item")
Result = TypeVar("Result")
_MOST_THREADS = 8


def load_scene(
    path: Path,
    params: SceneParams,
    hold_out: bool = False,
    *,
    with_priors: bool = True,
    tau: float = RELIABLE_CONFIDENCE,
) -> Scene | list[Photo]:
    """The scene in the user's frame with its views sorted by name, or its photos if it has no cameras.

    Args:
        hold_out: fill `test_views`. Photos without cameras all come back: see `hold_out_views`.
        with_priors: read the scene's prior files. A view whose prior is unusable has none, with a warning.
        tau: warn of a prior whose confidence is nowhere above this.
    """
    layout = find_layout(path, params)
    log.info(f"Reading {layout.cameras} as {'photos alone' if layout.kind == 'photos' else layout.kind}")
    capture = _read_capture(layout, params, hold_out)
    shots = _named_shots(capture, layout)
    train, test = _split(shots, layout, hold_out and layout.kind != "photos")
    _check_count(train, test, layout, params)
    prior_files = find_priors(layout.root, shots) if with_priors else {}
    jobs = [plan(name, shots[name], prior_files.get(name), params.max_photo_size) for name in train + test]
    _check_pixels(jobs, layout, params)
    if layout.kind == "photos":
        return in_threads(decode_photo, jobs)
    bounds_file = layout.find("transforms.json")
    bounds = read_bounds(bounds_file) if bounds_file else None
    views = in_threads(lambda job: check_prior(decode_view(job), capture.points, tau), jobs)
    scene = Scene(views[: len(train)], capture.points, capture.colors, views[len(train) :], bounds)
    scene = _without_unseen_cloud(scene, layout)
    _check_overlap(scene, layout)
    return scene


def hold_out_views(scene: Scene, path: Path) -> Scene:
    """Split a scene whose cameras were found from the photos in `path`, as `load_scene` splits others."""
    views = {view.name: view for view in scene.views}
    split_file = path / "split.json"
    train, test = split_names(sorted(views), split_file if split_file.is_file() else None)
    _require_two(train, test, path)
    return replace(scene, views=[views[name] for name in train], test_views=[views[name] for name in test])


def input_files(path: Path, params: SceneParams) -> list[Path]:
    """Every file that loading may read, sorted. No photo or model is opened."""
    layout = find_layout(path, params)
    files = [layout.find("split.json"), layout.find("transforms.json")]
    if layout.kind == "transforms.json":
        files += transforms_files(layout, params)
    else:
        files += list_files(layout.images, PICTURE_SUFFIXES)
        files += model_files(layout.cameras) if layout.kind == "COLMAP" else [layout.cameras]
    if layout.masks:
        files += list_files(layout.masks, PICTURE_SUFFIXES)
    for folder in (DEPTH_FOLDER, NORMAL_FOLDER):
        files += list_files(layout.root / folder, {".npy"})
    return sorted({file for file in files if file and file.is_file()})


def in_threads(function: Callable[[Item], Result], items: Iterable[Item]) -> list[Result]:
    """Codecs release the interpreter's lock. After a failure, work that has not begun is cancelled."""
    with ThreadPoolExecutor(min(_MOST_THREADS, os.cpu_count() or 1)) as pool:
        return list(pool.map(function, items))


def _read_capture(layout: Layout, params: SceneParams, hold_out: bool) -> Capture:
    if layout.kind == "COLMAP":
        return read_colmap(layout.cameras, layout.images)
    if layout.kind == "transforms.json":
        return read_transforms(layout, params, hold_out)
    if layout.kind == "cameras.npz":
        return read_idr(layout.cameras, layout.images)
    if layout.root.resolve().name.startswith("image") and (layout.root.resolve().parent / "sparse").is_dir():
        log.warning(
            f"finding cameras anew; to use the COLMAP model beside {layout.root}, give its parent folder"
        )
    return Capture([Shot(path) for path in list_files(layout.images, PICTURE_SUFFIXES)])


def _named_shots(capture: Capture, layout: Layout) -> dict[str, Shot]:
    """Sorted by name, with their masks; whatever is left over on either side is reported."""
    missing = sorted(capture.missing)
    if not capture.shots:
        wanted = (
            f"none of its photos ({some_of(missing, 3)}) is in {layout.images}" if missing else "it is empty"
        )
        raise VggsError(f"{layout.cameras} gives no views: {wanted}")
    if missing:
        log.warning(f"left out {len(missing)} cameras whose photo is missing: {some_of(missing)}")
    paths = [shot.path for shot in capture.shots]
    names = view_names(paths, layout.images)
    if repeated := [name for name, uses in Counter(names).items() if uses > 1]:
        raise VggsError(
            f"{layout.cameras} has several cameras for {some_of(repeated)}; keep one for each photo"
        )
    if layout.images != layout.root:
        used = {path.resolve() for path in paths}
        unused = [
            path.name for path in list_files(layout.images, PICTURE_SUFFIXES) if path.resolve() not in used
        ]
        if unused:
            log.warning(f"left out {len(unused)} photos that have no camera: {some_of(unused)}")
    shots = dict(sorted(zip(names, capture.shots, strict=True), key=lambda pair: pair[0]))
    if not (folder := layout.masks):
        return shots
    masks = find_masks(folder, names)
    shots = {name: replace(shot, mask_path=shot.mask_path or masks.get(name)) for name, shot in shots.items()}
    if unmasked := [name for name, shot in shots.items() if not shot.mask_path]:
        log.warning(f"{folder} has no mask for {some_of(unmasked)}")
    return shots


def _split(shots: dict[str, Shot], layout: Layout, hold_out: bool) -> tuple[list[str], list[str]]:
    if test := [name for name, shot in shots.items() if shot.is_test]:
        return [name for name, shot in shots.items() if not shot.is_test], test
    split_file = layout.find("split.json")
    if hold_out:
        return split_names(list(shots), split_file)
    if split_file and layout.kind != "photos":
        log.info(f"Training on every photo; --eval would follow {split_file}")
    return list(shots), []


def _require_two(train: list[str], test: list[str], source: Path) -> None:
    if len(train) < 2:
        found = f"only one photo to train on ({train[0]})" if train else "no photo to train on"
        remedy = "hold fewer out, or leave out --eval" if test else "add photos taken from other places"
        raise VggsError(f"{source} has {found}, and a surface needs at least 2; {remedy}")


def _check_count(train: list[str], test: list[str], layout: Layout, params: SceneParams) -> None:
    _require_two(train, test, layout.cameras)
    if len(train) > params.max_views:
        raise VggsError(
            f"{layout.root} has {len(train)} photos and the limit is {params.max_views}; "
            "keep 3 to 20 well-spread ones, or raise --max_views"
        )
    if params.max_photo_size < 16:
        raise VggsError("max_photo_size must be at least 16")


def _check_pixels(jobs: list[Job], layout: Layout, params: SceneParams) -> None:
    megapixels = sum(math.prod(job.size) for job in jobs) / 1e6
    if megapixels > params.max_megapixels:
        fitting = math.sqrt(params.max_megapixels / megapixels) * min(max(job.size) for job in jobs)
        raise VggsError(
            f"the photos in {layout.images} have {megapixels:,.0f} megapixels in all and the limit is "
            f"{params.max_megapixels:g}; pass --max_photo_size {int(fitting)}, or raise --max_megapixels"
        )
    if reduced := sum(job.size != job.header.size for job in jobs):
        log.info(f"Reducing {reduced} photos to {params.max_photo_size} pixels on the longer side")


def _without_unseen_cloud(scene: Scene, layout: Layout) -> Scene:
    sample = thinned(scene.points)
    if not len(sample) or any(len(visible(view.camera, sample)[1]) for view in scene.views):
        return scene
    log.warning(
        f"no camera in {layout.cameras} sees the starting points, so they are not used; check its axes"
    )
    return replace(scene, points=scene.points[:0], colors=scene.colors[:0])


def _check_overlap(scene: Scene, layout: Layout) -> None:
    if not camera_spread(scene.views):
        raise VggsError(
            f"the cameras in {layout.cameras} are all at one spot; take photos from different places"
        )
    lone = lone_views(scene.views, scene.points)
    if len(lone) == len(scene.views):
        raise VggsError(
            f"no two views in {layout.cameras} overlap; check the cameras' axes, "
            "or take photos that show the same surfaces"
        )
    if lone:
        log.warning(f"kept views that overlap no other, whose surface nothing can check: {some_of(lone)}")
