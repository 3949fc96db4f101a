"""Which kind of scene a folder is, and where its parts lie."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from vggs.arguments.scene import SceneParams
from vggs.scene.colmap_files import count_photos
from vggs.scene.names import (
    MASK_FOLDERS,
    PICTURE_SUFFIXES,
    UNREAD_PICTURE_SUFFIXES,
    VIDEO_SUFFIXES,
    list_files,
)
from vggs.scene.source import Source, chosen_photos, explain_no_photos, source_paths
from vggs.utils.errors import VggsError
from vggs.utils.files import reading

_LOOKED_FOR = (
    "dense/sparse/ or sparse/ (a COLMAP model) with images/, transforms.json, cameras.npz, "
    "photos (JPEG, PNG, HEIC, AVIF, TIFF, WebP), or a video (MP4, MOV)"
)
"""The layouts, for the message about a wrong path."""
_FILE_SUFFIXES = PICTURE_SUFFIXES | UNREAD_PICTURE_SUFFIXES | VIDEO_SUFFIXES
"""The files that a user may mean as photos."""
Kind = Literal["COLMAP", "transforms.json", "cameras.npz", "photos"]


@dataclass(frozen=True)
class Layout:
    kind: Kind
    root: Path
    """Holds the masks and the priors."""
    cameras: Path
    """The model's folder or the camera file; for photos alone, their folder."""
    images: Path
    listed: tuple[Path, ...] = ()
    """The photos, if the user named them one by one."""

    def photos(self) -> list[Path]:
        return list(self.listed) or list_files(self.images, PICTURE_SUFFIXES)

    def find(self, *names: str) -> Path | None:
        """The first of `names` in the scene. In the authors' DTU layout, some lie beside dense/."""
        # Links are not followed: dense/ may be one, with those files beside the link.
        whole = Path(os.path.normpath(self.root.absolute()))
        ups = [up for up, folder in (("..", whole), ("../..", whole.parent)) if folder.name == "dense"]
        folders = [self.root, *(Path(os.path.normpath(self.root / up)) for up in ups)]
        return next((folder / name for folder in folders for name in names if (folder / name).exists()), None)

    @property
    def masks(self) -> Path | None:
        """Never the folder beside dense/: its masks are of the photos before undistortion or cropping."""
        return next((self.root / name for name in MASK_FOLDERS if (self.root / name).is_dir()), None)

    @property
    def split_file(self) -> Path | None:
        return None if self.listed else self.find("split.json")


def find_layout(source: Source, params: SceneParams) -> Layout:
    path, *others = paths = source_paths(source)
    with reading(path):
        if others or (path.is_file() and path.suffix.lower() in _FILE_SUFFIXES):
            photos = chosen_photos(paths)
            folder = Path(os.path.commonpath([photo.parent for photo in photos]))
            return Layout("photos", folder, folder, folder, tuple(photos))
        if not path.is_dir():
            state = "is not a folder" if path.exists() else "does not exist"
            raise VggsError(f"{path} {state}; give a folder that holds {_LOOKED_FOR}")
        for root in (path / "dense", path / "dense" / "0", path):
            if model := _colmap_model(root / "sparse"):
                return Layout("COLMAP", root, model, _image_folder(root, params))
        images = _image_folder(path, params)
        for name in ("transforms.json", "transforms_train.json"):
            if (path / name).is_file():
                return Layout("transforms.json", path, path / name, images)
        for name in ("cameras.npz", "cameras_sphere.npz"):
            if (path / name).is_file():
                return Layout("cameras.npz", path, path / name, images)
        if not list_files(images, PICTURE_SUFFIXES):
            cause = explain_no_photos(list_files(images, _FILE_SUFFIXES))
            raise VggsError(cause or f"found no scene in {path}; looked for {_LOOKED_FOR}")
        return Layout("photos", path, images, images)


def _colmap_model(sparse: Path) -> Path | None:
    """The model with the most photos. Any part of one counts, so that a broken one is reported."""
    parts = [f"{part}.{kind}" for part in ("cameras", "images") for kind in ("bin", "txt")]
    folders = sparse / "0", sparse, *sorted(sparse.glob("[1-9]*"))
    models = [folder for folder in folders if any((folder / part).exists() for part in parts)]
    return max(models, key=count_photos) if len(models) > 1 else next(iter(models), None)


def _image_folder(root: Path, params: SceneParams) -> Path:
    if params.images != SceneParams.images:
        if not (root / params.images).is_dir():
            raise VggsError(f"{root / params.images} is not a folder; check --images")
        return root / params.images
    usual = (params.images, "image", "images_2", "images_4", "images_8")
    return next((root / name for name in usual if (root / name).is_dir()), root)
