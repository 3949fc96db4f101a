"""Whether spoiled copies of a scene are repaired, and whether the verdict sees it when they are not.

    python benchmarks/spoiled_cameras.py SCENE... [--spoil NAME...] [--seeds 2] [--score 'COMMAND {mesh}']

Each seeded copy goes through the camera stage and stereo twice: with --check_cameras on, and off. A line
gives the worst error of the cameras' relative rotations against the scene's own, and the verdict. The exit
status is 1 if the scene itself is not good, or if a copy is good although a camera is 3 degrees off.

With --score, each is reconstructed in full instead, and COMMAND scores its mesh: it must print JSON with an
"fscore", and may use {mesh}, {cameras} and {scene}. Then no copy that scores under 0.4 may be good either.
"""

import argparse
import json
import logging
import shlex
import subprocess
import sys
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import cv2
import numpy as np
import torch
from scipy.spatial.transform import Rotation

from vggs.arguments.resolve import resolve_settings
from vggs.cameras.rig import Similarity, posed
from vggs.cameras.settling import placed_scene, settle_cameras
from vggs.scene.camera import Camera
from vggs.scene.loading import load_scene
from vggs.scene.overlap import subject_depth
from vggs.scene.saving import save_scene
from vggs.scene.views import Scene, View
from vggs.stereo.matching import match_views
from vggs.utils.errors import VggsError
from vggs.verdict.judging import judge

_STEREO_PIXELS = 100_000
"""The size of the surfaces that are judged without --score."""

Spoiler = Callable[[list[View], float, np.random.Generator], list[View]]
"""From the views and the subject's depth to spoiled views."""


def perturb(camera: Camera, depth: float, degrees: float, zoom: float, rng: np.random.Generator) -> Camera:
    """Turned about a random axis, moved by that angle as the subject sees it, and zoomed by about a share."""
    axis, step = (vector / np.linalg.norm(vector) for vector in rng.normal(size=(2, 3)))
    # Errors of both signs would cancel between views that share a lens, and leave nothing to find.
    angle, factor = np.radians(degrees), 1 + zoom * rng.uniform(0.5, 1.5)
    rotation = Rotation.from_rotvec(angle * axis).as_matrix() @ camera.rotation
    moved = posed(camera, rotation, camera.center + angle * depth * step)
    return replace(moved, fx=camera.fx * factor, fy=camera.fy * factor)


def worst_turn_deg(found: Sequence[Camera], true: Sequence[Camera]) -> float:
    """The largest error of the rotation between any two cameras."""
    turns = np.array([b.rotation.T @ a.rotation for a, b in zip(found, true, strict=True)])
    return float(
        np.degrees(Rotation.from_matrix((turns[:, None].mT @ turns).reshape(-1, 3, 3)).magnitude().max())
    )


def _all(change: Callable[[Camera, float, np.random.Generator], Camera]) -> Spoiler:
    return lambda views, depth, rng: [replace(view, camera=change(view.camera, depth, rng)) for view in views]


def _one(spoil: Spoiler) -> Spoiler:
    def spoil_one(views: list[View], depth: float, rng: np.random.Generator) -> list[View]:
        index = rng.integers(len(views))
        return [*views[:index], *spoil([views[index]], depth, rng), *views[index + 1 :]]

    return spoil_one


def _shaken(degrees: float, zoom: float = 0.0) -> Spoiler:
    return _all(lambda camera, depth, rng: perturb(camera, depth, degrees, zoom, rng))


def _zoomed(factor: float) -> Spoiler:
    return _all(lambda camera, *_: replace(camera, fx=camera.fx * factor, fy=camera.fy * factor))


def _orbited(camera: Camera, depth: float, _: np.random.Generator) -> Camera:
    """4 degrees further round the subject, which moves patches mostly along their epipolar lines."""
    pivot, turn = camera.center + depth * camera.rotation[2], Rotation.from_rotvec(0.07 * camera.rotation[1])
    return posed(camera, camera.rotation @ turn.as_matrix().T, pivot + turn.apply(camera.center - pivot))


