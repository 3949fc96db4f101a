"""Write harder copies of a scene folder, one folder for each kind of trouble.

python benchmarks/harder_scenes.py SCENE OUT [--kinds wrong_patch no_masks] [--seed 0]
"""

import argparse
import shutil
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

import cv2
import numpy as np

from vggs.arguments.scene import SceneParams
from vggs.scene.loading import load_scene
from vggs.scene.saving import save_scene
from vggs.scene.views import Scene, View
from vggs.stereo.alignment import align_to_points, sample
from vggs.utils.errors import VggsError

Trouble = Callable[[View, np.ndarray, np.random.Generator], View]
"""Spoils a view, given points (N, 3) on the true surface."""


def wrong_priors(view: View, surface: np.ndarray, rng: np.random.Generator) -> View:
    """A smooth warp that triples the error left after the best scale and shift."""
    if view.prior is None or (fit := align_to_points(view.prior, view.camera, surface)) is None:
        return view
    depth, points = view.prior.depth, surface[view.camera.in_frustum(surface)]
    errors = np.abs(
        sample(depth, view.camera, points)
        - (view.camera.project(points)[1] - fit.alignment.q) / fit.alignment.w
    )
    typical = np.quantile(errors, fit.share / 2)  # The median of those that are not hidden.
    warp = cv2.resize(rng.normal(size=(6, 8)), depth.shape[::-1], interpolation=cv2.INTER_CUBIC)
    on_surface = sample(warp, view.camera, points)
    warp -= np.median(on_surface)
    warp *= np.sqrt(3**2 - 1) * typical / np.median(np.abs(on_surface - np.median(on_surface)))
    return replace(view, prior=replace(view.prior, depth=(depth + warp).astype(np.float32)))


def wrong_patch(view: View, surface: np.ndarray, rng: np.random.Generator) -> View:
    """A disc on the subject, an eighth of the photo wide, 3% too near or far, and as confident as ever."""
    points = surface[view.camera.in_frustum(surface)]
    if view.prior is None or not len(points):
        return view
    height, width = view.prior.depth.shape
    x, y = view.camera.resized(width, height).project(rng.choice(points))[0]
    radius = np.hypot(np.arange(width)[None] - x, np.arange(height)[:, None] - y) / (width / 16)
    depth = view.prior.depth * (1 + rng.choice([-0.03, 0.03]) * (3 - 3 * radius).clip(0, 1))
    return replace(view, prior=replace(view.prior, depth=depth.astype(np.float32)))


def exposure(view: View, surface: np.ndarray, rng: np.random.Generator) -> View:
    """Up to 30% brighter or darker, with another gamma and white balance."""
    gains = rng.uniform(0.7, 1.3) * rng.uniform(0.95, 1.05, 3)
    image = (view.image / 255) ** rng.uniform(0.85, 1.15) * gains
    return replace(view, image=(image.clip(0, 1) * 255).round().astype(np.uint8))


def cameras_off(view: View, surface: np.ndarray, rng: np.random.Generator) -> View:
    """The camera turned by one pixel, in a random direction."""
    direction, turn = rng.uniform(0, 2 * np.pi), np.eye(4)
    turn[:3, :3] = cv2.Rodrigues(np.array([np.cos(direction), np.sin(direction), 0]) / view.camera.fx)[0]
    return replace(view, camera=replace(view.camera, world_to_camera=turn @ view.camera.world_to_camera))


def no_masks(view: View, surface: np.ndarray, rng: np.random.Generator) -> View:
    return view if view.mask is None else replace(view, mask=None)


TROUBLES: dict[str, Trouble] = {
    trouble.__name__: trouble for trouble in (wrong_priors, wrong_patch, exposure, cameras_off, no_masks)
}


def harder(scene: Scene, kind: str, surface: np.ndarray, seed: int = 0) -> Scene:
    rng = np.random.default_rng(seed)
    return replace(scene, views=[TROUBLES[kind](view, surface, rng) for view in scene.views])


def main(arguments: list[str] | None = None) -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("scene", type=Path)
    parser.add_argument("out", type=Path, help="gets a folder SCENE_KIND for each kind")
    parser.add_argument("--kinds", nargs="+", choices=TROUBLES, default=list(TROUBLES))
    parser.add_argument("--seed", type=int, default=0)
    options = parser.parse_args(arguments)

    scene, truth = load_scene(options.scene, SceneParams()), options.scene / "truth.npz"
    if not isinstance(scene, Scene):
        raise VggsError(f"{options.scene} has no cameras; vggs prepare finds them")
    surface = np.load(truth)["seen"].astype(float) if truth.exists() else scene.points
    for kind in options.kinds:
        folder = options.out / f"{options.scene.resolve().name}_{kind}"
        if folder.exists():
            raise VggsError(f"{folder} exists already; remove it or choose another folder")
        spoilt = harder(scene, kind, surface, options.seed)
        if spoilt.views == scene.views:
            print(f"{kind}: skipped, since the scene has nothing of that kind to spoil")
            continue
        save_scene(spoilt, folder)
        if truth.exists():
            shutil.copyfile(truth, folder / truth.name)
        print(folder)


if __name__ == "__main__":
    try:
        main()
    except VggsError as error:
        raise SystemExit(f"error: {error}") from None
