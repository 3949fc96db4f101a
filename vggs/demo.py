"""The demo: scikit-image's Middlebury motorcycle pair to a mesh, scored against its true disparity."""

import numpy as np
from skimage.data import stereo_motorcycle

from vggs.meshing.drawing import draw_mesh, side_view
from vggs.meshing.mesh import Mesh
from vggs.scene.camera import Camera
from vggs.scene.views import Scene, View
from vggs.utils.pictures import color_values

_FOCAL_PX = 994.978
_BASELINE_MM = 193.001
_LEFT_CX, _RIGHT_CX, _CY = 311.193, 342.279, 254.877
"""Middlebury's, which puts pixel centres at whole numbers."""
_TOLERANCE_PX = 1.0


def motorcycle() -> tuple[Scene, np.ndarray]:
    """The pair in millimetres, in the left camera's frame, and the left photo's disparity (inf: unknown)."""
    left, right, disparity = stereo_motorcycle()
    views = []
    for name, image, cx, x in (("left", left, _LEFT_CX, 0.0), ("right", right, _RIGHT_CX, _BASELINE_MM)):
        pose = np.eye(4)
        pose[0, 3] = -x
        height, width = disparity.shape
        views.append(
            View(name, Camera(width, height, _FOCAL_PX, _FOCAL_PX, cx + 0.5, _CY + 0.5, pose), image)
        )
    return Scene(views), disparity


def disparity_errors(depth: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """(H, W) pixels by which the left camera's `depth` is off: inf in a hole, NaN where there is no truth."""
    with np.errstate(divide="ignore", invalid="ignore"):
        disparity = _FOCAL_PX * _BASELINE_MM / depth.astype(np.float64) - (_RIGHT_CX - _LEFT_CX)
        return np.where(np.isfinite(truth), np.abs(disparity - truth), np.nan)


def assess(mesh: Mesh, left: View, truth: np.ndarray) -> tuple[dict[str, float], np.ndarray]:
    """The mesh's figures, and a picture: photo, shape and error above; the mesh from the side below."""
    front, side = draw_mesh(mesh, left.camera), draw_mesh(mesh, side_view(mesh, left.camera, 25))
    errors = disparity_errors(front.depth, truth)
    known = errors[~np.isnan(errors)]
    figures = {
        "score_percent": 100 * float((known <= _TOLERANCE_PX).mean()),
        "holes_percent": 100 * float(np.isinf(known).mean()),
    }
    rows = [[front.colored, front.shaded], [side.colored, color_values(errors, 0, 2 * _TOLERANCE_PX)]]
    return figures, np.vstack([np.hstack(row) for row in rows])
