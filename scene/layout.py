"""Which kind of scene a folder is, and where its parts lie."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from vggs.arguments.scene import SceneParams
from vggs.scene.names import MASK_FOLDERS, PICTURE_SUFFIXES, list_files
from vggs.utils.errors import VggsError
from vggs.utils.files import reading

_LOOKED_FOR = (
    "dense/sparse/ or sparse/ (a COLMAP model) with images/, transforms.json, cameras.npz, "
    "or photos (JPEG, PNG, HEIC, TIFF, WebP)"
)
Kind = Literal["COLMAP", "transforms.json", "cameras.npz", "photos"]


@dataclass(frozen=True)
class Layout:
    kind: Kind
    root: Path
    """Holds the priors."""
    cameras: Path
    """The model's folder or the camera file; for photos alone, their folder."""
    images: Path

    def find(self, *names: str) -> Path | None:
        """The first of `names` in the scene. In the authors' DTU layout, some lie beside dense/."""
        # Links are not followed: dense/ may be one, with the masks beside the link.
        whole = Path(os.path.normpath(self.root.absolute()))
        ups = [up for up, folder in (("..", whole), ("../..", whole.parent)) if folder.name == "dense"]
        folders = [self.root, *(Path(os.path.normpath(self.root / up)) for up in ups)]
        return next((folder / name for folder in folders for name in names if (folder / name).exists()), None)

    @property
    def masks(self) -> Path | None:
        return self.find(*MASK_FOLDERS)


def find_layout(path: Path, params: SceneParams) -> Layout:
    with reading(path):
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
            raise VggsError(f"found no scene in {path}; looked for {_LOOKED_FOR}")
        return Layout("photos", path, images, images)


def _colmap_model(sparse: Path) -> Path | None:
    """The first folder with any part of a model, so that a broken one is reported and not passed over."""
    for folder in (sparse / "0", sparse, *sorted(sparse.glob("[1-9]*"))):
        if any(
            (folder / f"{part}.{kind}").exists() for part in ("cameras", "images") for kind in ("bin", "txt")
        ):
            return folder
    return None


def _image_folder(root: Path, params: SceneParams) -> Path:
    if params.images != SceneParams.images:
        if not (root / params.images).is_dir():
            raise VggsError(f"{root / params.images} is not a folder; check --images")
        return root / params.images
    usual = (params.images, "image", "images_2", "images_4", "images_8")
    return next((root / name for name in usual if (root / name).is_dir()), root)
