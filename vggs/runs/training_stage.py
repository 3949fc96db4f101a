"""Training a run: its start or checkpoint, the loop, and what is saved on the way."""

import time
from collections.abc import Sequence
from contextlib import ExitStack, closing
from dataclasses import replace
from math import ceil, sqrt

import numpy as np
import torch
from tqdm import tqdm

from vggs.arguments import Settings
from vggs.arguments.model import ModelParams
from vggs.runs.folder import RunCamera, RunCameras, RunFolder
from vggs.runs.record import Inputs
from vggs.runs.rendering_stage import score_views
from vggs.runs.run import Run
from vggs.scene.camera import Camera, Frame
from vggs.scene.gaussians import Gaussians
from vggs.scene.gaussians_ply import is_far, save_gaussians, save_gaussians_about_origin
from vggs.scene.surface import Surface
from vggs.scene.views import Scene
from vggs.training.board import Board
from vggs.training.extensions import Extensions
from vggs.training.history import LOSS_NAMES
from vggs.training.loop import Trainer
from vggs.training.replay import Stepper
from vggs.training.start import round_gaussians
from vggs.training.state import load_checkpoint, save_checkpoint
from vggs.training.surface_start import surface_gaussians
from vggs.training.views import TrainingView, stack_views
from vggs.utils.devices import synchronize
from vggs.utils.errors import VggsError
from vggs.utils.log import log

_LARGEST_DIVISOR = 32
"""A larger resolution is a width, as in 3DGS."""
_SMALLEST_SIDE = 8
"""In pixels: one tile."""


def training_camera(camera: Camera, model: ModelParams, device: torch.device) -> Camera:
    if not model.resolution:
        megapixels = model.gpu_megapixels if device.type == "cuda" else model.cpu_megapixels
        divisor = float(ceil(sqrt(camera.width * camera.height / (megapixels * 1e6))))
    else:
        divisor = camera.width / model.resolution if model.resolution > _LARGEST_DIVISOR else model.resolution
    reduced = camera.reduced(max(divisor, 1))
    if min(reduced.width, reduced.height) < _SMALLEST_SIDE:
        raise VggsError(f"{reduced.width}x{reduced.height} pixels are too few to train on; use a smaller -r")
    return reduced


