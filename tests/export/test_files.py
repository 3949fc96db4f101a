import io
import json
import struct

import av
import manifold3d
import numpy as np
import pytest
import torch
import trimesh
from PIL import Image
from plyfile import PlyData

from tests.export.scenes import SCALE, around, ball, capture, from_input, paint, sheet, table_top, to_input
from tests.export.test_subject import facade, room
from vggs.arguments.export import ExportParams
from vggs.export import turntable
from vggs.export.choosing import choose
from vggs.meshing.formats import load_mesh
from vggs.scene.gaussians import Gaussians


def back_to_scene(points, done):
    return from_input(trimesh.transform_points(points, np.linalg.inv(done.from_input)))


@pytest.mark.parametrize("name", ["toys.glb", "my töys.OBJ"])
def test_a_model_stands_on_the_origin_at_its_size_with_its_texture(tmp_path, name):
    done = table_top().export(tmp_path / name, size=112, triangles=2000)
    assert sorted(tmp_path.iterdir()) == sorted(done.files)
    model = trimesh.load_mesh(tmp_path / name, process=False)
    assert len(model.faces) == done.triangles <= 2000
    low, high = model.bounds * 1000
    assert (high - low).max() == pytest.approx(112) == max(done.size)
    assert [low[0] + high[0], low[1], low[2] + high[2]] == pytest.approx([0, 0, 0], abs=1e-3)
    assert high[1] == pytest.approx(60, abs=2)
    # The photos were taken from the front, which is +z.
    assert (model.face_normals * model.area_faces[:, None]).sum(0)[2] > 0.2 * model.area

    material = model.visual.material
    image = getattr(material, "baseColorTexture", None) or material.image
    data = done.files[-1].read_bytes()
    jpeg = Image.open(io.BytesIO(data[data.index(b"\xff\xd8\xff\xe0") :]))
    assert max(jpeg.quantization[0]) < 35, "a texture must keep its JPEG quality"
    colors = trimesh.visual.uv_to_color(model.visual.uv[model.faces].mean(1), image)[:, :3]
    assert np.median(np.abs(colors - paint(back_to_scene(model.triangles_center, done)))) < 5


def test_a_glb_asks_for_no_light_and_darkens_nothing(tmp_path):
    table_top().export(tmp_path / "a.glb", texture_size=256)
    data = (tmp_path / "a.glb").read_bytes()
    (material,) = json.loads(data[20 : 20 + struct.unpack_from("<I", data, 12)[0]])["materials"]
    assert "KHR_materials_unlit" in material["extensions"]
    assert material["pbrMetallicRoughness"].get("baseColorFactor", [1] * 4) == [1] * 4
    model = trimesh.load_mesh(tmp_path / "a.glb")
    assert max(model.visual.material.baseColorTexture.size) <= 256
    assert model.extents.max() == pytest.approx(1.12 * SCALE, rel=0.03)


def printed(scene, path, **options):
    done = scene.export(path, **options)
    solid = trimesh.load_mesh(path)
    assert solid.is_volume
    body = manifold3d.Manifold(manifold3d.Mesh(solid.vertices.astype("f4"), solid.faces.astype("u4")))
    assert body.status() == manifold3d.Error.NoError
    assert len(solid.faces) <= options["triangles"]
    assert solid.bounds[0, 2] == 0
    return done, solid, solid.area_faces[solid.triangles[..., 2].max(1) < 1e-4].sum()


def test_a_print_is_watertight_true_to_the_mesh_and_scaled_by_two_points(tmp_path):
    scale = {"between": to_input([[0, 0, 0], [0, 1, 0]]).ravel(), "distance": 100}
    done, solid, base = printed(table_top(), tmp_path / "a.stl", triangles=8000, **scale)
    assert solid.body_count <= 3
    assert solid.extents[2] == pytest.approx(60, abs=2)
    assert base > 300
    points = back_to_scene(solid.vertices, done) - (0, 0, 0.3)
    on_the_front = (points[:, 0] > 0.1) & (points[:, 2] > 0)
    assert np.linalg.norm(points[on_the_front], axis=1) == pytest.approx(0.3, abs=0.006)
    assert 0.15 < done.guessed_share < 0.6
    assert solid.volume > 0.8 * 4 / 3 * np.pi * 30**3


