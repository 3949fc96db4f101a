"""Named sets of departures from the paper's values, which the other files here hold."""

from typing import Any

PRESETS: dict[str, dict[str, Any]] = {
    "paper": {},
    # Our recipe: what the `vggs` commands and the API run unless told otherwise.
    "default": {
        # Cameras.
        "check_cameras": True,
        # Surfaces.
        "dense_calibration": True,
        # Training.
        "iterations": 80,
        "surface_start": True,
        "geometry_from_iter": 1,
        "single_view_weight": 0.0,
        "weight_rdc": 0.0,
        "weight_ncc": 0.5,
        "multi_view_max_angle": 60.0,
        "exposure_compensation": True,
        # Each Gaussian is seen only some dozens of times, so the rates are high.
        "exposure_lr": 0.01,
        "position_lr_init": 1e-3,
        "position_lr_final": 2e-5,
        "min_extent": 0.25,
        "feature_lr": 0.02,
        "opacity_lr": 0.15,
        "scaling_lr": 0.05,
        "rotation_lr": 0.01,
        "adam_beta1": 0.7,
        "trim_min_views": 1,
        # The mesh.
        "plane_fusion": True,
        "truncation_voxels": 3.0,
        "fragment_vertices": 25,
        "bounds_voxels": None,
        "cut_background": True,
        "max_triangles": 2_000_000,
    },
}
