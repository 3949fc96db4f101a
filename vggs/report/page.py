"""The report as HTML. It has no script, loads nothing, and escapes all text."""

import shlex
from concurrent.futures import ThreadPoolExecutor
from html import escape
from pathlib import Path

import numpy as np

from vggs.meshing.drawing import central
from vggs.report.content import Report, ViewReport
from vggs.report.markup import figure, grid, picture, section, table, value
from vggs.report.panels import mesh_panels, view_panels
from vggs.report.plan import camera_plan
from vggs.scene.names import some_of
from vggs.utils.files import atomic_path

_HEAD = """<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width, initial-scale=1">
<meta http-equiv="Content-Security-Policy"
  content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<style>
:root { color-scheme: light dark; --page: #fff; --text: #1c2128; --soft: #57606a; --line: #d0d7de;
  --panel: #f3f5f7; --good: #286edc; --doubtful: #e0a800; --failed: #d22d28 }
@media (prefers-color-scheme: dark) {
  :root { --page: #0f1318; --text: #e3e8ee; --soft: #9aa5b1; --line: #343c46; --panel: #1a2028;
    --good: #5b9cf5; --failed: #f26560 } }
body { font: 15px/1.45 system-ui, sans-serif; color: var(--text); background: var(--page); max-width: 1400px;
  margin: auto; padding: 0 min(2em, 4vw) 2em; overflow-wrap: break-word }
h2 { border-bottom: 1px solid var(--line); margin-top: 1.4em }
h3 { margin-bottom: .4em }
small, figcaption { color: var(--soft); font-size: 13px; font-weight: normal }
code { background: var(--panel); padding: .1em .3em; border-radius: 4px }
figure { margin: 0 }
img, svg { width: 100%; display: block; background: var(--panel) }
.grid { display: grid; gap: 12px; grid-template-columns: repeat(auto-fill, minmax(var(--cell, 260px), 1fr)) }
.grid > * { min-width: 0 }
.mesh { --cell: max(260px, 30%) }
.halves { --cell: min(100%, max(340px, 40%)); column-gap: 3em }
@media (max-width: 600px) { .photo { --cell: 40% } }
.verdict { font-size: 1.2em; background: var(--panel); border-left: 6px solid var(--grade, var(--soft));
  padding: .7em 1em }
.good { --grade: var(--good) } .doubtful { --grade: var(--doubtful) } .failed { --grade: var(--failed) }
ul { padding-left: 1.2em }
table { table-layout: fixed; width: 100%; max-width: 40em; border-spacing: 0 }
th { text-align: left; font-weight: normal; color: var(--soft) }
th, td { vertical-align: top; padding: .1em .6em .1em 0 }
figure + div th:first-child { width: 1.6em }
td.at-fault { color: var(--failed); font-weight: bold }
.bar { display: inline-block; height: .7em; margin-right: .4em; background: var(--soft) }
.time { white-space: nowrap }
.plan { max-width: 560px }
.camera { fill: #6e7681 } .camera.at-fault { fill: #d22d28 }
.camera text { fill: #fff; font-size: 12px; text-anchor: middle }
.held-out circle { fill: var(--page); stroke: #6e7681; stroke-width: 2 } .held-out text { fill: var(--text) }
.curve { background: none } .curve rect { fill: var(--panel) }
.curve polyline { fill: none; stroke: var(--text); stroke-width: 1.3 }
.curve text { font-size: 10px; fill: var(--soft) }
</style>
"""
"""All that comes before the title."""
_CURVE_POINTS = 300
"""A loss curve is averaged down to this many points."""
_LOSSES = {
    "l1": "Colour error (L1)",
    "dssim": "Error in structure (1 - SSIM)",
    "scale": "Thickness of the Gaussians",
    "single_view": "Normals against the depth's",
    "normal": "Normals against the prior's",
    "rdc": "Order in depth against the prior's",
    "depth": "Depth against its target",
}
"""What each of the method's losses measures."""
_STAGES = {
    "frames": "picking frames",
    "load": "reading the photos",
    "network": "VGGT, if at hand",
    "cameras": "placing the cameras",
    "priors": "first depth",
    "surfaces": "matching the photos",
    "start": "placing Gaussians",
    "kernels": "loading kernels",
    "train": "training",
    "save": "saving Gaussians",
    "depth": "rendering depth",
    "verdict": "judging the result",
    "mesh": "meshing",
    "save mesh": "saving the mesh",
}
"""What each stage does."""
_METRICS = {
    "views": "photos",
    "prior": "first depth from",
    "gaussians": "Gaussians",
    "steps": "training steps",
    "train_seconds": "seconds of training",
    "cuda_graph": "in a CUDA graph",
    "peak_gpu_mb": "GPU memory used, MB",
    "reserved_gpu_mb": "GPU memory held, MB",
    "train_psnr": "PSNR on the photos, dB",
    "test_psnr": "PSNR held out, dB",
    "train_ssim": "SSIM on the photos",
    "test_ssim": "SSIM held out",
}
"""Plain names for the keys of metrics.json that need one."""
_GIVEN_CAMERAS = ("given", "refined")
"""With cameras from these sources, the mesh has the input's units."""


