"""Time and size of each kind of export, and the texture's gain on held-out photos.

    python benchmarks/exporting.py OUT [OUT ...] [--kinds glb stl] [--held_out SCENE]

Times are of the whole command, with its imports. Held-out photos are SCENE's, whose cameras are in the run's
frame, or else the run's own (--eval). Each is compared at up to 800 pixels across with a drawing at twice
that, reduced, after the one gain that fits best, on the pixels that all three models cover.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import cv2
import numpy as np
import trimesh

from vggs.arguments.export import TRIANGLES, ExportParams
from vggs.arguments.scene import SceneParams
from vggs.export.choosing import choose
from vggs.export.texture import sample_texture
from vggs.meshing.formats import TexturedMesh
from vggs.meshing.mesh import Mesh
from vggs.meshing.zbuffer import rasterize
from vggs.pipeline import Reconstruction
from vggs.runs.folder import RunFolder
from vggs.runs.record import Record
from vggs.runs.trained import reload_views
from vggs.scene.camera import Camera
from vggs.scene.loading import load_scene
from vggs.scene.views import View


def timed_export(run: Path, file: Path) -> str:
    start, before = time.perf_counter(), sum(os.times()[2:4])
    subprocess.run([sys.executable, "-m", "vggs", "export", "-m", run, file, "--quiet"], check=True)
    wall, cpu = time.perf_counter() - start, sum(os.times()[2:4]) - before
    return f"{file.suffix} {file.stat().st_size / 1e6:.1f} MB, {wall:.1f} s ({cpu:.1f} s of CPU)"


def read_back(run: Reconstruction, file: Path) -> TexturedMesh:
    """The exported file itself, with its compression, in the input's frame."""
    to_input = np.linalg.inv(run.export(file).from_input)
    model = trimesh.load_mesh(file, process=False)
    texture = np.array(model.visual.material.baseColorTexture.convert("RGB"))
    vertices = trimesh.transform_points(model.vertices, to_input)
    return TexturedMesh(vertices, model.faces, model.visual.uv * (1, -1) + (0, 1), texture)


def draw(model: Mesh | TexturedMesh, camera: Camera) -> tuple[np.ndarray, np.ndarray]:
    raster = rasterize(model.vertices, model.faces, camera.reduced(0.5))
    is_plain = isinstance(model, Mesh)
    colors = raster.interpolate(model.faces, model.colors) if is_plain else sample_texture(model, raster)
    large = np.dstack([colors / 255, raster.face >= 0]).astype(np.float32)
    small = cv2.resize(large, (camera.width, camera.height), interpolation=cv2.INTER_AREA)
    return small[..., :3], small[..., 3] == 1


def psnrs(models: list[Mesh | TexturedMesh], view: View) -> list[float]:
    camera = view.camera.reduced(max(1, view.camera.width / 800))
    pictures, covered = zip(*(draw(model, camera) for model in models), strict=True)
    scored = np.all(covered, axis=0)
    photo = cv2.resize(view.image, (camera.width, camera.height), interpolation=cv2.INTER_AREA)[scored] / 255
    fitted = [each[scored] * (each[scored] * photo).sum() / (each[scored] ** 2).sum() for each in pictures]
    return [-10 * np.log10(((each.clip(0, 1) - photo) ** 2).mean()) for each in fitted]


def held_out_scores(run: Reconstruction, scene: Path | None, file: Path) -> str:
    if scene:
        views = load_scene(scene, SceneParams()).views
    elif run.held_out:
        everything = reload_views(Record(RunFolder(run.folder)), run.settings)
        views = [everything[name] for name in run.held_out]
    else:
        return "no held-out photos"
    choice = choose(run.mesh, [view.camera for view in run.views], ExportParams())
    models = [read_back(run, file), choice.model(TRIANGLES), choice.mesh]
    scores = np.mean([psnrs(models, view) for view in views], axis=0)
    return "PSNR {:.2f} dB; in vertex colours {:.2f}, and {:.2f} before decimation".format(*scores)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("runs", type=Path, nargs="+")
    parser.add_argument("--kinds", nargs="*", default=["glb", "stl", "ply", "mp4"])
    parser.add_argument("--held_out", type=Path)
    arguments = parser.parse_args()
    with tempfile.TemporaryDirectory() as folder:
        for run in arguments.runs:
            for kind in arguments.kinds:
                print(run.name, timed_export(run, Path(folder, f"model.{kind}")), flush=True)
            print(run.name, held_out_scores(Reconstruction(run), arguments.held_out, Path(folder, "a.glb")))


if __name__ == "__main__":
    main()
