"""Reading a scene folder, whichever layout it has."""

import math
import os
from collections import Counter
from collections.abc import Callable, Iterable, Sequence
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
from vggs.scene.names import (
    DEPTH_FOLDER,
    MASK_FOLDERS,
    NORMAL_FOLDER,
    PICTURE_SUFFIXES,
    UNREAD_PICTURE_SUFFIXES,
    list_files,
    some_of,
    view_names,
)
from vggs.scene.overlap import camera_spread, lone_views, thinned
from vggs.scene.prior_checks import RELIABLE_CONFIDENCE, check_prior
from vggs.scene.prior_files import find_priors
from vggs.scene.source import Source, report_unread, source_paths
from vggs.scene.split import Split, read_split, split_names
from vggs.scene.transforms_json import read_bounds, read_transforms, transforms_files
from vggs.scene.views import Photo, Scene, View
from vggs.utils.errors import VggsError
from vggs.utils.log import log

Item = TypeVar("Item")
Result = TypeVar("Result")
_MOST_THREADS = 8
"""To decode with. Each holds a photo at its full size."""


def load_scene(
    source: Source,
    params: SceneParams,
    hold_out: bool = False,
    *,
    with_priors: bool = True,
    tau: float = RELIABLE_CONFIDENCE,
) -> Scene | list[Photo]:
    """The scene in the user's frame with its views sorted by name, or its photos if it has no cameras.

    Args:
        source: a folder, or a list of photos.
        hold_out: fill `test_views`, even if the scene has no split. Photos without cameras come back
            together: see `hold_out_views`.
        with_priors: read the scene's prior files. A view whose prior is unusable has none, with a warning.
        tau: warn of a prior whose confidence is nowhere above this.
    """
    layout = find_layout(source, params)
    log.info(f"Reading {layout.cameras} as {'photos alone' if layout.kind == 'photos' else layout.kind}")
    capture = read_capture(layout, params, hold_out)
    shots = named_shots(capture, layout)
    train, test = _split(shots, _find_split(layout) or capture.split, hold_out)
    if layout.kind == "photos":
        _require_two(train, test, layout.cameras)
        report_unread(source_paths(source) + _unread_files(layout), layout.photos())
        train, test = sorted(train + test), []
    _check_count(train, test, layout, params)
    prior_files = find_priors(layout.root, shots) if with_priors else {}
    jobs = [plan(name, shots[name], prior_files.get(name), params.max_photo_size) for name in train + test]
    _check_pixels(jobs, layout, params)
    if layout.kind == "photos":
        photos = in_threads(decode_photo, jobs)
        _report_masks(photos, layout)
        return photos
    bounds_file = layout.find("transforms.json")
    bounds = read_bounds(bounds_file) if bounds_file else None
    views = in_threads(lambda job: check_prior(decode_view(job), capture.points, tau), jobs)
    _report_masks(views, layout)
    scene = Scene(views[: len(train)], capture.points, capture.colors, views[len(train) :], bounds)
    scene = _without_unseen_cloud(scene, layout)
    _check_overlap(scene, layout)
    return scene


def hold_out_views(scene: Scene, source: Source, hold_out: bool = True) -> Scene:
    """Split a scene whose cameras were found from the photos of `source`, as `load_scene` splits others."""
    views = {view.name: view for view in scene.views}
    path, *others = source_paths(source)
    split = read_split(path / "split.json") if not others and (path / "split.json").is_file() else None
    train, test = split_names(sorted(views), split, hold_out)
    _require_two(train, test, path.parent if others else path)
    return replace(scene, views=[views[name] for name in train], test_views=[views[name] for name in test])


def input_files(source: Source, params: SceneParams) -> list[Path]:
    """Every file that loading may read, sorted. No photo is opened."""
    layout = find_layout(source, params)
    files = [layout.split_file, None if layout.listed else layout.find("transforms.json")]
    if layout.kind == "transforms.json":
        files += transforms_files(layout, params)
    else:
        files += layout.photos()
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


def read_capture(layout: Layout, params: SceneParams, hold_out: bool) -> Capture:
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
    return Capture([Shot(path) for path in layout.photos()])


def named_shots(capture: Capture, layout: Layout) -> dict[str, Shot]:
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
        if unused := [path.name for path in layout.photos() if path.resolve() not in used]:
            log.warning(f"left out {len(unused)} photos that have no camera: {some_of(unused)}")
    shots = dict(sorted(zip(names, capture.shots, strict=True), key=lambda pair: pair[0]))
    if not (folder := layout.masks):
        return shots
    masks = find_masks(folder, names)
    return {name: replace(shot, folder_mask=masks.get(name)) for name, shot in shots.items()}


def _unread_files(layout: Layout) -> list[Path]:
    return [] if layout.listed else list_files(layout.images, UNREAD_PICTURE_SUFFIXES)


def _report_masks(views: Sequence[View | Photo], layout: Layout) -> None:
    unmasked = [view.name for view in views if view.mask is None]
    if folder := layout.masks:
        if unmasked:
            log.warning(f"{folder} has no mask for {some_of(unmasked)}")
        if layout.kind != "transforms.json" and any(view.alpha is not None for view in views):
            log.info(f"A photo with transparent pixels is masked by them, and not by its file in {folder}")
    elif unmasked and (folder := layout.find(*MASK_FOLDERS)):
        log.warning(
            f"{folder} is not used, as it lies outside {layout.root}; "
            "move it in there if its masks are of the photos in there"
        )


def _find_split(layout: Layout) -> Split | None:
    return read_split(path) if (path := layout.split_file) else None


def _split(shots: dict[str, Shot], split: Split | None, hold_out: bool) -> tuple[list[str], list[str]]:
    if test := [name for name, shot in shots.items() if shot.is_test]:
        return [name for name, shot in shots.items() if not shot.is_test], test
    train, test = split_names(list(shots), split, hold_out)
    if split:
        log.info(
            f"Following {split.path}: {len(train)} of {len(shots)} photos train, {len(test)} are held out"
        )
    return train, test


def _require_two(train: list[str], test: list[str], source: Path) -> None:
    if len(train) < 2:
        found = f"only one photo to train on ({train[0]})" if train else "no photo to train on"
        remedy = "hold fewer out" if test else "add photos taken from other places"
        raise VggsError(f"{source} has {found}, and a surface needs at least 2; {remedy}")


def _check_count(train: list[str], test: list[str], layout: Layout, params: SceneParams) -> None:
    _require_two(train, test, layout.cameras)
    if len(train) > params.max_views:
        raise VggsError(
            f"{layout.root} has {len(train)} photos and the limit is {params.max_views}; "
            "keep 3 to 20 well-spread ones, or raise --max_views"
        )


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
    if not len(sample) or any(view.camera.in_frustum(sample).any() for view in scene.views):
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
