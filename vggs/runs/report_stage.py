"""Gathering what report.html shows."""

import numpy as np
import torch

from vggs.gaussian_renderer import render
from vggs.meshing.mesh import Mesh
from vggs.report.content import Report, ViewReport
from vggs.report.page import write_report
from vggs.runs.rendering_stage import as_picture
from vggs.runs.run import Run
from vggs.training.state import LOSS_NAMES, TrainingState, load_checkpoint
from vggs.utils.log import log

_CONFIRMED_WEIGHT = 0.5
_SHOWN_ANCHORS = 300


def _view_report(run: Run, index: int, state: TrainingState | None) -> ViewReport:
    name, camera = list(run.rig.for_rendering().items())[index]
    view, maps = run.photos[name], render(camera, run.gaussians, run.settings.optimization.near_plane)
    anchors = unreliable = None
    facts = {}
    if run.surfaces:
        # Every pixel that the photos confirm is an anchor; a sample of them is drawn.
        unreliable = (run.surfaces[index].weight < _CONFIRMED_WEIGHT).numpy()
        tried = np.random.default_rng(0).integers(unreliable.size, size=_SHOWN_ANCHORS)
        anchors = tried[~unreliable.ravel()[tried]]
    elif state and index in state.anchors:
        anchors, unreliable = state.anchors[index].numpy(), state.unreliable[index].numpy()
        facts = dict(zip("wq", state.alignments[index].tolist(), strict=True))
    if anchors is not None and unreliable is not None:
        facts["unreliable share"] = float(unreliable.mean())
        anchors = ((np.stack(np.unravel_index(anchors, unreliable.shape), 1) + 0.5) / unreliable.shape)[
            :, ::-1
        ]
    return ViewReport(
        name,
        run.rig.frame.camera_to_user(camera),
        view.image,
        as_picture(maps.color),
        maps.depth.cpu().numpy(),
        as_picture(maps.normal),
        view.prior.depth if view.prior else None,
        anchors,
        unreliable,
        facts,
    )


def make_report(run: Run, mesh: Mesh | None) -> None:
    if not run.settings.runtime.report or not run.photos:
        return
    with run.timed("report"):
        state, curves = None, {}
        if run.folder.checkpoint.exists():
            state = load_checkpoint(run.folder.checkpoint, torch.device("cpu"))
            curves = state.loss_curves(run.metrics["losses"][len(LOSS_NAMES) :])
        report = Report(
            run.folder.path.resolve().name,
            [_view_report(run, index, state) for index in range(len(run.rig.for_rendering()))],
            mesh,
            {name: (np.arange(len(values)) + 1, values) for name, values in curves.items() if values.any()},
            run.metrics["stage_seconds"],
            run.metrics["warnings"],
            {key: value for key, value in run.metrics.items() if not isinstance(value, dict | list)},
            {"preset": run.settings.preset, **run.settings.flat()},
        )
        write_report(run.folder.report, report, device=str(run.device))
    run.save_metrics()
    run.folder.note_progress(reported=True)
    log.info(f"wrote {run.folder.report}")