def _starting_gaussians(
    scene: Scene,
    views: list[TrainingView],
    surfaces: Sequence[Surface],
    settings: Settings,
    device: torch.device,
) -> Gaussians:
    params = settings.optimization
    # Harmonics that no update reaches stay 0, and would only cost memory.
    sh_degree = min(settings.model.sh_degree, max(params.iterations - 1, 0) // params.sh_interval)
    if params.surface_start and surfaces:
        return surface_gaussians(views, surfaces, params, sh_degree)
    points, colors = scene.points, scene.colors
    if len(points) < params.min_start_points:
        from vggs.priors.points import prior_points

        log.info(
            f"the scene has only {len(points)} points, so more come from the prior, fitted to them; "
            "the paper starts from MASt3R-SfM's"
        )
        more_points, more_colors = prior_points(scene, surfaces, params.dense_start_points, device)
        points, colors = np.concatenate([points, more_points]), np.concatenate([colors, more_colors])
    return round_gaussians(points, colors, params.start_opacity, sh_degree).to(device)


def make_trainer(
    run: Run, scene: Scene, surfaces: Sequence[Surface], settings: Settings, extensions: Extensions
) -> Trainer:
    """It goes on from the run's checkpoint, if there is one."""
    with run.timed("start"):
        cameras = [training_camera(view.camera, settings.model, run.device) for view in scene.views]
        views = stack_views(scene.views, cameras, run.device, surfaces)
        sizes = ", ".join(dict.fromkeys(f"{camera.width}x{camera.height}" for camera in cameras))
        log.info(f"{len(views)} views at {sizes} on {run.device.type}")
        state = None
        if run.record.is_intact(run.folder.checkpoint):
            state = load_checkpoint(run.folder.checkpoint, run.device, views)
            log.info(f"going on from step {state.step}")
        start = state or _starting_gaussians(scene, views, surfaces, settings, run.device)
        if not start.packed.shape[1]:
            raise VggsError(f"no surface was found in {settings.model.source_path}; the photos must overlap")
    with run.timed("kernels"):
        return Trainer(start, views, settings, extensions)


def _run_cameras(trainer: Trainer, scene: Scene, settings: Settings) -> RunCameras:
    entries = []
    for view, camera in zip(scene.views, trainer.cameras(), strict=True):
        whole = (
            camera.resized(view.camera.width, view.camera.height)
            if trainer.extensions.cameras
            else view.camera
        )
        entries.append(RunCamera(view.name, whole, (camera.width, camera.height)))
    for view in scene.test_views:
        small = training_camera(view.camera, settings.model, trainer.stepper.device)
        entries.append(RunCamera(view.name, view.camera, (small.width, small.height), held_out=True))
    in_user_frame = [replace(each, camera=scene.frame.camera_to_user(each.camera)) for each in entries]
    return RunCameras(in_user_frame, scene.frame, scene.bounds)


def _save_point_cloud(into: RunFolder, trainer: Trainer, frame: Frame, sh_degree: int) -> None:
    gaussians, path = trainer.state.gaussians, into.point_cloud(trainer.state.step)
    save_gaussians(gaussians, path, frame, sh_degree)
    if is_far(frame):
        save_gaussians_about_origin(gaussians, path.with_stem("point_cloud_local"), frame, sh_degree)


def _device_metrics(stepper: Stepper) -> dict[str, object]:
    metrics: dict[str, object] = {
        "device": stepper.device.type,
        "cuda_graph": stepper.use_graphs,
        "peak_gpu_mb": None,
    }
    if stepper.device.type != "cuda":
        return metrics
    return metrics | {
        "peak_gpu_mb": round(stepper.peak_bytes() / 1e6, 1),
        "reserved_gpu_mb": round(torch.cuda.memory_reserved(stepper.device) / 1e6, 1),
        "graph_captures": stepper.captures,
        "buffer_overflows": stepper.overflows,
    }


def is_trained(run: Run, settings: Settings) -> bool:
    """The checkpoint may have been removed to save space, and the Gaussians edited."""
    needed = run.folder.cameras, run.folder.point_cloud(settings.optimization.iterations)
    return run.record.is_finished("training") and all(path.exists() for path in needed)


def train(
    run: Run,
    scene: Scene,
    surfaces: Sequence[Surface],
    settings: Settings,
    extensions: Extensions,
    inputs: Inputs,
) -> None:
    runtime, iterations = settings.runtime, settings.optimization.iterations
    if run.device.type == "cuda":
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats(run.device)
    trainer = make_trainer(run, scene, surfaces, settings, extensions)
    state, seconds = trainer.state, 0.0
    earlier = run.metrics.get("train_seconds", 0.0) if state.step else 0.0

    def save(*, point_cloud: bool = False, checkpoint: bool = False, finished: bool = False) -> None:
        run.save_metrics(
            steps=state.step,
            gaussians=len(state.gaussians),
            losses=[*LOSS_NAMES, *trainer.step.added_names],
            train_seconds=round(earlier + seconds, 3),
        )
        with run.record.writing("training", inputs if finished else None, add=True) as into:
            into.write_cameras(_run_cameras(trainer, scene, settings))
            if point_cloud:
                _save_point_cloud(into, trainer, scene.frame, settings.model.sh_degree)
            if checkpoint:
                save_checkpoint(into.checkpoint, state, trainer.views)

    run.record.mark_stale("training", "mesh", "verdict", "report")
    with ExitStack() as stack:
        board = None
        if runtime.tensorboard and iterations:
            before = set(run.folder.tensorboard.glob("*"))
            board = stack.enter_context(closing(Board(run.folder.tensorboard, trainer)))
            run.record.note_growing("training", set(run.folder.tensorboard.glob("*.vggs")) - before)
        bar = stack.enter_context(
            tqdm(total=iterations, initial=state.step, desc="training", disable=runtime.quiet or None)
        )
        began = saved = time.perf_counter()
        for step in trainer.run():
            bar.set_postfix(gaussians=len(state.gaussians), refresh=False)
            bar.update(step - bar.n)
            if board:
                board.observe()
            if step in runtime.save_iterations and step < iterations:
                save(point_cloud=True)
            if step in runtime.test_iterations:
                cameras, near = _run_cameras(trainer, scene, settings), settings.optimization.near_plane
                scores = score_views(state.gaussians, cameras, scene.views + scene.test_views, near, step)
                if board:
                    board.add_scalars(scores)
            synchronize(run.device)
            seconds = time.perf_counter() - began
            if time.perf_counter() - saved > runtime.checkpoint_seconds and step < iterations:
                save(checkpoint=True)
                saved = time.perf_counter()

        if not state.packed.isfinite().all():
            raise VggsError(
                "training made Gaussians that are not finite; check added losses, weights and learning rates"
            )
        run.metrics["stage_seconds"]["train"] = round(earlier + seconds, 3)
        run.metrics["train_breakdown_seconds"] = {
            part: round(each, 3) for part, each in trainer.seconds.items()
        }
        run.metrics |= _device_metrics(trainer.stepper)
        with run.timed("save"):
            if board:
                board.flush()
            save(point_cloud=True, checkpoint=True, finished=True)
    run.save_metrics()
    log.info(f"trained {len(state.gaussians):,} Gaussians in {earlier + seconds:.1f} s")
