import urllib.request
from dataclasses import replace
from types import SimpleNamespace

import numpy as np
import pytest
import trimesh

from tests.export.scenes import SCALE, from_input, table_top, to_input
from tests.export.test_files import gaussians_of
from tests.seeing.browser import chromium
from vggs.cli import main
from vggs.scene.camera import Camera
from vggs.scene.capture import rigid_pose
from vggs.utils.errors import VggsError

pytest.importorskip("viser")
from vggs.viewer.layers import Shown, first_hit
from vggs.viewer.server import serve
from vggs.viewer.tab import through

NAMES = ["<img src=x onerror=alert(1)>", "left/a", "caf\udce9", "spare"]


@pytest.fixture
def shown():
    scene = table_top()
    cameras = dict(zip(NAMES, scene.cameras, strict=True))
    return Shown(NAMES[0], scene.mesh, gaussians_of(scene.mesh), cameras, ["spare"], lambda: scene.views[:3])


@pytest.fixture
def server(shown):
    server = serve(shown, 28080)
    yield server
    server.stop()


def added(layer):
    """The arguments with which a layer enters a scene."""
    scene = SimpleNamespace(add_glb=lambda *parts, **named: (parts, named))
    scene.add_gaussian_splats = scene.add_glb
    return layer.add(scene, "/layer")


def test_every_layer_is_made_about_the_origin_at_unit_scale(shown):
    sizes = {}
    for name in shown.layer_names[:-1]:
        glb = added(shown.layer(name))[0][1]
        model = trimesh.load_mesh(trimesh.util.wrap_as_stream(glb), "glb")
        sizes[name] = np.abs(model.vertices).max()
    assert sizes["subject"] == pytest.approx(sizes["textured model"], rel=0.05)
    assert sizes["subject"] < 0.3 < sizes["mesh: colour"] < 2
    assert "a guess" in shown.layer("mesh: confidence").legend


def test_without_a_mesh_it_shows_the_gaussians(shown):
    bare = replace(shown, mesh=None)
    assert bare.layer_names == ["Gaussians"]
    (_, centers, covariances, *_), named = added(bare.layer("Gaussians"))
    assert named["scale"] * np.abs(centers).max() < 2
    assert named["scale"] * np.sqrt(covariances[:, 0, 0]) == pytest.approx(0.6 / SCALE / 2.6, rel=0.2)


@pytest.mark.parametrize("aspect", [0.5, 2])
def test_looking_through_a_camera_frames_its_photo_wherever_the_principal_point_is(shown, aspect):
    camera = shown.frame.camera_from_user(replace(shown.cameras["spare"], cx=30, cy=160))
    position, look_at, up, fov = through(camera, aspect)
    forward, focal = (look_at - position) / np.linalg.norm(look_at - position), 500 / np.tan(fov / 2)
    pose = rigid_pose(np.array([np.cross(forward, up), -up, forward]), position)
    pixels = Camera(1, 1, focal, focal, 0, 0, pose).project(camera.unproject(np.ones((180, 240))))[0]
    shares = pixels / (500 * aspect, 500)
    assert np.abs(shares).max() == pytest.approx(1, abs=0.01)
    assert shares[90, 120] == pytest.approx([0, 0], abs=0.01)


def test_a_ray_finds_the_surface(shown):
    above = to_input([0.1, 0, 2])
    down = to_input([0.1, 0, 0]) - above
    assert from_input(first_hit(shown.mesh, above, down)) == pytest.approx([0.1, 0, 0.583], abs=1e-3)
    assert first_hit(shown.mesh, above, -down) is None


def test_in_a_browser_each_tab_has_its_own_state(shown, server):
    def no_photos():
        raise VggsError("the photos have moved")

    shown.load_views = no_photos
    with chromium() as browser:
        first, second = (browser.new_page(viewport={"width": 800, "height": 500}) for _ in range(2))
        for tab in (first, second):
            tab.goto(f"http://127.0.0.1:{server.get_port()}")
            tab.get_by_text("The whole mesh").wait_for()
        one, other = (client for _, client in sorted(server.get_clients().items()))
        assert second.get_by_text(NAMES[0]).count() and not second.locator("img[src=x]").count()
        labels = [other.scene.get_handle_by_name(f"/cameras/{index}/name").text for index in range(4)]
        assert labels == [*NAMES[:2], "caf?", "spare (held out)"]

        first.locator("input[value='mesh: colour']").first.click()
        first.get_by_role("option", name="textured model").click()
        first.get_by_text("Cannot show it: the photos have moved").wait_for()
        assert second.get_by_text("The whole mesh").count()
        second.close()

        one.camera.position = (3, 3, 3)
        first.get_by_text("Overview").click()
        first.get_by_text("Pick points").click()
        first.get_by_text("Click two points").wait_for()
        first.wait_for_timeout(1000)
        assert one.camera.position == pytest.approx(shown.overview.position, abs=0.01)
        for x in (370, 410):
            first.mouse.click(x, 230)
        numbers = first.get_by_text("--between").inner_text().split()[1:7]
        assert np.abs(from_input(np.array(numbers, float).reshape(2, 3))).max() < 1


@pytest.mark.parametrize(("flags", "message"), [([], "config.yaml"), (["--port", "70000"], "--port must be")])
def test_bad_input_is_one_line(tmp_path, capsys, flags, message):
    assert main(["view", "-m", str(tmp_path), *flags]) == 1
    (line,) = capsys.readouterr().err.splitlines()
    assert message in line


def test_it_serves_on_loopback_and_only_its_own_page_may_connect(server):
    from websockets.exceptions import InvalidStatus
    from websockets.sync.client import connect

    assert server.get_host() == "127.0.0.1"
    address = f"127.0.0.1:{server.get_port()}"
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(f"http://{address}/") as response:
        assert b"<html" in response.read()
    with connect(f"ws://{address}", origin=f"http://{address}", proxy=None):
        pass
    with pytest.raises(InvalidStatus, match="403"):
        connect(f"ws://{address}", origin="http://localhost.example", proxy=None)