def test_a_print_seen_from_all_round_is_hardly_a_guess(tmp_path):
    scene = capture([ball((0, 0, 0.3), 0.3)], around([0, 120, 240], 40) + around([60, 180, 300], -30))
    done, solid, base = printed(scene, tmp_path / "a.stl", triangles=3000)
    assert solid.extents.max() == pytest.approx(100)
    assert solid.volume == pytest.approx(4 / 3 * np.pi * 50**3, rel=0.08)
    assert done.guessed_share < 0.02
    assert base > 1000


@pytest.mark.parametrize("make", [facade, room, lambda: capture([sheet()], around([-20, 0, 20], 70))])
def test_a_whole_scene_prints_too(tmp_path, make):
    assert printed(make(), tmp_path / "a.stl", triangles=2000)[2] > 100


def test_a_ply_is_the_subject_in_the_inputs_frame(tmp_path):
    table_top().export(tmp_path / "a.ply")
    part = load_mesh(tmp_path / "a.ply")
    assert set(map(tuple, part.vertices)) < set(map(tuple, table_top().mesh.vertices))
    assert np.abs(from_input(part.vertices)).max() < 0.61


def gaussians_of(mesh):
    means, ones = torch.tensor(mesh.vertices), torch.ones(len(mesh.vertices), 4, dtype=torch.float64)
    return Gaussians.from_colors(means, 0.6 * ones[:, :3], ones, 0.9, torch.tensor(mesh.colors / 255), 0)


def test_splats_are_the_subjects_in_float32_about_a_stated_origin(tmp_path, caplog):
    caplog.set_level("INFO", "vggs")
    done = table_top().export(tmp_path / "a.ply", gaussians_of(table_top().mesh), splats=True)
    table = PlyData.read(tmp_path / "a.ply")["vertex"].data
    assert {table.dtype[name] for name in table.dtype.names} == {np.dtype("<f4")}
    assert str((-done.from_input[:3, 3]).tolist()) in caplog.text
    points = back_to_scene(np.stack([table[axis] for axis in "xyz"], 1), done)
    assert 0 < points[:, 2].min() < 0.05
    assert np.abs(points).max() == pytest.approx(0.6, abs=0.01)


@pytest.mark.parametrize("splats", [False, True])
def test_a_turntable_plays_and_loops(tmp_path, monkeypatch, splats):
    monkeypatch.setattr(turntable, "FRAMES", 8)
    table_top().export(tmp_path / "a.mp4", gaussians_of(table_top().mesh), splats=splats)
    with av.open(tmp_path / "a.mp4") as video:
        assert video.streams.video[0].codec_context.name == "h264"
        frames = np.array([frame.to_ndarray(format="rgb24") for frame in video.decode()], float)
    assert len(frames) == 8
    assert all(0.15 < (frame < 230).mean() < 0.7 for frame in frames)
    assert frames[:, [0, -1]].mean() > 245
    assert np.abs(frames[1] - frames[7]).mean() < 2 < np.abs(frames[0] - frames[4]).mean()


def path_of(scene):
    cameras, order = turntable.camera_path(choose(scene.mesh, scene.cameras, ExportParams()))
    return from_input([cameras[index].center for index in order])


def test_a_turntable_keeps_to_the_directions_that_the_photos_cover():
    x, y, _ = path_of(table_top()).T
    assert np.degrees(np.arctan2(y, x)[[0, len(x) // 2]]) == pytest.approx([-40, 40], abs=4)
    x, y, _ = path_of(capture([ball((0, 0, 0.3), 0.3), sheet()], around(range(0, 360, 60)))).T
    assert np.degrees(np.diff(np.unwrap(np.arctan2(y, x)))) == pytest.approx(2, abs=0.1)
    assert np.abs(path_of(room())[:, :2]).max() < 0.4
