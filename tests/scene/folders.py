"""Small scene folders in each format, written without the product's own writers where that matters."""

import json
from dataclasses import replace
from functools import cache

import numpy as np
import pytest
from PIL import Image
from scipy.spatial.transform import Rotation

from vggs.arguments.scene import SceneParams
from vggs.evaluation.synthetic import make_scene
from vggs.scene.loading import load_scene
from vggs.utils.errors import VggsError

WIDTH, HEIGHT = 64, 48


@cache
def small_scene(views=3):
    return make_scene(views, WIDTH, HEIGHT, points=600)


def load(folder, hold_out=False, **settings):
    return load_scene(folder, SceneParams(**settings), hold_out)


def refusal(folder, hold_out=False, **settings):
    with pytest.raises(VggsError) as caught:
        load(folder, hold_out, **settings)
    assert "\n" not in str(caught.value)
    return str(caught.value)


def save_picture(path, pixels, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    (pixels if isinstance(pixels, Image.Image) else Image.fromarray(pixels)).save(path, **options)


def write_photos(folder, scene, names=None):
    names = names or [f"{view.name}.png" for view in scene.views]
    for name, view in zip(names, scene.views, strict=True):
        save_picture(folder / name, view.image)
    return names


def write_text_model(folder, scene=None, names=None, lens=None):
    """Photos, and a COLMAP text model with empty observation lines. `lens` replaces each camera's line."""
    scene = scene or small_scene()
    names = write_photos(folder / "images", scene, names)
    cameras, images = [], []
    for number, (name, view) in enumerate(zip(names, scene.views, strict=True), 1):
        c = view.camera
        cameras.append(f"{number} {lens or f'PINHOLE {c.width} {c.height} {c.fx} {c.fy} {c.cx} {c.cy}'}\n")
        pose = [*Rotation.from_matrix(c.rotation).as_quat(scalar_first=True), *c.translation]
        images.append(f"{number} {' '.join(map(str, pose))} {number} {name}\n\n")
    points = [
        f"{number} {' '.join(map(str, [*xyz, *rgb]))} 0.5\n"
        for number, (xyz, rgb) in enumerate(zip(scene.points, scene.colors, strict=True), 1)
    ]
    (folder / "sparse").mkdir(exist_ok=True)
    for part, lines in (("cameras", cameras), ("images", images), ("points3D", points)):
        (folder / "sparse" / f"{part}.txt").write_text("# A comment\n" + "".join(lines), encoding="utf-8")
    return folder / "sparse"


def opengl_pose(camera):
    return (np.linalg.inv(camera.world_to_camera) @ np.diag([1, -1, -1, 1])).tolist()


def write_transforms(folder, scene=None, **extra):
    scene = scene or small_scene()
    write_photos(folder / "images", scene)
    c = scene.views[0].camera
    frames = [
        {"file_path": f"images/{v.name}.png", "transform_matrix": opengl_pose(v.camera)} for v in scene.views
    ]
    content = {
        "fl_x": c.fx,
        "fl_y": c.fy,
        "cx": c.cx,
        "cy": c.cy,
        "w": c.width,
        "h": c.height,
        "frames": frames,
    }
    (folder / "transforms.json").write_text(json.dumps(content | extra))
    return folder / "transforms.json"


def edit(path, old, new):
    assert old in path.read_text()
    path.write_text(path.read_text().replace(old, new))


def moved(scene, scale=1.0, shift=(0, 0, 0), turn=None):
    """The scene under x -> scale * turn @ x + shift."""
    turn = np.eye(3) if turn is None else turn

    def move(view):
        pose = np.eye(4)
        pose[:3, :3] = view.camera.rotation @ turn.T
        pose[:3, 3] = -pose[:3, :3] @ (scale * turn @ view.camera.center + shift)
        return replace(view, camera=replace(view.camera, world_to_camera=pose))

    return replace(scene, views=[*map(move, scene.views)], points=scale * scene.points @ turn.T + shift)


def with_poses(scene, poses):
    views = [
        replace(view, camera=replace(view.camera, world_to_camera=pose))
        for view, pose in zip(scene.views, poses, strict=True)
    ]
    return replace(scene, views=views)


def with_points(scene, points):
    points = np.array(points, np.float64).reshape(-1, 3)
    return replace(scene, points=points, colors=np.full(points.shape, 128, np.uint8))


def assert_same_cameras(views, expected, tolerance=1e-9):
    for view, other in zip(views, expected, strict=True):
        assert (view.camera.width, view.camera.height) == (other.camera.width, other.camera.height)
        np.testing.assert_allclose(view.camera.intrinsics, other.camera.intrinsics, atol=tolerance)
        np.testing.assert_allclose(view.camera.world_to_camera, other.camera.world_to_camera, atol=tolerance)


def assert_same_views(views, expected):
    assert_same_cameras(views, expected)
    for view, other in zip(views, expected, strict=True):
        np.testing.assert_array_equal(view.image, other.image)
