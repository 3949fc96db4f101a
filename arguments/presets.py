"""Named sets of departures from the defaults."""

from typing import Any

PRESETS: dict[str, dict[str, Any]] = {
    "default": {},
    # The published method: every addition off, and the authors' schedule.
    "paper": {
        "iterations": 3000,
        "surface_start": False,
        "geometry_from_iter": 1000,
        "weight_rdc": 2.0,
        "weight_depth": 0.5,
        "exposure_compensation": False,
        "position_lr_init": 1.6e-4,
        "min_extent": 0.0,
        "trim_min_views": 2,
        "dense_calibration": False,
        "prior_check": False,
        "plane_search": False,
        "pose_correction": False,
        "plane_fusion": False,
        "fragment_vertices": 0,
        "bounds_voxels": 2048,
        "cut_background": False,
        "max_triangles": None,
    },
}