def _group_moved(views: list[View], depth: float, rng: np.random.Generator) -> list[View]:
    """The third of the views that look most nearly one way, moved as one by 8 degrees round the subject."""
    axes, first = (
        np.array([view.camera.rotation[2] for view in views]),
        views[rng.integers(len(views))].camera,
    )
    group, axis = np.argsort(-axes @ first.rotation[2])[: len(views) // 3], rng.normal(size=3)
    pivot, turn = (
        first.center + depth * first.rotation[2],
        Rotation.from_rotvec(0.14 * axis / np.linalg.norm(axis)),
    )
    move = Similarity(pivot, turn.as_matrix(), 1.0, pivot + 0.05 * depth * first.rotation[1])
    return [
        replace(v, camera=move.camera(v.camera)) if index in group else v for index, v in enumerate(views)
    ]


def _swapped(views: list[View], _: float, rng: np.random.Generator) -> list[View]:
    a, b = rng.choice(len(views), 2, replace=False)
    cameras = {a: views[b].camera, b: views[a].camera}
    return [replace(view, camera=cameras.get(index, view.camera)) for index, view in enumerate(views)]


def _blurred(share: float) -> Spoiler:
    """By a share of the photos' width, with some noise."""

    def blur(image: np.ndarray, rng: np.random.Generator) -> np.ndarray:
        soft = cv2.GaussianBlur(image, (0, 0), share * image.shape[1])
        return (soft + rng.normal(0, 3, soft.shape)).clip(0, 255).astype(np.uint8)

    return lambda views, _, rng: [replace(view, image=blur(view.image, rng)) for view in views]


SPOILERS: dict[str, Spoiler] = {
    "none": lambda views, *_: views,
    "all_0.1_deg": _shaken(0.1),
    "all_1_deg": _shaken(1.0, 0.03),
    "all_3_deg": _shaken(3.0),
    "one_3_deg": _one(_shaken(3.1)),
    "one_30_deg": _one(_shaken(30.0)),
    "one_orbited": _one(_all(_orbited)),
    "group_8_deg": _group_moved,
    "focal_10%": _zoomed(1.1),
    "focal_half": _zoomed(0.5),
    "swapped": _swapped,
    "soft": _blurred(0.003),
    "blurred": _blurred(0.01),
}


def _judged(scene: Scene, check: bool) -> tuple[dict[str, Camera], dict[str, Any]]:
    device, start = torch.device("cpu"), time.process_time()
    settled = settle_cameras(scene, None, resolve_settings({"check_cameras": check}))
    scene, seconds = placed_scene(scene, settled.placement), time.process_time() - start
    verdict = judge(scene.views, match_views(scene.views, scene.points, _STEREO_PIXELS, device), settled)
    return {view.name: view.camera for view in scene.views}, {**vars(verdict), "seconds": seconds}


def _reconstructed(
    scene: Scene, check: bool, score: str, source: Path
) -> tuple[dict[str, Camera], dict[str, Any]]:
    with TemporaryDirectory() as name:
        copy, run = Path(name) / "scene", Path(name) / "run"
        save_scene(scene, copy)
        flags = [
            "-s",
            str(copy),
            "-m",
            str(run),
            "--check_cameras",
            "on" if check else "off",
            "--report",
            "off",
        ]
        done = subprocess.run(
            [sys.executable, "-m", "vggs", "reconstruct", *flags], capture_output=True, text=True
        )
        metrics = json.loads((run / "metrics.json").read_text()) if (run / "metrics.json").exists() else {}
        if "verdict" not in metrics:
            raise VggsError(done.stderr.splitlines()[-1])
        paths = {"mesh": run / "mesh/tsdf_fusion_post.ply", "cameras": run / "cameras.json", "scene": source}
        scored = subprocess.run([word.format(**paths) for word in shlex.split(score)], capture_output=True)
        cameras = {
            entry["name"]: Camera(1, 1, 1, 1, 0, 0, np.array(entry["world_to_camera"]))
            for entry in json.loads(paths["cameras"].read_text())["cameras"]
        }
        return cameras, metrics["verdict_details"] | {
            "grade": metrics["verdict"],
            "fscore": json.loads(scored.stdout or "{}").get("fscore", 0.0),
        }


def _trial(scene: Scene, source: Path, spoil: str, seed: int, check: bool, score: str | None) -> bool:
    """Prints one line, and returns whether the verdict is right."""
    rng, depth = np.random.default_rng(seed), subject_depth(scene.views, scene.points)
    copy = scene if spoil == "none" else Scene(SPOILERS[spoil](scene.views, depth, rng))
    print(f"{spoil:12} seed {seed}, check {'on: ' if check else 'off:'}", end=" ")
    try:
        cameras, result = _reconstructed(copy, check, score, source) if score else _judged(copy, check)
    except VggsError as error:
        print(f"refused: {error}", flush=True)
        return spoil != "none"
    turn = worst_turn_deg(
        list(cameras.values()), [view.camera for view in scene.views if view.name in cameras]
    )
    good, bad = result["grade"] == "good", turn >= 3 or result.get("fscore", 1) < 0.4
    right = good if spoil == "none" else not (good and bad)
    extra = f"F-score {result['fscore']:.3f}" if score else f"{result['seconds']:4.1f} s"
    print(
        f"{turn:6.2f} degrees, {extra}, {'' if right else 'WRONGLY '}{result['sentence'].split('. ')[0]}",
        flush=True,
    )
    return right


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("scenes", type=Path, nargs="+")
    parser.add_argument("--spoil", nargs="+", choices=SPOILERS, default=list(SPOILERS), metavar="NAME")
    parser.add_argument("--seeds", type=int, default=1)
    parser.add_argument("--score", metavar="COMMAND")
    arguments, results = parser.parse_args(), []
    logging.disable(logging.WARNING)
    for source in arguments.scenes:
        scene = load_scene(source, resolve_settings({}).scene)
        if not isinstance(scene, Scene):
            parser.error(f"{source} has no cameras")
        print(source)
        for spoil in arguments.spoil:
            for seed in range(1 if spoil == "none" else arguments.seeds):
                results += [
                    _trial(scene, source, spoil, seed, check, arguments.score) for check in (True, False)
                ]
    print(f"{sum(results)} of {len(results)} verdicts are right")
    sys.exit(not all(results))


if __name__ == "__main__":
    main()
