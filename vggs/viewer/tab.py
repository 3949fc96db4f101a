"""One browser tab: its own controls, layer, cameras and picked points."""

from functools import partial
from html import escape
from threading import Lock
from typing import Any

import numpy as np
import viser

from vggs.report.keys import swatches
from vggs.scene.camera import Camera
from vggs.utils.errors import VggsError
from vggs.viewer.layers import Layer, Shown, Viewpoint, first_hit

_FRUSTUM_DEPTH = 0.07
"""In the display's frame, where the subject is 1 from the cameras."""
_TRAINED, _HELD_OUT = (70, 78, 90), (160, 90, 220)
"""The colours of cameras. Blue and red are kept for good and bad."""
_PICKED, _PICKED_RADIUS = (255, 0, 200), 0.005
"""How a picked point is drawn."""
_CROP_MARGIN = 0.05
"""A crop box reaches this share of its longest side beyond the picked points."""
_EDGES = np.array([[0, 1], [0, 2], [0, 3], [0, 4], [1, 2], [2, 3], [3, 4], [4, 1]])
"""Of a frustum whose points are the camera's centre and its picture's corners."""
_FACES = np.array([[0, 1, 2], [0, 2, 3], [0, 3, 4], [0, 4, 1]])
"""Its sides, which take a click."""


class Tab:
    def __init__(self, client: viser.ClientHandle, shown: Shown) -> None:
        self.client, self.shown, gui = client, shown, client.gui
        self.layer: Layer | None = None
        self.points: list[np.ndarray] = []
        self._changing = Lock()

        gui.add_html(_box(f"<b>{escape(_printable(shown.name))}</b>"))
        self.choice = gui.add_dropdown("Show", shown.layer_names)
        self.legend = gui.add_html("")
        self.cameras: Any = gui.add_checkbox("Cameras", True, hint="A click on a camera looks through it")
        gui.add_html(
            _box(swatches({"trained on": _TRAINED} | ({"held out": _HELD_OUT} if shown.held_out else {})))
        )
        gui.add_button("Overview", hint="Back to the opening view").on_click(self.show_overview)
        self.picking = gui.add_checkbox(
            "Pick points", False, disabled=shown.mesh is None, hint="For a scale or a box"
        )
        self.flags = gui.add_html("")

        self.choice.on_update(self.show_layer)
        self.picking.on_update(self._switch_picking)
        self._add_cameras()
        self.show_layer()

    def show_layer(self, _: Any = None) -> None:
        """One layer at a time is in the scene, since each is tens of megabytes."""
        self.legend.content = _box("Working&hellip;")
        with self._changing:
            try:
                self.layer = self.shown.layer(self.choice.value)
            except VggsError as error:
                self.legend.content = _box(escape(_printable(f"Cannot show it: {error}")))
                return
            self.layer.add(self.client.scene, "/layer")
            self.legend.content = _box(self.layer.legend)

    def show_overview(self, _: Any = None) -> None:
        self.cameras.value = True
        self._go_to(self.shown.overview)

    def _add_cameras(self) -> None:
        scene = self.client.scene
        group = scene.add_frame("/cameras", show_axes=False)
        self.cameras.on_update(lambda _: setattr(group, "visible", self.cameras.value))
        for index, (name, camera) in enumerate(self.shown.cameras.items()):
            camera, is_held_out = self.shown.frame.camera_from_user(camera), name in self.shown.held_out
            points = camera.center + np.vstack([np.zeros(3), _FRUSTUM_DEPTH * _corner_rays(camera)])
            # Nodes are numbered because a slash in a photo's name would nest them.
            node, color = f"/cameras/{index}", _HELD_OUT if is_held_out else _TRAINED
            sides = scene.add_mesh_simple(
                node, points, _FACES, color=color, opacity=0.3, side="double", cast_shadow=False
            )
            sides.on_click(partial(self._look_through, camera))
            scene.add_line_segments(
                f"{node}/edges", points[_EDGES], color, thickness=2, thickness_units="screen"
            )
            label = _printable(name) + " (held out)" * is_held_out
            scene.add_label(f"{node}/name", label, position=camera.center)

    def _look_through(self, camera: Camera, _: Any) -> None:
        self.cameras.value = False
        self._go_to(through(camera, self.client.camera.aspect))

    def _go_to(self, viewpoint: Viewpoint) -> None:
        with self.client.atomic():
            camera = self.client.camera
            camera.position, camera.look_at, camera.up_direction, camera.fov = viewpoint

    def _switch_picking(self, _: Any) -> None:
        self.points = []
        self.client.scene.remove_by_name("/picked")
        if self.picking.value:
            self.client.scene.add_frame("/picked", show_axes=False)
            self.client.scene.on_click()(self._pick)
        else:
            self.client.scene.remove_click_callback()
        self.flags.content = _box("Click two points on the surface.") if self.picking.value else ""

    def _pick(self, click: viser.SceneClickEvent) -> None:
        frame, mesh = self.shown.frame, self.layer and self.layer.mesh
        hit = (
            first_hit(mesh, frame.to_user(np.array(click.ray_origin)), np.array(click.ray_direction))
            if mesh
            else None
        )
        if hit is None:
            return
        self.points.append(hit)
        name, position = f"/picked/{len(self.points)}", frame.from_user(hit)
        self.client.scene.add_icosphere(name, _PICKED_RADIUS, _PICKED, position=position)
        if len(self.points) > 1:
            self._show_flags()

    def _show_flags(self) -> None:
        points, frame = np.array(self.points), self.shown.frame
        margin = _CROP_MARGIN * np.ptp(points, axis=0).max()
        box = np.array([points.min(0) - margin, points.max(0) + margin])
        low, high = frame.from_user(box)
        self.client.scene.add_box(
            "/picked/box",
            _PICKED,
            high - low,
            wireframe=True,
            position=(low + high) / 2,
            visible=len(points) > 2,
        )

        def flag(name: str, values: np.ndarray, rest: str = "") -> str:
            numbers = " ".join(
                f"{each:.{max(0, 5 + int(np.log10(frame.scale)))}f}" for each in values.ravel()
            )
            return f'<p><code style="user-select:all">--{name} {numbers}{rest}</code></p>'

        self.flags.content = _box(
            f"The last two are {np.linalg.norm(points[-1] - points[-2]):.4g} apart in the input's units. "
            "Measure the real thing, and give <code>vggs export</code> its millimetres after:"
            + flag("between", points[-2:], " --distance")
            + "The box around all of them is:"
            + flag("crop", box)
        )


