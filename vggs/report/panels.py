"""The report's pictures, small enough to embed."""

import numpy as np
from PIL import Image, ImageDraw

from vggs.meshing.drawing import draw_mesh, side_view
from vggs.meshing.mesh import Mesh
from vggs.report.content import ViewReport
from vggs.scene.camera import Camera
from vggs.utils.pictures import color_depth, color_normals, color_values, to_uint8

_PANEL_SIDE = 400
_MESH_SIDE = 640
_ANCHOR = (255, 230, 0)
_UNRELIABLE = (255, 40, 90)
MOST_VIEWS_SHOWN = 3.0
"""The confidence that is drawn in full red."""


def color_confidence(confidence: np.ndarray) -> np.ndarray:
    return color_values(confidence, 0, MOST_VIEWS_SHOWN)


def _fitted(camera: Camera, side: int) -> Camera:
    return camera.reduced(max(camera.width, camera.height) / side)


def view_panels(view: ViewReport) -> dict[str, Image.Image]:
    """Pictures of one size, by caption."""
    camera = _fitted(view.camera, _PANEL_SIDE)
    size = camera.width, camera.height

    def sampled(values: np.ndarray) -> np.ndarray:
        rows = (np.arange(camera.height) + 0.5) * (values.shape[0] / camera.height)
        columns = (np.arange(camera.width) + 0.5) * (values.shape[1] / camera.width)
        return values.take(rows.astype(int), 0).take(columns.astype(int), 1)

    def averaged(image: np.ndarray) -> Image.Image:
        stride = max(1, image.shape[1] // (2 * camera.width))
        return Image.fromarray(to_uint8(image[::stride, ::stride])).resize(size, Image.Resampling.BOX)

    panels = {"photo": averaged(view.photo)}
    if view.render is not None:
        panels["render"] = averaged(view.render)
    for caption, values in {"depth": view.depth, "normals": view.normals, "prior": view.prior}.items():
        if values is not None:
            small = sampled(values)
            panels[caption] = Image.fromarray(color_normals(small) if small.ndim == 3 else color_depth(small))
    grey = panels["photo"].convert("L").convert("RGB")
    if view.anchors is not None:
        panels[f"anchors: {len(view.anchors)}"] = _with_anchors(grey, view.anchors * size)
    if view.unreliable is not None:
        cover = Image.fromarray(sampled(view.unreliable).astype(np.uint8) * 140)
        tinted = Image.composite(Image.new("RGB", size, _UNRELIABLE), grey, cover)
        panels[f"unreliable region: {view.unreliable.mean():.0%}"] = tinted
    return panels


def _with_anchors(background: Image.Image, anchors: np.ndarray) -> Image.Image:
    picture = background.copy()
    pen, radius = ImageDraw.Draw(picture), 4 if len(anchors) <= 100 else 2
    for x, y in anchors[:: len(anchors) // 2000 + 1].tolist():
        pen.circle((x, y), radius, _ANCHOR, "black")
    return picture


def mesh_panels(mesh: Mesh, camera: Camera, device: str) -> dict[str, Image.Image]:
    """The mesh as `camera` sees it and from the side, by caption."""
    camera = _fitted(camera, _MESH_SIDE)
    panels = {}
    for place, viewpoint in (("from a photo's camera", camera), ("from the side", side_view(mesh, camera))):
        drawing = draw_mesh(mesh, viewpoint, device)
        confidence = color_confidence(drawing.confidence)
        panels[f"colour, {place}"] = drawing.colored
        panels[f"shape, {place}"] = drawing.shaded
        panels[f"confidence, {place}"] = np.where(drawing.depth[..., None] > 0, confidence, drawing.shaded)
    return {caption: Image.fromarray(picture) for caption, picture in panels.items()}