def write_report(path: Path, report: Report) -> None:
    parts = [_HEAD, f"<title>{escape(report.title)}</title><h1>{escape(report.title)}</h1>"]
    with ThreadPoolExecutor() as pool:
        views = pool.map(_view_section, range(1, len(report.views) + 1), report.views)
        parts += [_opening(report), section("What not to trust", _doubts(report))]
        parts += [section("Cameras", camera_plan(report)), section("Mesh", _mesh_section(report))]
        parts += [_figures(report), section("Photos", "".join(views))]
    curves = grid(_curve(name, *np.asarray(curve, float)) for name, curve in report.losses.items())
    parts.append(
        section("Training", curves and f"<p><small>Each is an error: lower is better.</small>{curves}")
    )
    if report.settings:
        parts.append(
            section("Settings", f"<details><summary>All</summary>{table(report.settings)}</details>")
        )
    with atomic_path(path) as partial:
        # A file's name need not be valid UTF-8.
        partial.write_text("\n".join(parts), encoding="utf-8", errors="replace")


def _opening(report: Report) -> str:
    verdict = report.verdict or {
        "grade": "",
        "sentence": "this run has no verdict: its photos were not compared",
    }
    sentence = verdict["sentence"][:1].upper() + verdict["sentence"][1:].rstrip(".") + "."
    parts = [f'<p class="verdict {escape(verdict["grade"])}">{escape(sentence)}']
    if report.result:
        pieces = escape(str(report.result)).replace("/", "/<wbr>")
        parts.append(f"<p>The result is <code>{pieces}</code>.")
    if report.folder and report.mesh is not None and verdict["grade"] != "failed":
        command = escape(shlex.join(["vggs", "export", "-m", str(report.folder), "model.glb"]))
        parts.append(f"<p>For the subject alone, with a texture: <code>{command}</code>")
    return "".join(parts)


def _doubts(report: Report) -> str:
    doubts = []
    if report.verdict and report.verdict["at_fault"]:
        doubts.append(f"Whatever comes from these photos: {some_of(report.verdict['at_fault'], 20)}.")
    if report.mesh is not None:
        rest = f": {1 - report.verdict['confirmed']:.0%} of the subject" if report.verdict else ""
        doubts.append(f"Surface that no two photos confirm{rest}. Below, the weakest of it is red.")
        doubts.append("The sides that no photo shows. The mesh is open there.")
    if report.metrics.get("cameras", "given") not in _GIVEN_CAMERAS:
        doubts.append("The size. Photos alone have no scale; vggs export --size sets one.")
    said = report.verdict["sentence"] if report.verdict else None
    doubts += [f"Warning: {warning}" for warning in report.warnings if not (said and said in warning)]
    return "<ul>" + "".join(f"<li>{escape(doubt)}" for doubt in doubts) + "</ul>" if doubts else ""


def _mesh_section(report: Report) -> str:
    if report.mesh is None or not report.views:
        return ""
    panels = mesh_panels(report.mesh, central([view.camera for view in report.views]))
    return grid((picture(*panel) for panel in panels), "mesh")


def _figures(report: Report) -> str:
    longest = max(report.stage_seconds.values(), default=0) or 1
    rows = "".join(
        f'<tr><th>{escape(_STAGES.get(stage, stage))}<td class="time">'
        f'<i class="bar" style="width:{55 * seconds / longest:.0f}%"></i>{seconds:.1f} s'
        for stage, seconds in report.stage_seconds.items()
    )
    total = f'<tr><th><b>total</b><td class="time"><b>{sum(report.stage_seconds.values()):.1f} s</b>'
    metrics = {_METRICS.get(key, key): each for key, each in report.metrics.items() if each is not None}
    times = section("Time", rows and f"<table>{total}{rows}</table>")
    return grid([times, section("Figures", table(metrics))], "halves")


def _view_section(number: int, view: ViewReport) -> str:
    facts = ", ".join(f"{value(name)}&nbsp;{value(each)}" for name, each in view.facts.items())
    pictures = grid((picture(*panel) for panel in view_panels(view)), "photo")
    return f"<h3>{number}. <span>{escape(view.name)}</span> <small>{facts}</small></h3>{pictures}"


def _curve(name: str, steps: np.ndarray, values: np.ndarray) -> str:
    """A line chart of the finite values, averaged over runs of steps."""
    finite = np.isfinite(values)
    if not finite.any():
        return ""
    run = np.arange(finite.sum()) // -(-finite.sum() // _CURVE_POINTS)
    x, y = (np.bincount(run, series[finite]) / np.bincount(run) for series in (steps, values))
    across = 52 + 240 * (x - steps.min()) / (np.ptp(steps) or 1)
    down = 126 - 120 * (y - y.min()) / (np.ptp(y) or 1)
    points = " ".join(f"{a:.1f},{b:.1f}" for a, b in zip(across, down, strict=True))
    labels = [
        (48, 12, "end", f"{y.max():.3g}"),
        (48, 128, "end", f"{y.min():.3g}"),
        (52, 142, "start", f"step {steps.min():.0f}"),
        (292, 142, "end", f"{steps.max():.0f}"),
    ]
    texts = "".join(
        f'<text x="{a}" y="{b}" text-anchor="{side}">{text}</text>' for a, b, side, text in labels
    )
    chart = f'<rect x="52" y="2" width="240" height="128"/><polyline points="{points}"/>{texts}'
    caption = f"{_LOSSES.get(name, name)}: ends at {y[-1]:.4g}"
    return figure(caption, f'<svg class="curve" viewBox="0 0 300 146">{chart}</svg>')
