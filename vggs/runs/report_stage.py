"""Gathering what report.html shows."""

from collections.abc import Mapping

import numpy as np
import torch

from vggs.arguments import Settings
from vggs.gaussian_renderer import render
from vggs.meshing.mesh import Mesh
from vggs.report.content import Report, ViewReport
from vggs.report.page import write_report
from vggs.runs.rendering_stage import as_picture
from vggs.runs.run import Run
from vggs.runs.trained import Trained
from vggs.scene.views import View
from vggs.training.history import LOSS_NAMES
from vggs.training.state import TrainingState, load_checkpoint
from vggs.utils.log import log

_CONFIRMED_WEIGHT = 0.5
"""A surface's pixel with less is shown as unreliable."""


def _view_report(
    trained: Trained, index: int, view: View, state: TrainingState | None, near: float
) -> ViewReport:
    camera = trained.cameras.for_rendering()[view.name]
    maps = render(camera, trained.gaussians, near)
    anchors = unreliable = None
    facts = {}
    if trained.surfaces:
        unreliable = (trained.surfaces[index].weight < _CONFIRMED_WEIGHT).cpu().numpy()
    elif state and index in state.anchors:
        unreliable = state.unreliable[index].numpy()
        rows_and_columns = np.stack(np.unravel_index(state.anchors[index].numpy(), unreliable.shape), 1)
        anchors = ((rows_and_columns + 0.5) / unreliable.shape)[:, ::-1]
        facts = dict(zip(("prior's scale", "shift"), state.alignments[index].tolist(), strict=True))
    return ViewReport(
        view.name,
        trained.cameras.frame.camera_to_user(camera),
        view.image,
        as_picture(maps.color),
        maps.depth.cpu().numpy(),
        as_picture(maps.normal),
        view.prior.depth if view.prior else None,
        anchors,
        unreliable,
        facts,
    )


def make_report(
    run: Run, trained: Trained, views: Mapping[str, View], mesh: Mesh | None, settings: Settings
) -> None:
    with run.timed("report"), run.record.writing("report", {}) as into:
        state, curves = None, {}
        if run.record.is_intact(run.folder.checkpoint):
            state = load_checkpoint(run.folder.checkpoint, torch.device("cpu"))
            curves = state.loss_curves(run.metrics.get("losses", [])[len(LOSS_NAMES) :])
        names, near = trained.cameras.for_rendering(), settings.optimization.near_plane
        details = run.metrics.get("verdict_details")
        verdict = details and {"grade": run.metrics["verdict"], **details}
        # A replacement moves into the older run's folder, unless it has failed.
        moves = run.replaces and run.metrics.get("verdict") != "failed"
        folder = run.replaces.folder if run.replaces and moves else run.folder
        report = Report(
            (run.replaces or run.record).folder.path.resolve().name,
            [_view_report(trained, index, views[name], state, near) for index, name in enumerate(names)],
            mesh,
            {name: (np.arange(len(values)) + 1, values) for name, values in curves.items() if values.any()},
            run.metrics["stage_seconds"],
            run.metrics["warnings"],
            {key: value for key, value in run.metrics.items() if not isinstance(value, dict | list)},
            {"preset": settings.preset, **settings.flat()},
            verdict,
            folder.mesh if mesh else folder.point_cloud(trained.iteration),
            folder.path,
            {each.name: each.camera for each in trained.cameras.cameras if each.held_out},
        )
        write_report(into.report, report)
    run.save_metrics()
    log.info(f"wrote {run.folder.report}")
