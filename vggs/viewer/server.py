"""The viewer's server, which only this machine and only its own page can reach."""

import re
from functools import partial
from pathlib import Path
from unittest.mock import patch

import viser
from websockets.asyncio.server import serve as serve_sockets

from vggs.runs.folder import RunFolder
from vggs.runs.reconstruction import Reconstruction
from vggs.scene.gaussians_ply import load_gaussians
from vggs.viewer.layers import Shown
from vggs.viewer.tab import Tab

_HOST = "127.0.0.1"
"""Loopback: other machines cannot connect."""


class _LocalServer(viser.ViserServer):
    def __init__(self, port: int) -> None:
        # viser accepts sockets from any page, so any site open in the browser could read the scene.
        own_pages = [None, re.compile(r"http://(127\.0\.0\.1|localhost)(:\d+)?")]
        with patch("websockets.asyncio.server.serve", partial(serve_sockets, origins=own_pages)):
            super().__init__(_HOST, port, label="VGGS", verbose=False)

    def request_share_url(self, verbose: bool = True) -> None:
        """viser's tunnel would publish the user's scene through a third party."""


def serve_run(
    path: Path | str, iteration: int, port: int, source_path: str | None = None
) -> viser.ViserServer:
    """Show a run folder, with its mesh if it has one yet. Photos are read only for the textured model."""
    run, folder = Reconstruction(path, source_path), RunFolder(path)
    gaussians = load_gaussians(folder.point_cloud(folder.find_iteration(iteration)))
    mesh = run.mesh if folder.mesh.exists() else None
    return serve(
        Shown(folder.path.resolve().name, mesh, gaussians, run.cameras, run.held_out, lambda: run.views), port
    )


def serve(shown: Shown, port: int) -> viser.ViserServer:
    """Start a server at the first free port from `port`. Nothing is shared: each tab gets its own scene."""
    server = _LocalServer(port)
    server.gui.configure_theme(show_share_button=False, show_logo=False)
    server.scene.set_up_direction(shown.up)
    first = server.initial_camera
    first.position, first.look_at, first.up, first.fov = shown.overview

    @server.on_client_connect
    def _(client: viser.ClientHandle) -> None:
        Tab(client, shown)

    return server
