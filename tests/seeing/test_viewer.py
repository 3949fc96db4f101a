import urllib.request

import numpy as np
import pytest
import torch

from tests.meshing.scenes import ball_maps, fused
from vggs.cli import main
from vggs.scene.camera import Frame
from vggs.scene.gaussians import Gaussians

viewer = pytest.importorskip("vggs.viewer")
NAMES = ["<img src=x onerror=alert(1)>", "left/a", "caf\udce9"]


@pytest.fixture
def serve():
    """Serves the balls, a thousand times as large and far from the origin."""
    servers, frame, maps = [], Frame((1e7, 0.0, 0.0), 1e-3), ball_maps()

    def start(with_mesh):
        mesh = fused(maps, voxel_size=0.05)
        mesh.vertices[:] = frame.to_user(mesh.vertices)
        means = torch.tensor(mesh.vertices)
        ones = torch.ones(len(means), 4, dtype=torch.float64)
        gaussians = Gaussians.from_colors(means, 0.3 * ones[:, :3], ones, 0.9, ones[:, :3], 0)
        cameras = {name: frame.camera_to_user(view.camera) for name, view in zip(NAMES, maps, strict=True)}
        servers.append(viewer.serve(mesh if with_mesh else None, gaussians, cameras, 28080))
        return servers[-1]

    yield start
    for server in servers:
        server.stop()


def test_it_serves_on_loopback_with_the_mesh_and_named_cameras(serve):
    server = serve(with_mesh=True)
    assert server.get_host() == "127.0.0.1"
    direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with direct.open(f"http://127.0.0.1:{server.get_port()}/") as response:
        assert b"<html" in response.read()
    node = server.scene.get_handle_by_name
    assert node("/layer").glb_data.startswith(b"glTF")
    assert [node(f"/cameras/{index}/name").text for index in range(3)] == [*NAMES[:2], "caf?"]
    assert np.linalg.norm(node("/cameras/1").position) == pytest.approx(1, abs=0.05)


def test_without_a_mesh_it_shows_the_gaussians_at_unit_scale(serve):
    splats = serve(with_mesh=False).scene.get_handle_by_name("/layer")
    assert splats.scale * np.abs(splats.centers).max() < 1
    assert splats.scale * np.sqrt(splats.covariances[:, 0, 0]) == pytest.approx(0.0003 / 2.7, rel=0.2)


@pytest.mark.parametrize(("flags", "message"), [([], "config.yaml"), (["--port", "70000"], "--port must be")])
def test_bad_input_is_one_line(tmp_path, capsys, flags, message):
    assert main(["view", "-m", str(tmp_path), *flags]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line


def test_only_its_own_page_may_connect(serve):
    from websockets.exceptions import InvalidStatus
    from websockets.sync.client import connect

    address = f"127.0.0.1:{serve(with_mesh=False).get_port()}"
    with connect(f"ws://{address}", origin=f"http://{address}", proxy=None):
        pass
    with pytest.raises(InvalidStatus, match="403"):
        connect(f"ws://{address}", origin="http://localhost.example", proxy=None)
