"""The report as HTML. It has no script, loads nothing, and escapes all text."""

import base64
import io
from collections.abc import Iterable, Mapping
from concurrent.futures import ThreadPoolExecutor
from html import escape
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from vggs.meshing.drawing import central
from vggs.report.content import Report, ViewReport
from vggs.report.panels import MOST_VIEWS_SHOWN, mesh_panels, view_panels
from vggs.utils.files import atomic_path

_HEAD = """<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<meta http-equiv="Content-Security-Policy"
  content="default-src 'none'; img-src data:; style-src 'unsafe-inline'">
<style>
body { font: 15px/1.4 system-ui, sans-serif; color: #1c2128; max-width: 1500px; margin: auto;
  padding: 0 2em 2em; overflow-wrap: anywhere }
h2 { border-bottom: 1px solid #d0d7de; margin-top: 1.4em }
h3 { margin-bottom: .4em }
small, figcaption { color: #57606a; font-size: 13px; font-weight: normal }
figure { margin: 0 }
img, svg { width: 100%; display: block }
.grid { display: grid; gap: 10px; grid-template-columns: repeat(auto-fill, minmax(var(--cell, 280px), 1fr)) }
.mesh { --cell: 30% }
.summary { --cell: 40%; column-gap: 3em }
.warnings { background: #fff4d6; border-left: 4px solid #d4a72c; padding: .6em 2em }
th { text-align: left; font-weight: normal; color: #57606a; padding-right: 1.5em; vertical-align: top }
meter { width: 14em; margin-right: .6em }
polyline { fill: none; stroke: #0969da; stroke-width: 1.3 }
rect { fill: #f6f8fa }
text { font-size: 10px; fill: #57606a }
</style>
"""
_CURVE_POINTS = 300


def write_report(path: Path, report: Report, device: str = "cpu") -> None:
    """Write the page; the mesh is drawn on `device`."""
    parts = [_HEAD, f"<title>{escape(report.title)}</title><h1>{escape(report.title)}</h1>"]
    if report.warnings:
        items = "".join(f"<li>{escape(warning)}</li>" for warning in report.warnings)
        parts.append(f'<h2>Warnings</h2><ul class="warnings">{items}</ul>')
    with ThreadPoolExecutor() as pool:
        views = pool.map(_view_section, report.views)
        parts += [_mesh_section(report, device), _summary_section(report)]
        parts.append(_section("Views", "".join(views)))
    curves = [_curve(name, *np.asarray(curve, float)) for name, curve in report.losses.items()]
    parts.append(_section("Losses", _grid(curves)))
    if report.settings:
        parts.append(f"<h2>Settings</h2><details><summary>All</summary>{_table(report.settings)}</details>")
    with atomic_path(path) as partial:
        # A file's name need not be valid UTF-8.
        partial.write_text("\n".join(parts), encoding="utf-8", errors="replace")


def _section(title: str, body: str) -> str:
    return f"<section><h2>{title}</h2>{body}</section>" if body else ""


def _grid(cells: Iterable[str], kind: str = "") -> str:
    body = "".join(cells)
    return f'<div class="grid {kind}">{body}</div>' if body else ""


def _figure(caption: str, content: str) -> str:
    return f"<figure>{content}<figcaption>{escape(caption)}</figcaption></figure>"


def _picture(caption: str, image: Image.Image) -> str:
    jpeg = io.BytesIO()
    image.save(jpeg, "JPEG", quality=85)
    source = "data:image/jpeg;base64," + base64.b64encode(jpeg.getvalue()).decode()
    return _figure(caption, f'<img alt="{escape(caption)}" src="{source}">')


def _value(value: Any) -> str:
    if isinstance(value, Mapping):
        return _table(value)
    if isinstance(value, list | tuple):
        return ", ".join(map(_value, value))
    return escape(f"{value:.4g}" if isinstance(value, float | np.floating) else str(value))


def _table(values: Mapping[str, Any]) -> str:
    rows = "".join(f"<tr><th>{_value(name)}<td>{_value(value)}" for name, value in values.items())
    return f"<table>{rows}</table>" if rows else ""


def _mesh_section(report: Report, device: str) -> str:
    if report.mesh is None or not report.views:
        return ""
    panels = mesh_panels(report.mesh, central([view.camera for view in report.views]), device)
    note = (
        f"<p>{len(report.mesh.vertices):,} vertices, {len(report.mesh.faces):,} triangles. "
        "<small>Back faces are brown. Confidence is how many views agree: "
        f"blue is none, and red is {MOST_VIEWS_SHOWN:g} or more.</small>"
    )
    return _section("Mesh", note + _grid((_picture(*panel) for panel in panels.items()), "mesh"))


def _summary_section(report: Report) -> str:
    longest = max(report.stage_seconds.values(), default=0)
    rows = "".join(
        f'<tr><th>{escape(stage)}<td><meter max="{longest:f}" value="{seconds:f}"></meter>{seconds:.2f} s'
        for stage, seconds in report.stage_seconds.items()
    )
    times = _section("Stage times", rows and f"<table>{rows}</table>")
    return _grid([_section("Metrics", _table(report.metrics)), times], "summary")


def _view_section(view: ViewReport) -> str:
    facts = ", ".join(f"{_value(name)} {_value(value)}" for name, value in view.facts.items())
    pictures = (_picture(*panel) for panel in view_panels(view).items())
    return f"<h3>{escape(view.name)} <small>{facts}</small></h3>{_grid(pictures)}"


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
    return _figure(f"{name}: ends at {y[-1]:.4g}", f'<svg viewBox="0 0 300 146">{chart}</svg>')
