"""The values that make sense for each setting, beyond its type. They are checked before any work."""

import math

from vggs.arguments import Settings
from vggs.utils.errors import VggsError

RANGES: dict[str, tuple[float, float]] = {
    "iterations": (0, 10**7),
    "seed": (0, 2**63 - 1),
    "sh_degree": (0, 3),
    "max_photo_size": (16, 10**5),
    "max_views": (2, 10**6),
    "video_frames": (2, 200),
    "subject_depth": (1e-3, 1e3),
    "vggt_size": (14, 4096),
    "feature_size": (16, 10**5),
    "max_features": (2, 10**6),
    "match_partners": (1, 10**6),
    "match_neighbours": (1, 64),
    "near_plane": (1e-6, 1e3),
    "surface_spacing": (0.5, 32),
    "dense_start_points": (1, 30_000_000),
    "max_range": (1, 4096),
    "multi_view_num": (1, 10**6),
    "multi_view_max_angle": (1e-3, 180),
    "ncc_scale": (0.25, 8),
    "ncc_radius": (1, 16),
    "topk": (1, 10**7),
    "adam_epsilon": (1e-30, 1),
    "sh_interval": (1, 10**9),
    "split_shrink": (1, 100),
    "max_all_points": (1, 30_000_000),
    "max_triangles": (1000, math.inf),
    "depth_filter_angle": (1, 90),
    "truncation_voxels": (1, 32),
    **dict.fromkeys(
        ("cpu_megapixels", "gpu_megapixels", "match_megapixels", "stereo_megapixels"), (1e-3, 200)
    ),
    **dict.fromkeys(("surface_opacity", "start_opacity"), (0.01, 1)),
    **dict.fromkeys(("lambda_dssim", "least_ncc", "opacity_cull_threshold", "reset_opacity"), (0, 1)),
    **dict.fromkeys(("adam_beta1", "adam_beta2", "exposure_beta2"), (0, 0.999999)),
}
"""The lowest and the highest value. Other numbers may be anything from 0."""
POSITIVE = (
    *("resolution", "max_megapixels", "max_reprojection_error"),
    *("voxel_size", "bounds_voxels", "max_depth", "num_cluster"),
)
"""These may be anything above 0."""


def check_ranges(settings: Settings) -> None:
    for key, value in settings.flat().items():
        low, high = RANGES.get(key, (None, None))
        if value is not None and low is not None and high is not None and not low <= value <= high:
            allowed = f"{low:g} or more" if high == math.inf else f"from {low} to {high}"
            raise VggsError(f"{key} must be {allowed}, not {value}")
        if key in POSITIVE and value == 0:
            raise VggsError(f"{key} must be more than 0")
    if not settings.optimization.iterations and not settings.matching.dense_calibration:
        raise VggsError("iterations must be 1 or more without --dense_calibration: there would be no surface")
