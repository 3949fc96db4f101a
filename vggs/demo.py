"""The demo: scikit-image's Middlebury motorcycle pair to a mesh, scored against its true disparity."""

import shutil
from dataclasses import replace
from pathlib import Path

import numpy as np
from skimage.data import stereo_motorcycle

from vggs.arguments import Settings
from vggs.meshing.drawing import draw_mesh, side_view
from vggs.meshing.mesh import Mesh
from vggs.pipeline import reconstruct
from vggs.runs.claiming import INPUT_FOLDER, locked, refuse_foreign
from vggs.runs.folder import RunFolder
from vggs.runs.record import Record
from vggs.scene.camera import Camera
from vggs.scene.saving import save_scene
from vggs.scene.views import Scene, View
from vggs.utils.errors import VggsError
from vggs.utils.files import PARTIAL_PREFIX, write_json
from vggs.utils.log import log
from vggs.utils.pictures import color_values, save_png

_FOCAL_PX, _BASELINE_MM = 994.978, 193.001
"""Of the pair, at the size that scikit-image ships."""
_LEFT_CX, _RIGHT_CX, _CY = 311.193, 342.279, 254.877
"""Middlebury's, which puts pixel centres at whole numbers."""
TOLERANCE_PX = 1.0
"""A pixel is right if its disparity is this near the truth."""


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
    """The mesh's figures, and a picture: its colour and shape above, a side view and its error below."""
    front, side = draw_mesh(mesh, left.camera), draw_mesh(mesh, side_view(mesh, left.camera, 25))
    errors = disparity_errors(front.depth, truth)
    known = errors[~np.isnan(errors)]
    figures = {
        "demo_score_percent": 100 * float((known <= TOLERANCE_PX).mean()),
        "demo_holes_percent": 100 * float(np.isinf(known).mean()),
    }
    rows = [[front.colored, front.shaded], [side.colored, color_values(errors, 0, 2 * TOLERANCE_PX)]]
    return figures, np.vstack([np.hstack(row) for row in rows])


def run_demo(settings: Settings) -> float:
    """Reconstruct the pair in the settings' run folder, and return the score in percent."""
    folder = RunFolder(settings.model.model_path)
    scene, truth = motorcycle()
    source = folder.path / INPUT_FOLDER / "motorcycle"
    refuse_foreign(folder, settings.runtime.overwrite)
    if not source.exists():
        if folder.config.exists() and not settings.runtime.overwrite:
            raise VggsError(f"{folder.path} holds another run; add --overwrite, or choose another -m")
        with locked(folder):
            _write_whole(scene, source)
    result = reconstruct(replace(settings, model=replace(settings.model, source_path=str(source))))
    figures, picture = assess(result.mesh, scene.views[0], truth)
    write_json(folder.metrics, result.metrics | figures)
    with locked(folder), Record(folder).writing("preview", None) as into:
        save_png(into.path / "preview.png", picture)
    log.info(f"wrote {folder.path / 'preview.png'}")
    return figures["demo_score_percent"]


def _write_whole(scene: Scene, folder: Path) -> None:
    """The folder appears only when it is complete."""
    partial = folder.with_name(PARTIAL_PREFIX + folder.name)
    shutil.rmtree(partial, ignore_errors=True)
    save_scene(scene, partial)
    partial.rename(folder)
