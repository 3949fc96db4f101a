"""A run's mesh, Gaussians and cameras in the browser. Needs the `view` extra."""

import re
from collections.abc import Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import torch
import viser
from viser.transforms import SO3
from websockets.asyncio.server import serve as serve_sockets

from vggs.meshing.drawing import central
from vggs.meshing.formats import encode_glb, load_mesh
from vggs.meshing.mesh import Mesh
from vggs.report.panels import color_confidence
from vggs.runs.folder import RunFolder
from vggs.scene.camera import Camera, Frame
from vggs.scene.gaussians import Gaussians
from vggs.scene.gaussians_ply import load_gaussians

_HOST = "127.0.0.1"
_SPLAT_ZOOM = 128
"""viser sends covariances in half precision, where a pixel-sized one would round to 0."""
_FRUSTUM_SIZE = 0.025
_FRUSTUM_COLOR = (230, 110, 20)


class _LocalServer(viser.ViserServer):
    def __init__(self, port: int) -> None:
        # viser accepts sockets from any page, so any site open in the browser could read the scene.
        own_pages = [None, re.compile(r"http://(127\.0\.0\.1|localhost)(:\d+)?")]
        with patch("websockets.asyncio.server.serve", partial(serve_sockets, origins=own_pages)):
            super().__init__(_HOST, port, label="VGGS", verbose=False)

    def request_share_url(self, verbose: bool = True) -> None:
        """viser's tunnel would publish the user's scene through a third party."""


def serve_run(path: Path | str, iteration: int, port: int) -> viser.ViserServer:
    """Show a run folder, with its mesh if it has one yet."""
    folder = RunFolder(path)
    folder.read_config()
    gaussians = load_gaussians(folder.point_cloud(folder.find_iteration(iteration)))
    cameras = {each.name: each.camera for each in folder.read_cameras().cameras}
    return serve(load_mesh(folder.mesh) if folder.mesh.exists() else None, gaussians, cameras, port)


def serve(
    mesh: Mesh | None, gaussians: Gaussians, cameras: Mapping[str, Camera], port: int
) -> viser.ViserServer:
    """Start a server on this machine only, at the first free port from `port`. All is in one frame."""
    frame = _display_frame(gaussians.means.numpy() if mesh is None else mesh.vertices, cameras)
    shown = {name: frame.camera_from_user(camera) for name, camera in cameras.items()}
    server = _LocalServer(port)
    server.gui.configure_theme(show_share_button=False, show_logo=False)
    middle = central(list(shown.values()))
    up = -sum((camera.rotation[1] for camera in shown.values()), 1e-3 * middle.rotation[1])
    server.scene.set_up_direction(up)
    server.initial_camera.position = 1.6 * middle.center + 0.3 * up / np.linalg.norm(up)
    server.initial_camera.look_at = 0.3 * middle.center
    server.initial_camera.fov = max(_vertical_fov(middle), 0.7)
    _add_layers(server, mesh and replace(mesh, vertices=frame.from_user(mesh.vertices)), gaussians, frame)
    _add_cameras(server, shown)
    return server


def _display_frame(points: np.ndarray, cameras: Mapping[str, Camera]) -> Frame:
    """The subject at the origin and one unit from the cameras: browsers draw in single precision."""
    origin = np.median(points[:: len(points) // 10_000 + 1], axis=0)
    distance = np.median([np.linalg.norm(camera.center - origin) for camera in cameras.values()])
    return Frame(tuple(origin.tolist()), float(1 / distance))


def _vertical_fov(camera: Camera) -> float:
    return float(2 * np.arctan(camera.height / (2 * camera.fy)))


def _add_layers(server: viser.ViserServer, mesh: Mesh | None, gaussians: Gaussians, frame: Frame) -> None:
    """One layer at a time is in the scene, since each is tens of megabytes."""

    def add_mesh(mesh: Mesh, colors: np.ndarray, lit: bool = False) -> Any:
        glb = encode_glb(replace(mesh, colors=colors), lit)
        return server.scene.add_glb("/layer", glb, cast_shadow=False, receive_shadow=False)

    def add_gaussians() -> Any:
        scales = gaussians.scales.clamp(max=1 / frame.scale)
        axes = torch.stack([gaussians.rotate(scales * axis) for axis in torch.eye(3)], 2).numpy()
        covariances = axes @ axes.transpose(0, 2, 1) * (_SPLAT_ZOOM * frame.scale) ** 2
        means = _SPLAT_ZOOM * frame.from_user(gaussians.means.numpy())
        colors, opacities = gaussians.base_colors.numpy(), gaussians.opacities.numpy()[:, None]
        return server.scene.add_gaussian_splats(
            "/layer", means, covariances, colors, opacities, scale=1 / _SPLAT_ZOOM
        )

    layers = {"Gaussians": add_gaussians}
    if mesh is not None:
        layers = {
            "mesh: colour": lambda: add_mesh(mesh, mesh.colors),
            "mesh: shape": lambda: add_mesh(mesh, np.full_like(mesh.colors, 140), lit=True),
            "mesh: confidence": lambda: add_mesh(mesh, color_confidence(mesh.confidence)),
            **layers,
        }
    choice = server.gui.add_dropdown("Show", tuple(layers))
    choice.on_update(lambda _: layers[choice.value]())
    layers[choice.value]()


def _add_cameras(server: viser.ViserServer, cameras: Mapping[str, Camera]) -> None:
    group = server.scene.add_frame("/cameras", show_axes=False)
    switch = server.gui.add_checkbox("Cameras", True)
    switch.on_update(lambda _: setattr(group, "visible", switch.value))
    for index, (name, camera) in enumerate(cameras.items()):
        # Nodes are numbered because a slash in a photo's name would nest them.
        frustum = server.scene.add_camera_frustum(
            f"/cameras/{index}",
            _vertical_fov(camera),
            camera.width * camera.fy / (camera.height * camera.fx),
            scale=_FRUSTUM_SIZE,
            thickness=2,
            thickness_units="screen",
            color=_FRUSTUM_COLOR,
            variant="filled",
            wxyz=SO3.from_matrix(camera.rotation.T).wxyz,
            position=camera.center,
        )
        frustum.on_click(partial(_look_through, camera))
        frustum.on_click(lambda _: setattr(switch, "value", False))
        server.scene.add_label(f"/cameras/{index}/name", name.encode(errors="replace").decode())


def _look_through(camera: Camera, event: viser.SceneNodePointerEvent) -> None:
    client = event.client
    with client.atomic():
        client.camera.position = camera.center
        client.camera.look_at = camera.center + camera.rotation[2] * np.linalg.norm(camera.center)
        client.camera.up_direction = -camera.rotation[1]
        client.camera.fov = _vertical_fov(camera)
