"""Maps as pictures, for renders, TensorBoard and the report."""

from pathlib import Path

import numpy as np
from PIL import Image

from vggs.utils.files import atomic_path

_STOPS = [(48, 30, 110), (40, 110, 220), (30, 195, 190), (130, 225, 80), (250, 200, 50), (225, 70, 30)]
_PALETTE = np.stack(
    [
        np.interp(np.linspace(0, len(_STOPS) - 1, 255), range(len(_STOPS)), part)
        for part in np.transpose(_STOPS)
    ],
    1,
)
_PALETTE = np.vstack([_PALETTE, [0, 0, 0]]).round().astype(np.uint8)


def color_values(values: np.ndarray, low: float, high: float) -> np.ndarray:
    """(H, W, 3) uint8: blue at `low`, through green, to red at `high`; black where a value is NaN."""
    levels = ((values - low) * (254 / ((high - low) or 1))).clip(0, 254)
    return _PALETTE.take(np.nan_to_num(levels, nan=255).astype(np.uint8), axis=0)


def depth_range(depth: np.ndarray) -> tuple[float, float]:
    """The near and far ends of a depth map, without its holes and outliers."""
    some = depth.ravel()[:: max(1, depth.size // 20_000) | 1]
    some = some[np.isfinite(some) & (some > 0)]
    near, far = np.quantile(some, [0.02, 0.98]) if len(some) else (0, 1)
    return float(near), float(far)


def color_depth(depth: np.ndarray, limits: tuple[float, float] | None = None) -> np.ndarray:
    """(H, W, 3) uint8 of depth (H, W): red near, blue far, black where there is none."""
    near, far = limits or depth_range(depth)
    return color_values(np.where(depth > 0, depth, np.nan), far, near)


def color_normals(normals: np.ndarray) -> np.ndarray:
    """(H, W, 3) uint8 of normals (H, W, 3) of any length in the camera's frame; black where they are 0.

    As in a normal map, red is right, green is up and blue is towards the camera.
    """
    length = np.sqrt(np.einsum("...i,...i", normals, normals))[..., None]
    unit = normals * np.array([1, -1, -1], np.float32) / np.maximum(length, 1e-12)
    return to_uint8((unit + 1) * 0.5 * (length > 0))


def to_uint8(image: np.ndarray) -> np.ndarray:
    """An image in [0, 1] as bytes; one that is bytes already is returned as it is."""
    return (
        image if image.dtype == np.uint8 else (np.nan_to_num(image).clip(0, 1) * 255 + 0.5).astype(np.uint8)
    )


def save_png(path: Path, image: np.ndarray) -> None:
    """Write (H, W, 3) or (H, W), uint8 or in [0, 1]."""
    with atomic_path(Path(path)) as partial:
        Image.fromarray(to_uint8(image)).save(partial, "PNG", compress_level=1)
