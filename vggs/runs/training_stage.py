"""Training a run: its start or checkpoint, the loop, and what is saved on the way."""

import time
from collections.abc import Mapping

import numpy as np
import torch
from tqdm import tqdm

from vggs.runs.rendering_stage import score_views
from vggs.runs.run import Run
from vggs.scene.gaussians import Gaussians
from vggs.scene.gaussians_ply import save_gaussians
from vggs.surfaces.calibration import dense_points
from vggs.training.board import Board
from vggs.training.extra_losses import Loss
from vggs.training.loop import Trainer
from vggs.training.replay import Stepper
from vggs.training.start import round_gaussians, surface_gaussians
from vggs.training.state import TrainingState, load_checkpoint, save_checkpoint
from vggs.training.surfaces import guide_by_surface
from vggs.training.views import TrainingView, stack_views
from vggs.utils.devices import synchronize
from vggs.utils.errors import VggsError
from vggs.utils.log import log


def _starting_gaussians(run: Run, views: list[TrainingView]) -> Gaussians:
    settings, scene = run.settings, run.prepared.scene
    params = settings.optimization
    # Harmonics that no update reaches stay 0, and would only cost memory.
    sh_degree = min(settings.model.sh_degree, (params.iterations - 1) // params.sh_interval)
    if params.surface_start and run.surfaces:
        return surface_gaussians(views, map(run.surface_on_device, range(len(views))), params, sh_degree)
    points, colors = scene.points, scene.colors
    if len(points) < params.min_start_points:
        log.info(f"the scene has only {len(points)} points, so more are taken from the prior")
        more_points, more_colors = dense_points(
            scene, settings.matching, run.device, params.dense_start_points
        )
        points, colors = np.concatenate([points, more_points]), np.concatenate([colors, more_colors])
    return round_gaussians(points, colors, params.start_opacity, sh_degree).to(run.device)


def make_trainer(run: Run, losses: Mapping[str, Loss]) -> Trainer:
    _ = run.prepared
    with run.timed("start"):
        views = stack_views(run.prepared.scene.views, list(run.rig.for_rendering().values()), run.device)
        for index in range(len(run.surfaces)):
            guide_by_surface(views[index], run.surface_on_device(index))
        if run.folder.checkpoint.exists():
            state = load_checkpoint(run.folder.checkpoint, run.device, views)
            log.info(f"going on from step {state.step}")
        else:
            gaussians = _starting_gaussians(run, views)
            if not len(gaussians):
                raise VggsError(
                    f"no surface was found in {run.settings.model.source_path}; the photos must overlap"
                )
            state = TrainingState.begin(
                gaussians, len(views), run.settings.optimization.iterations, len(losses)
            )
    with run.timed("kernels"):
        return Trainer(state, views, run.settings, losses)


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


def train(run: Run, losses: Mapping[str, Loss]) -> None:
    folder, runtime, iterations = run.folder, run.settings.runtime, run.settings.optimization.iterations
    if folder.read_progress().get("trained") and folder.point_cloud(iterations).exists():
        log.info(f"{folder.path} is already trained")
        return
    if run.device.type == "cuda":
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats(run.device)
    trainer = make_trainer(run, losses)
    state = trainer.state
    board = Board(folder.tensorboard if runtime.tensorboard else None, state, trainer.views, list(losses))
    earlier = run.metrics.get("train_seconds", 0.0) if state.step else 0.0

    def save_point_cloud() -> None:
        save_gaussians(
            state.gaussians, folder.point_cloud(state.step), run.rig.frame, run.settings.model.sh_degree
        )

    def save_progress() -> None:
        save_checkpoint(folder.checkpoint, state, trainer.views)
        run.save_metrics(
            steps=state.step, gaussians=len(state.gaussians), losses=list(state.loss_curves(losses))
        )

    began = saved = time.perf_counter()
    with tqdm(total=iterations, initial=state.step, desc="training", disable=runtime.quiet or None) as bar:
        for step in trainer.run():
            bar.set_postfix(gaussians=len(state.gaussians), refresh=False)
            bar.update(step - bar.n)
            board.observe()
            if step in runtime.save_iterations:
                save_point_cloud()
            if step in runtime.test_iterations:
                board.add_scalars(score_views(run, state.gaussians, step))
            synchronize(run.device)
            run.metrics["train_seconds"] = round(earlier + time.perf_counter() - began, 3)
            if time.perf_counter() - saved > runtime.checkpoint_seconds and step < iterations:
                save_progress()
                saved = time.perf_counter()

    if not state.packed.isfinite().all():
        raise VggsError(
            "training made Gaussians that are not finite; check added losses, weights and learning rates"
        )
    run.metrics["train_seconds"] = run.metrics["stage_seconds"]["train"] = run.metrics.get(
        "train_seconds", 0.0
    )
    run.metrics["train_breakdown_seconds"] = {
        part: round(seconds, 3) for part, seconds in trainer.seconds.items()
    }
    run.metrics |= _device_metrics(trainer.stepper)
    with run.timed("save"):
        board.flush()
        save_point_cloud()
        save_progress()
    run.save_metrics()
    folder.note_progress(trained=True)
    log.info(f"trained {len(state.gaussians):,} Gaussians in {run.metrics['train_seconds']:.1f} s")