def through(camera: Camera, aspect: float) -> Viewpoint:
    """The view that shows what the photo does, in a window `aspect` times as wide as it is high.

    A browser's camera has its principal point in the middle, so it is turned to the middle of the photo.
    """
    corners = _corner_rays(camera)
    forward = corners.mean(0) / np.linalg.norm(corners.mean(0))
    down = camera.rotation[1] - forward * (camera.rotation[1] @ forward)
    down /= np.linalg.norm(down)
    x, y, z = np.array([np.cross(down, forward), down, forward]) @ corners.T
    half = max(np.abs(y / z).max(), np.abs(x / z).max() / aspect)
    look_at = camera.center + forward * np.linalg.norm(camera.center)
    return Viewpoint(camera.center, look_at, -down, float(2 * np.arctan(half)))


def _corner_rays(camera: Camera) -> np.ndarray:
    """(4, 3) through the photo's corners, in the world's axes, to a depth of 1."""
    corners = np.array(
        [[0, 0, 1], [camera.width, 0, 1], [camera.width, camera.height, 1], [0, camera.height, 1]]
    )
    return corners @ np.linalg.inv(camera.intrinsics).T @ camera.rotation


def _printable(text: str) -> str:
    """A file's name need not be valid UTF-8."""
    return text.encode(errors="replace").decode()


def _box(html: str) -> str:
    return f'<div style="padding:.2em .8em .5em;font-size:.8em;overflow-wrap:break-word">{html}</div>'
