"""The stages in order, as the commands and the API run them."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any

from vggs.arguments import Settings
from vggs.meshing.formats import load_mesh
from vggs.meshing.mesh import Mesh
from vggs.runs.calibration_stage import calibrate
from vggs.runs.claiming import claim, locked, refuse_foreign
from vggs.runs.fingerprints import training_recipe
from vggs.runs.folder import RunFolder
from vggs.runs.meshing_stage import is_meshed, make_mesh
from vggs.runs.rendering_stage import render_views
from vggs.runs.report_stage import make_report
from vggs.runs.run import Run
from vggs.runs.training_stage import train
from vggs.scene.camera import Camera
from vggs.scene.gaussians import Gaussians
from vggs.scene.gaussians_ply import load_gaussians
from vggs.training.extra_losses import Loss
from vggs.training.step import ADDED_LOSSES
from vggs.utils.devices import explain_failures
from vggs.utils.log import collect_warnings, log


class Reconstruction:
    """A run folder's results, in the input's frame and units. Each is read when it is first used."""

    def __init__(self, folder: Path | str) -> None:
        self.folder, self._files = Path(folder), RunFolder(folder)
        self._files.read_config()

    @cached_property
    def mesh(self) -> Mesh:
        return load_mesh(self._files.mesh)

    @cached_property
    def gaussians(self) -> Gaussians:
        return load_gaussians(self._files.point_cloud(self._files.find_iteration()))

    @cached_property
    def cameras(self) -> dict[str, Camera]:
        return {each.name: each.camera for each in self._files.read_rig().cameras}

    @cached_property
    def metrics(self) -> dict[str, Any]:
        return self._files.read_metrics()


@contextmanager
def claimed_run(settings: Settings, losses: Mapping[str, Loss]) -> Iterator[Run]:
    """A new run, or the same one to go on with."""
    run = Run(settings)
    with explain_failures(), collect_warnings(run.metrics["warnings"]):
        refuse_foreign(run.folder)
        recipe = training_recipe(settings, losses)
        if recipe != run.folder.read_progress().get("recipe"):
            _ = run.loaded  # A scene that cannot be read must fail before anything is replaced.
        with locked(run.folder):
            claim(run.folder, settings, recipe)
            run.restore_metrics()
            yield run


def reconstruct(
    settings: Settings, losses: Mapping[str, Loss] | None = None, mesh: bool = True
) -> Reconstruction:
    """Every stage that is not done yet; without `mesh`, up to training."""
    losses = {**ADDED_LOSSES, **(losses or {})}
    with claimed_run(settings, losses) as run:
        calibrate(run)
        train(run, losses)
        if mesh and not is_meshed(run):
            make_report(run, make_mesh(run))
        elif not run.folder.read_progress().get("reported"):
            make_report(run, load_mesh(run.folder.mesh) if is_meshed(run) else None)
        elif mesh:
            log.info(f"{run.folder.mesh} is up to date")
    return Reconstruction(run.folder.path)


def export(
    settings: Settings, iteration: int = -1, *, train: bool = False, test: bool = False, mesh: bool = False
) -> None:
    """Write pictures of a trained run's training or held-out views, or its mesh."""
    run = Run(settings, iteration)
    with explain_failures(), locked(run.folder):
        run.restore_metrics()
        if train:
            render_views(run, held_out=False)
        if test:
            render_views(run, held_out=True)
        if mesh:
            make_report(run, make_mesh(run))
