"""Judging a run by its final depth."""

from collections.abc import Sequence
from dataclasses import asdict

import torch

from vggs.cameras.settling import Settled
from vggs.meshing.extract import DepthMap
from vggs.runs.run import Run
from vggs.scene.surface import Surface, depth_normals
from vggs.scene.views import View
from vggs.utils.errors import VggsError
from vggs.utils.log import log
from vggs.verdict.judging import judge


def make_verdict(run: Run, views: Sequence[View], maps: Sequence[DepthMap], settled: Settled) -> None:
    with run.timed("verdict"):
        surfaces = [
            Surface(
                each.camera, each.depth, depth_normals(each.depth, each.camera), torch.ones_like(each.depth)
            )
            for each in maps
        ]
        details = asdict(judge(views, surfaces, settled))
    run.save_metrics(verdict=details.pop("grade"), verdict_details=details)
    run.record.mark_stale("report")
    run.record.note_finished("verdict")


def announce_verdict(run: Run) -> None:
    """Raises if the run failed."""
    said = f"verdict: {run.metrics['verdict_details']['sentence']}"
    if run.metrics["verdict"] == "failed":
        report = f"; see {run.folder.report}" if run.folder.report.exists() else ""
        kept = f"; the earlier run in {run.replaces.folder.path} is kept" if run.replaces else ""
        raise VggsError(said + report + kept)
    (log.info if run.metrics["verdict"] == "good" else log.warning)(said)
