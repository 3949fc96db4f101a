"""The report's pictures, small enough to embed."""

from typing import NamedTuple

import numpy as np
from PIL import Image, ImageDraw

from vggs.meshing.drawing import brightness, draw_mesh, side_view
from vggs.meshing.mesh import Mesh
from vggs.report.content import ViewReport
from vggs.report.keys import BAD, CONFIDENCE_KEY, DEPTH_KEY, GOOD, SHAPE_KEY, color_confidence, swatches
from vggs.scene.camera import Camera
from vggs.utils.pictures import color_depth, to_uint8

_PANEL_SIDE, _MESH_SIDE = 400, 640
"""The longer side of a photo's pictures, and of the mesh's."""
_TINT = 0.5
"""How strongly an overlay colours the photo under it."""
_MOST_ANCHORS_DRAWN = 2000
"""Of more, an even sample is drawn."""


class Panel(NamedTuple):
    caption: str
    image: Image.Image
    key: str = ""
    """HTML that says what the colours mean."""


def _fitted(camera: Camera, side: int) -> Camera:
    return camera.reduced(max(camera.width, camera.height) / side)


def cut_out(picture: np.ndarray, depth: np.ndarray) -> Image.Image:
    """Clear where there is nothing, so that it suits a light page and a dark one."""
    return Image.fromarray(np.dstack([picture, (depth > 0) * np.uint8(255)]))


def view_panels(view: ViewReport) -> list[Panel]:
    """Pictures of one size."""
    camera = _fitted(view.camera, _PANEL_SIDE)
    size = camera.width, camera.height

    def sampled(values: np.ndarray) -> np.ndarray:
        rows = (np.arange(camera.height) + 0.5) * (values.shape[0] / camera.height)
        columns = (np.arange(camera.width) + 0.5) * (values.shape[1] / camera.width)
        return values.take(rows.astype(int), 0).take(columns.astype(int), 1)

    def averaged(image: np.ndarray) -> Image.Image:
        stride = max(1, image.shape[1] // (2 * camera.width))
        return Image.fromarray(to_uint8(image[::stride, ::stride])).resize(size, Image.Resampling.BOX)

    panels = [Panel("photo", averaged(view.photo))]
    grey = panels[0].image.convert("L").convert("RGB")
    if view.render is not None:
        panels.append(Panel("render of the Gaussians", averaged(view.render)))
    if view.unreliable is not None:
        tint = Image.fromarray(np.array([GOOD, BAD], np.uint8)[sampled(view.unreliable).astype(int)])
        share = view.unreliable.mean()
        key = swatches({f"confirmed: {1 - share:.0%}": GOOD, f"unreliable: {share:.0%}": BAD})
        panels.append(Panel("what other photos confirm", Image.blend(grey, tint, _TINT), key))
    if view.normals is not None:
        normals = sampled(view.normals)
        lit = to_uint8(brightness(normals) * normals.any(2))
        panels.append(Panel("normals, lit from the upper left", Image.fromarray(lit)))
    for caption, depth in {"depth": view.depth, "prior: the depth before training": view.prior}.items():
        if depth is not None:
            panels.append(Panel(caption, Image.fromarray(color_depth(sampled(depth))), DEPTH_KEY))
    if view.anchors is not None:
        key = swatches({"pixels that tie the prior to the scene": GOOD})
        panels.append(Panel(f"anchors: {len(view.anchors):,}", _with_anchors(grey, view.anchors * size), key))
    return panels


def _with_anchors(background: Image.Image, anchors: np.ndarray) -> Image.Image:
    picture = background.copy()
    pen, radius = ImageDraw.Draw(picture), 4 if len(anchors) <= 100 else 2
    for x, y in anchors[:: len(anchors) // _MOST_ANCHORS_DRAWN + 1].tolist():
        pen.circle((x, y), radius, GOOD, "white")
    return picture


def mesh_panels(mesh: Mesh, camera: Camera) -> list[Panel]:
    """The mesh as `camera` sees it and from the side."""
    camera, panels = _fitted(camera, _MESH_SIDE), []
    for place, viewpoint in (("from a photo's camera", camera), ("from the side", side_view(mesh, camera))):
        drawing = draw_mesh(mesh, viewpoint)
        confidence = color_confidence(drawing.confidence)
        panels += [
            Panel(f"colour, {place}", cut_out(drawing.colored, drawing.depth)),
            Panel(f"shape, {place}", cut_out(drawing.shaded, drawing.depth), SHAPE_KEY),
            Panel(
                f"confidence: photos that agree, {place}", cut_out(confidence, drawing.depth), CONFIDENCE_KEY
            ),
        ]
    return panels
