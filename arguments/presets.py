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
        "iterations": 200,
        "surface_start": True,
        "geometry_from_iter": 1,
        "weight_rdc": 0.0,
        "weight_depth": 100.0,
        "exposure_compensation": True,
        "position_lr_init": 1.6e-5,
        "min_extent": 0.25,
        "trim_min_views": 1,
        # The mesh.
        "plane_fusion": True,
        "fragment_vertices": 25,
        "bounds_voxels": None,
        "cut_background": True,
        "max_triangles": 2_000_000,
    },
}
