import numpy as np
import pytest
import trimesh

from vggs.meshing.formats import load_mesh, save_mesh
from vggs.meshing.mesh import Mesh
from vggs.utils.errors import VggsError

PLAIN_PLY = """ply
format ascii 1.0
element vertex 4
property float x
property float y
property float z
element face {}
property list uchar int vertex_indices
end_header
0 0 0
1 0 0
0 1 0
1 1 0
"""


def ball(offset=0.0):
    shape, rng = trimesh.creation.icosphere(2), np.random.default_rng(0)
    colors = rng.integers(0, 256, shape.vertices.shape, np.uint8)
    return Mesh(shape.vertices + offset, shape.faces.astype(np.int32), colors, rng.random(len(colors), "f"))


@pytest.mark.parametrize(("offset", "kind"), [(0, b"float x"), (1e6, b"double x")])
def test_a_ply_keeps_everything(tmp_path, offset, kind):
    mesh = ball(offset)
    save_mesh(mesh, tmp_path / "a.ply")
    assert kind in (tmp_path / "a.ply").read_bytes()
    for name, values in vars(load_mesh(tmp_path / "a.ply")).items():
        assert values.dtype == vars(mesh)[name].dtype
        np.testing.assert_allclose(values, vars(mesh)[name], rtol=0, atol=1e-7)


@pytest.mark.parametrize("offset", [0, 1e6])
@pytest.mark.parametrize("suffix", ["ply", "obj", "glb"])
def test_another_library_reads_each_format(tmp_path, suffix, offset):
    mesh, path = ball(offset), tmp_path / f"a.{suffix}"
    save_mesh(mesh, path)
    read = trimesh.load_mesh(path, process=False, skip_materials=True)
    np.testing.assert_allclose(read.vertices, mesh.vertices, rtol=0, atol=1e-6)
    assert (read.faces == mesh.faces).all()
    # glTF's colours are linear.
    expected = 255 * (mesh.colors / 255) ** (2.2 if suffix == "glb" else 1)
    np.testing.assert_allclose(read.visual.vertex_colors[:, :3], expected, atol=3 if suffix == "glb" else 0.1)


@pytest.mark.parametrize("up", [(0, -1, 0), (0, 1, 0), (0.6, 0, -0.8)])
@pytest.mark.parametrize("offset", [0, 1e6])
def test_a_glb_is_turned_upright_by_its_node(tmp_path, up, offset):
    mesh = ball(offset)
    save_mesh(mesh, tmp_path / "a.glb", np.array(up))
    scene = trimesh.load(tmp_path / "a.glb", process=False)
    np.testing.assert_allclose(scene.to_geometry().vertices[:, 1], mesh.vertices @ up, rtol=0, atol=1e-6)
    (stored,) = scene.geometry.values()
    np.testing.assert_allclose(stored.vertices, mesh.vertices - offset, atol=1e-6)


def test_an_obj_keeps_the_detail_of_a_tiny_mesh(tmp_path):
    mesh = ball()
    mesh.vertices[:] *= 1e-6
    save_mesh(mesh, tmp_path / "a.obj")
    np.testing.assert_allclose(
        trimesh.load_mesh(tmp_path / "a.obj", process=False).vertices, mesh.vertices, atol=1e-12
    )
    assert len(list(tmp_path.iterdir())) == 1


def test_a_bare_text_ply_loads(tmp_path):
    (tmp_path / "a.ply").write_text(PLAIN_PLY.format(1) + "3 0 1 2\n")
    mesh = load_mesh(tmp_path / "a.ply")
    assert mesh.faces.tolist() == [[0, 1, 2]]
    assert mesh.colors.shape == (4, 3)


@pytest.mark.parametrize(
    "text",
    [None, "", "solid", PLAIN_PLY.format(0), PLAIN_PLY.format(1)]
    + [PLAIN_PLY.format(1) + face for face in ("3 0 1 7\n", "4 0 1 3 2\n")],
)
def test_a_bad_file_is_named(tmp_path, text):
    if text is not None:
        (tmp_path / "a.ply").write_text(text)
    with pytest.raises(VggsError, match=r"^cannot read .*a\.ply: .+$"):
        load_mesh(tmp_path / "a.ply")


def test_an_unknown_suffix_is_refused(tmp_path):
    with pytest.raises(VggsError, match=r"a\.stl: .*\.ply, \.obj, \.glb"):
        save_mesh(ball(), tmp_path / "a.stl")
    assert not list(tmp_path.iterdir())
