"""The stages before training, repeated for as long as the surfaces show a camera to be wrong."""

from collections.abc import Sequence

from vggs.arguments import Settings
from vggs.cameras.placement_files import write_settled
from vggs.runs.preparation import Prepared, prepare
from vggs.runs.recipe import Recipe
from vggs.runs.run import Run
from vggs.runs.surfaces_stage import calibrate
from vggs.runs.training_stage import is_trained
from vggs.scene.surface import Surface
from vggs.utils.log import collect_warnings, without_repeats
from vggs.verdict.revising import revised


def verified_surfaces(run: Run, settings: Settings, recipe: Recipe) -> tuple[Prepared, Sequence[Surface]]:
    """A revision replaces the camera stage's files, so a resumed run goes on from it."""
    prepared = prepare(run, settings, recipe)
    while True:
        surfaces = calibrate(run, prepared, settings)
        if not surfaces or is_trained(run, settings):
            return prepared, surfaces
        warnings = list(run.record.stages["cameras"].warnings)
        with run.timed("verify"), collect_warnings(warnings):
            settled = revised(
                prepared.scene, surfaces, prepared.settled, settings.cameras, settings.model.seed
            )
        if settled is None:
            return prepared, surfaces
        outdated = run.record.stages["surfaces"].warnings
        run.warnings[:] = [warning for warning in run.warnings if warning not in outdated]
        run.record.mark_stale("surfaces")
        with run.record.writing("cameras", prepared.recipe.cameras, warnings=warnings) as into:
            write_settled(into.scene, settled)
        with without_repeats(run.warnings):
            prepared = prepare(run, settings, recipe)
