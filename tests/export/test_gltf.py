"""GLB files in other programs. `npm install three gltf-validator`, and set NODE_PATH to its node_modules."""

import base64
import io
import json
import os
import subprocess
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from tests.export.scenes import around, from_input, moved, paint, table_top
from tests.seeing.browser import chromium
from vggs.meshing.formats import save_mesh
from vggs.meshing.zbuffer import rasterize

VALIDATE = """require("gltf-validator")
    .validateBytes(new Uint8Array(require("fs").readFileSync(process.argv[1])))
    .then(report => console.log(JSON.stringify(report.issues)))"""
PAGE = '<script type="importmap">{"imports": {"three": "/build/three.module.js"}}</script>'
DRAW = """async ([width, height, fov, distance, pose]) => {
    const THREE = await import("three"), {GLTFLoader} = await import("/examples/jsm/loaders/GLTFLoader.js");
    const renderer = new THREE.WebGLRenderer({antialias: true, alpha: true});
    const camera = new THREE.PerspectiveCamera(fov, width / height, distance / 10, distance * 100);
    camera.applyMatrix4(new THREE.Matrix4().set(...pose));
    renderer.setSize(width, height);
    renderer.render((await new GLTFLoader().loadAsync("/model.glb")).scene, camera);
    return renderer.domElement.toDataURL();
}"""


def npm_package(name):
    folder = Path(os.environ.get("NODE_PATH", ""), name)
    return folder if folder.is_dir() else pytest.skip(f"needs npm's {name} in NODE_PATH")


def validate(path):
    npm_package("gltf-validator")
    return json.loads(subprocess.check_output(["node", "-e", VALIDATE, path]))


def drawn_by_three(browser, path, camera, from_input):
    """(H, W, 4) as `camera` sees the file, with the principal point in the middle."""
    files, tab = npm_package("three"), browser.new_page()

    def serve(route):
        name = route.request.url.split("/", 3)[3]
        if name:
            route.fulfill(path=path if name == "model.glb" else files / name)
        else:
            route.fulfill(body=PAGE, content_type="text/html")

    tab.route("**/*", serve)
    tab.goto("http://localhost/")
    pose = from_input @ np.linalg.inv(camera.world_to_camera) @ np.diag([1, -1, -1, 1])
    pose[:3, :3] /= np.linalg.norm(pose[:3, 0])
    fov = np.degrees(2 * np.arctan(camera.height / 2 / camera.fy))
    view = [camera.width, camera.height, fov, np.linalg.norm(pose[:3, 3]), pose.ravel().tolist()]
    return np.asarray(Image.open(io.BytesIO(base64.b64decode(tab.evaluate(DRAW, view).partition(",")[2]))))


def test_the_validator_finds_nothing(tmp_path):
    npm_package("gltf-validator")
    table_top().export(tmp_path / "textured.glb")
    save_mesh(table_top().mesh, tmp_path / "plain.glb", np.array([0.6, 0, 0.8]))
    for path in tmp_path.iterdir():
        issues = validate(path)
        assert issues["numErrors"] == issues["numWarnings"] == 0, issues


def test_three_js_shows_the_true_colours(tmp_path):
    npm_package("three")
    done, camera = table_top().export(tmp_path / "a.glb"), moved(around([5], 30)[0])
    with chromium() as browser:
        picture = drawn_by_three(browser, tmp_path / "a.glb", camera, done.from_input)
    mesh, covered = table_top().mesh, picture[..., 3] == 255
    truth = paint(from_input(camera.unproject(rasterize(mesh.vertices, mesh.faces, camera).depth)[covered]))
    assert covered.mean() > 0.2
    assert np.abs(picture[covered, :3] - truth).mean() < 3
