"""Reconstruct a masked scene as it is, in another frame, and cropped off centre.

python benchmarks/moved_scenes.py SCENE OUT [--preset paper]

OUT gets plain.ply, moved.ply and cropped.ply, all in SCENE's frame, to be scored alike.
"""

import argparse
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np
from scipy.spatial.transform import Rotation

import vggs
from vggs.arguments.scene import SceneParams
from vggs.meshing.formats import save_mesh
from vggs.scene.loading import load_scene
from vggs.scene.saving import save_scene
from vggs.scene.views import Prior, Scene, View

SCALE, TURN, SHIFT = 1000.0, Rotation.from_rotvec([0.7, -1.1, 0.4]).as_matrix(), np.array([3e4, -2e4, 5e3])


def moved(view: View) -> View:
    pose = np.eye(4)
    pose[:3, :3] = view.camera.rotation @ TURN.T
    pose[:3, 3] = -pose[:3, :3] @ (SCALE * TURN @ view.camera.center + SHIFT)
    return replace(view, camera=replace(view.camera, world_to_camera=pose))


def cropped(view: View) -> View:
    """All that is left of the subject and below it is cut away."""
    assert view.mask is not None and view.prior is not None
    camera, (rows, columns) = view.camera, view.mask.nonzero()
    left, bottom = int(max(columns.min() - 16, 0)), int(min(rows.max() + 16, camera.height))

    def cut(values: np.ndarray | None) -> np.ndarray:
        assert values is not None
        return cv2.resize(values, (camera.width, camera.height))[:bottom, left:]

    width = camera.width - left
    print(f"{view.name}: principal point at {(camera.cx - left) / width:.0%}, {camera.cy / bottom:.0%}")
    prior = Prior(*map(cut, (view.prior.depth, view.prior.confidence, view.prior.normal)))
    smaller = replace(camera, width=width, height=bottom, cx=camera.cx - left)
    return View(view.name, smaller, cut(view.image), view.mask[:bottom, left:], prior)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("scene", type=Path)
    parser.add_argument("out", type=Path)
    parser.add_argument("--preset", default="default")
    arguments = parser.parse_args()
    scene = load_scene(arguments.scene, SceneParams())
    assert isinstance(scene, Scene)
    copies = {
        "plain": scene,
        "moved": replace(
            scene, views=list(map(moved, scene.views)), points=SCALE * scene.points @ TURN.T + SHIFT
        ),
        "cropped": replace(scene, views=list(map(cropped, scene.views))),
    }
    for name, copy in copies.items():
        save_scene(copy, source := arguments.out / name / "input")
        mesh = vggs.reconstruct(source, source.parent, preset=arguments.preset, resolution=2).mesh
        if name == "moved":
            mesh = replace(mesh, vertices=(mesh.vertices - SHIFT) @ TURN / SCALE)
        save_mesh(mesh, arguments.out / f"{name}.ply")


if __name__ == "__main__":
    main()
