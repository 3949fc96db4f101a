"""How well bundle adjustment recovers a scene's cameras from errors like a network's.

    python benchmarks/camera_refinement.py SCENE [--write FOLDER]

Every camera is turned by --degrees about a random axis, moved by that angle as the subject sees it, and
given a focal length that is too long by --focal_percent on average. Errors are measured after a similarity
alignment to the true cameras. The written scene has the refined cameras and their points, in the true frame.
"""

import argparse
import time
from dataclasses import replace
from pathlib import Path

import numpy as np
from scipy.spatial.transform import Rotation

from vggs.arguments import Settings
from vggs.cameras.placement import Placement
from vggs.cameras.refinement import refine_cameras
from vggs.cameras.rig import Similarity, posed
from vggs.cameras.settling import placed_scene
from vggs.scene.camera import Camera
from vggs.scene.loading import load_scene
from vggs.scene.overlap import subject_depth, thinned
from vggs.scene.saving import save_scene
from vggs.scene.views import Scene


def perturb(
    camera: Camera, depth: float, degrees: float, focal_share: float, rng: np.random.Generator
) -> Camera:
    axis, step = (vector / np.linalg.norm(vector) for vector in rng.normal(size=(2, 3)))
    # Errors of both signs would cancel between views that share a lens, and leave nothing to find.
    angle, zoom = np.radians(degrees), 1 + focal_share * rng.uniform(0.5, 1.5)
    rotation = Rotation.from_rotvec(angle * axis).as_matrix() @ camera.rotation
    moved = posed(camera, rotation, camera.center + angle * depth * step)
    return replace(moved, fx=camera.fx * zoom, fy=camera.fy * zoom)


def errors(found: list[Camera], true: list[Camera], depth: float, points: np.ndarray) -> dict[str, float]:
    """Means over the views. The last is how far the points (N, 3) in view land from where they should."""
    rows = []
    for camera, truth in zip(map(Similarity.between(found, true).camera, found), true, strict=True):
        pixels, depths = truth.project(points)
        seen = (depths > 0) & (pixels > 0).all(1) & (pixels < (truth.width, truth.height)).all(1)
        rows.append(
            (
                np.degrees(Rotation.from_matrix(camera.rotation @ truth.rotation.T).magnitude()),
                100 * np.linalg.norm(camera.center - truth.center) / depth,
                100 * abs(camera.fx / truth.fx - 1),
                np.linalg.norm(camera.project(points)[0] - pixels, axis=1)[seen].mean(),
            )
        )
    names = "rotation, degrees", "centre, % of depth", "focal length, %", "reprojection, pixels"
    return dict(zip(names, np.mean(rows, 0).tolist(), strict=True))


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("scene", type=Path)
    parser.add_argument("--write", type=Path, metavar="FOLDER", help="a new folder for the refined scene")
    parser.add_argument("--degrees", type=float, default=1.0)
    parser.add_argument("--focal_percent", type=float, default=3.0)
    parser.add_argument("--seed", type=int, default=0)
    arguments, settings = parser.parse_args(), Settings()
    if arguments.write and arguments.write.exists():
        parser.error(f"{arguments.write} exists")
    scene = load_scene(arguments.scene, settings.scene)
    if not isinstance(scene, Scene):
        parser.error(f"{arguments.scene} has no cameras")

    rng, depth = np.random.default_rng(arguments.seed), subject_depth(scene.views, scene.points)
    true = [view.camera for view in scene.views]
    rough = [perturb(camera, depth, arguments.degrees, arguments.focal_percent / 100, rng) for camera in true]
    views = [replace(view, camera=camera) for view, camera in zip(scene.views, rough, strict=True)]
    start = time.process_time()
    placement = refine_cameras(views, settings.cameras, arguments.seed)
    seconds = time.process_time() - start
    refined = [placement.cameras.get(view.name, view.camera) for view in views]
    back = Similarity.between(refined, true)
    points = back.points(placement.points)

    print(f"{len(placement.cameras)} of {len(views)} cameras, {len(points)} points, {seconds:.1f} s of CPU")
    before, after = (errors(cameras, true, depth, thinned(points)) for cameras in (rough, refined))
    print(f"{'mean error':24}{'perturbed':>12}{'refined':>12}")
    for name in before:
        print(f"{name:24}{before[name]:12.4f}{after[name]:12.4f}")
    if arguments.write:
        cameras = {view.name: back.camera(camera) for view, camera in zip(views, refined, strict=True)}
        save_scene(placed_scene(scene, Placement(cameras, {}, points, placement.colors)), arguments.write)


if __name__ == "__main__":
    main()
