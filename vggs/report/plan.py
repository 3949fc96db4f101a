"""The cameras from above, with lines between the photos that confirm or contradict each other."""

from html import escape
from itertools import combinations

import numpy as np
from scipy.spatial.transform import Rotation

from vggs.cameras.upright import up_direction
from vggs.meshing.drawing import central, draw_mesh
from vggs.report.content import Report
from vggs.report.keys import BAD, GOOD, css, swatches
from vggs.report.markup import data_url, figure, grid
from vggs.report.panels import cut_out
from vggs.scene.camera import Camera
from vggs.scene.capture import rigid_pose

_SIDE = 400
"""The plan's width and height, in its own pixels."""
_MARGIN = 0.12
"""The share of the plan that is left free on each side."""
_HEIGHT = 100
"""The plan is seen from this many of its own widths away, so that it has no perspective."""
_CONFIRMS, _CONTRADICTS = 0.05, 0.05
"""A pair is drawn if one photo confirms this share of the other's subject, or sees through this share."""
_NEUTRAL = (110, 118, 129)
"""The colour of a camera that nothing is said of."""


def camera_plan(report: Report) -> str:
    if not report.views:
        return ""
    cameras = {view.name: view.camera for view in report.views} | dict(report.held_out)
    verdict, above = report.verdict or {}, _from_above(report)
    places = {name: above.project(camera.center)[0] for name, camera in cameras.items()}
    shapes = []
    if report.mesh is not None:
        drawing = draw_mesh(report.mesh, above)
        source = data_url(cut_out(drawing.colored, drawing.depth))
        shapes.append(f'<image href="{source}" width="{_SIDE}" height="{_SIDE}" opacity=".45"/>')

    confirming: dict[str, dict[str, float]] = {name: {} for name in cameras}
    for (i, one), (j, other) in combinations(enumerate(verdict.get("photos", [])), 2):
        share, conflict = (max(verdict[key][i][j], verdict[key][j][i]) for key in ("pairs", "seen_through"))
        ends = 'x1="{:.1f}" y1="{:.1f}" x2="{:.1f}" y2="{:.1f}"'.format(*places[one], *places[other])
        if conflict > _CONTRADICTS:
            shapes.append(f'<line {ends} stroke="{css(BAD)}" stroke-width="3" stroke-dasharray="7 4"/>')
        elif share >= _CONFIRMS:
            style = f'stroke-width="{8 * share:.1f}" opacity="{min(1, 0.2 + 2 * share):.2f}"'
            shapes.append(f'<line {ends} stroke="{css(GOOD)}" {style}/>')
        confirming[one][other], confirming[other][one] = verdict["pairs"][i][j], verdict["pairs"][j][i]

    numbers, rows = {name: number for number, name in enumerate(cameras, 1)}, []
    for name, camera in cameras.items():
        kind = (
            "held-out"
            if name in report.held_out
            else "at-fault"
            if name in verdict.get("at_fault", [])
            else ""
        )
        right, down = (above.rotation @ camera.rotation[2])[:2]
        reach, turn = 10 + 14 * np.hypot(right, down), np.degrees(np.arctan2(down, right))
        x, y = places[name]
        shapes.append(
            f'<g class="camera {kind}" transform="translate({x:.1f} {y:.1f})">'
            f'<path d="M0 -8 L{reach:.1f} 0 L0 8" transform="rotate({turn:.0f})"/>'
            f'<circle r="10"/><text y="4">{numbers[name]}</text></g>'
        )
        best = sorted(confirming[name].items(), key=lambda pair: -pair[1])[:3]
        others = [f"{numbers[other]}&nbsp;({share:.0%})" for other, share in best if share >= _CONFIRMS]
        said = "held out" if name in report.held_out else ", ".join(others) or ("none" if verdict else "")
        rows.append(f'<tr><th>{numbers[name]}<td class="{kind}">{escape(name)}<td>{said}')

    meanings = {"a photo; a ring is a held-out one" if report.held_out else "a photo": _NEUTRAL}
    if verdict:
        meanings |= {"they confirm each other; thicker is more": GOOD, "at fault, or in conflict": BAD}
    plan = f'<svg class="plan" viewBox="0 0 {_SIDE} {_SIDE}" role="img">{"".join(shapes)}</svg>'
    heading = f"<tr><th><th>photo<th>{'confirmed most by' if verdict else ''}"
    return grid(
        [
            figure("The cameras from above", plan, swatches(meanings)),
            f"<div><table>{heading}{''.join(rows)}</table></div>",
        ],
        "halves",
    )


def _from_above(report: Report) -> Camera:
    """A camera that shows all the others, and what they look at, with the most central one facing up."""
    cameras = [view.camera for view in report.views]
    points = np.zeros((0, 3)) if report.mesh is None else report.mesh.vertices
    points = points[:: len(points) // 5000 + 1]
    up, right = up_direction(cameras, points), central(cameras).rotation[0]
    rotation = Rotation.align_vectors([[0, 0, -1], [1, 0, 0]], [up, right], [np.inf, 1])[0].as_matrix()
    shown = [camera.center for camera in (*cameras, *report.held_out.values())]
    if len(points):
        shown += [*np.quantile(points @ rotation.T, [0.25, 0.75], axis=0) @ rotation]
    low, high = np.quantile(shown @ rotation.T, [0, 1], axis=0)
    width = (np.max((high - low)[:2]) or 1) / (1 - 2 * _MARGIN)
    pose = rigid_pose(rotation, (low + high) / 2 @ rotation + _HEIGHT * width * up)
    return Camera(_SIDE, _SIDE, _HEIGHT * _SIDE, _HEIGHT * _SIDE, _SIDE / 2, _SIDE / 2, pose)
