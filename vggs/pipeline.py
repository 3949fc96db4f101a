"""The stages in order, as the commands and the API run them: cameras, priors, surfaces, training, mesh."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import cache
from pathlib import Path

from vggs.arguments import Settings
from vggs.arguments.idle import idle_settings, report_idle
from vggs.arguments.resolve import describe_recipe
from vggs.meshing.formats import load_mesh
from vggs.runs.claiming import claimed, locked, refuse_input_inside
from vggs.runs.fingerprints import object_fingerprint
from vggs.runs.folder import RunFolder
from vggs.runs.masks_stage import store_masks, stored_masks
from vggs.runs.meshing_stage import depth_maps, is_meshed, make_mesh
from vggs.runs.recipe import Recipe
from vggs.runs.reconstruction import Reconstruction
from vggs.runs.record import Record
from vggs.runs.rendering_stage import render_views
from vggs.runs.report_stage import make_report
from vggs.runs.run import Run
from vggs.runs.sources import source_files, source_fingerprint
from vggs.runs.trained import Trained, reload_views, with_run_cameras
from vggs.runs.training_stage import is_trained, train, training_camera
from vggs.runs.verdict_stage import announce_verdict, make_verdict
from vggs.runs.verifying import verified_surfaces
from vggs.training.densification import PaperDensification
from vggs.training.extensions import Extensions
from vggs.training.step import ADDED_LOSSES
from vggs.utils.devices import choose_device, explain_failures
from vggs.utils.errors import VggsError
from vggs.utils.log import collect_warnings, log


def reconstruct(
    settings: Settings, extensions: Extensions | None = None, mesh: bool = True
) -> Reconstruction:
    """Every stage that is not done yet; without `mesh`, all but that."""
    extensions = extensions or Extensions()
    extensions = replace(extensions, losses={**ADDED_LOSSES, **extensions.losses})
    folder, files = RunFolder(settings.model.model_path), source_files(settings)
    refuse_input_inside(
        folder, files if settings.model.photos else [Path(settings.model.source_path), *files]
    )
    added = extensions.losses, extensions.values, extensions.cameras
    strategy = None if type(extensions.densification) is PaperDensification else extensions.densification
    recipe = Recipe.of(settings, source_fingerprint(settings, files), object_fingerprint([*added, strategy]))

    warnings: list[str] = []
    with explain_failures(), collect_warnings(warnings):
        log.info(describe_recipe(settings))
        report_idle(idle_settings(settings, own_strategy=strategy is not None))
        with claimed(settings, recipe.training, choose_device(settings.runtime.device), warnings) as run:
            is_done = is_meshed(run, settings) if mesh else is_trained(run, settings)
            is_reported = run.record.is_done("report", {}) or not settings.runtime.report
            if (
                is_done
                and run.record.is_finished("verdict")
                and (is_reported or not is_trained(run, settings))
            ):
                log.info(f"{folder.mesh if mesh else folder.path} is up to date")
            else:
                _run_stages(run, settings, recipe, extensions, mesh)
            announce_verdict(run)
    return Reconstruction(folder.path)


def _run_stages(
    run: Run, settings: Settings, recipe: Recipe, extensions: Extensions, with_mesh: bool
) -> None:
    prepared, surfaces = verified_surfaces(run, settings, recipe)
    scene = prepared.scene
    log.info(f"cameras: {prepared.settled.source}; prior: {prepared.prior_source}")
    run.save_metrics(prior=prepared.prior_source, cameras=prepared.settled.source, views=len(scene.views))
    store_masks(run, scene.views, recipe.cameras)
    if is_trained(run, settings):
        log.info(f"{run.folder.path} is already trained")
    else:
        train(run, scene, surfaces, settings, extensions, recipe.training)
    del surfaces

    trained = Trained.read(run.folder, settings, -1, run.device)
    views = with_run_cameras(scene.views + scene.test_views, trained.cameras)
    with run.timed("depth"):
        maps = depth_maps(
            trained, stored_masks(run, list(trained.cameras.for_rendering()), lambda: views), settings
        )
    make_verdict(run, scene.views, maps, prepared.settled)
    mesh = load_mesh(run.folder.mesh) if is_meshed(run, settings) else None
    if with_mesh and mesh is None:
        try:
            mesh = make_mesh(run, trained, maps, settings)
        except VggsError:
            # The verdict and the report say more about a failed run than an empty mesh does.
            if run.metrics["verdict"] != "failed":
                raise
    if settings.runtime.report:
        make_report(run, trained, views, mesh, settings)


@contextmanager
def _reopened(settings: Settings) -> Iterator[Run]:
    folder = RunFolder(settings.model.model_path)
    with explain_failures(), locked(folder):
        run = Run(Record(folder), choose_device(settings.runtime.device))
        run.restore_metrics()
        yield run


def revisit(
    settings: Settings,
    iteration: int = -1,
    *,
    train_views: bool = False,
    test_views: bool = False,
    mesh: bool = False,
    white_background: bool = False,
) -> None:
    """Write pictures of a trained run's views, or make its mesh again. The pictures follow `resolution`."""
    with _reopened(settings) as run:
        trained = Trained.read(run.folder, settings, iteration, run.device, surfaces=mesh)
        reload = cache(lambda: reload_views(run.record, settings, with_priors=mesh))
        new_mesh = None
        if mesh:
            masks = stored_masks(run, list(trained.cameras.for_rendering()), reload)
            new_mesh = make_mesh(run, trained, depth_maps(trained, masks, settings), settings)
        if not (train_views or test_views or settings.runtime.report):
            return
        try:
            views = reload()
        except VggsError as error:
            log.warning(f"going on without the photos (-s names their new place): {error}")
            views = {}
        if new_mesh and views and settings.runtime.report:
            make_report(run, trained, views, new_mesh, settings)

        cameras = trained.cameras
        if "resolution" in settings.given:
            sized = [training_camera(each.camera, settings.model, run.device) for each in cameras.cameras]
            entries = [
                replace(each, render_size=(small.width, small.height))
                for each, small in zip(cameras.cameras, sized, strict=True)
            ]
            cameras = replace(cameras, cameras=entries)
        for held_out in [False] * train_views + [True] * test_views:
            render_views(
                run,
                trained.gaussians,
                cameras,
                views,
                near=settings.optimization.near_plane,
                iteration=trained.iteration,
                held_out=held_out,
                white_background=white_background,
            )
