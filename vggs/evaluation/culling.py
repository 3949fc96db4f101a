"""Cutting a mesh down to a DTU scan's masks, as many papers do before they score it."""

from dataclasses import replace

import numpy as np

from vggs.evaluation.layouts import DtuFiles
from vggs.scene.camera import Camera
from vggs.scene.idr import read_idr
from vggs.scene.masks import find_masks
from vggs.scene.pictures import in_proportion, read_mask, resize_mask
from vggs.utils.errors import VggsError
from vggs.utils.files import reading

DILATION_PX = 24
"""The radius of the disk by which those papers grow each mask."""


def cull_by_masks(vertices: np.ndarray, faces: np.ndarray, files: DtuFiles) -> tuple[np.ndarray, np.ndarray]:
    """Drop the vertices (V, 3) that fall outside any view's dilated mask, and their faces (F, 3)."""
    photos = next(
        (files.scene / name for name in ("images", "image") if (files.scene / name).is_dir()), files.masks
    )
    shots = read_idr(files.cameras, photos).shots
    masks = find_masks(files.masks, [shot.path.stem for shot in shots])
    if not shots or len(masks) < len(shots):
        raise VggsError(f"--mask_cull needs a mask in {files.masks} for each photo")
    kept = np.ones(len(vertices), bool)
    for shot in shots:
        assert shot.camera is not None
        with reading(path := masks[shot.path.stem]):
            kept &= passes_mask(vertices, shot.camera, read_mask(path))
    return vertices[kept], (np.cumsum(kept) - 1)[faces[kept[faces].all(1)]]


def passes_mask(points: np.ndarray, camera: Camera, mask: np.ndarray) -> np.ndarray:
    """(N,) bool: a point (N, 3) lands on the mask (h, w) dilated by a disk, or outside the image."""
    from scipy.ndimage import distance_transform_edt

    height, width = mask.shape
    if in_proportion((width, height), (camera.width, camera.height)):
        mask = resize_mask(mask, (camera.width, camera.height))
    else:
        # Some downloads crop the photos, and leave the masks and cameras.npz whole.
        if width < camera.width or height < camera.height:
            raise ValueError(f"it is {width}x{height}, which fits neither its photo nor one before a crop")
        camera = replace(camera, width=width, height=height)
    dilated = (distance_transform_edt(~mask) <= DILATION_PX) & mask.any()
    pixels = camera.project(points)[0]
    seen = ((pixels > 0.5) & (pixels < (camera.width - 0.5, camera.height - 0.5))).all(1)
    columns, rows = pixels[seen].astype(np.int64).T
    passed = np.ones(len(points), bool)
    passed[seen] = dilated[rows, columns]
    return passed
