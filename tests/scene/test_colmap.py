from dataclasses import replace

import numpy as np
import pytest

from tests.scene.folders import assert_same_views, edit, load, refusal, small_scene, write_text_model
from vggs.scene.point_cloud import read_points, write_points
from vggs.utils.colmap import pycolmap


def to_binary(sparse):
    model = pycolmap.Reconstruction(sparse)
    for path in sparse.glob("*.txt"):
        path.unlink()
    model.write_binary(sparse)


@pytest.mark.parametrize("binary", [False, True])
@pytest.mark.parametrize("subfolder", ["", "0", "1"])
def test_models_are_read(tmp_path, binary, subfolder):
    sparse = write_text_model(tmp_path)
    if binary:
        to_binary(sparse)
        assert (sparse / "rigs.bin").exists()
    (sparse / subfolder).mkdir(exist_ok=True)
    for path in sparse.glob("*.*"):
        path.rename(sparse / subfolder / path.name)
    scene = load(tmp_path)
    assert_same_views(scene.views, small_scene().views)
    np.testing.assert_array_equal(np.unique(scene.points, axis=0), np.unique(small_scene().points, axis=0))
    np.testing.assert_array_equal(scene.colors.sum(0), small_scene().colors.sum(0))


@pytest.mark.parametrize("write", ["write_text", "write_binary"])
def test_a_rig_of_several_cameras_matches_pycolmap(tmp_path, write):
    options = pycolmap.SyntheticDatasetOptions(num_rigs=1, num_cameras_per_rig=2, num_frames_per_rig=2)
    model = pycolmap.synthesize_dataset(options)
    images = sorted(model.images.values(), key=lambda image: image.name)
    write_text_model(tmp_path, small_scene(4), [image.name for image in images])
    for path in (tmp_path / "sparse").iterdir():
        path.unlink()
    getattr(model, write)(tmp_path / "sparse")
    scene = load(tmp_path)
    for view, image in zip(scene.views, images, strict=True):
        np.testing.assert_allclose(
            view.camera.world_to_camera[:3], image.cam_from_world().matrix(), atol=1e-12
        )
    np.testing.assert_allclose(scene.points.sum(0), sum(point.xyz for point in model.points3D.values()))


@pytest.mark.parametrize(
    "change",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n"),
        lambda text: text.replace("\n\n", "\n").rstrip(),
        lambda text: text.replace(" ", " \t").replace("\n", " \n\n"),
        lambda text: text.replace(".png\n\n", ".png\n1.5 2.5 -1 3 4 7 5 6 8\n"),
        lambda text: text.replace(" 0.5\n", " 0.5 77 0 78 3\n"),
    ],
    ids=["windows", "no empty lines", "spacing", "observations", "tracks of deleted photos"],
)
def test_hand_edited_text(tmp_path, change):
    for path in write_text_model(tmp_path).iterdir():
        path.write_bytes(change(path.read_text()).encode())
    scene = load(tmp_path)
    assert_same_views(scene.views, small_scene().views)
    np.testing.assert_array_equal(scene.points, small_scene().points)


@pytest.mark.parametrize("content", [None, ""])
def test_no_points(tmp_path, content):
    path = write_text_model(tmp_path) / "points3D.txt"
    path.unlink() if content is None else path.write_text(content)
    scene = load(tmp_path)
    assert scene.points.shape == scene.colors.shape == (0, 3)


@pytest.mark.parametrize(
    ("part", "old", "new", "cause"),
    [
        ("cameras", "115.2", "115,2", "line 2: '115,2' is not a finite number"),
        ("images", "0.", "0,", "line 2"),
        ("points3D", "0.", "0,", "could not convert"),
        ("cameras", "2 PINHOLE 64", "1 PINHOLE 32", "id 1 is used twice"),
        ("cameras", "PINHOLE", "PINHOL", "not a COLMAP camera model"),
        ("cameras", " 24.0\n", "\n", "takes 4 parameters"),
        ("images", " 3 0002.png", " 9 0002.png", "camera 9 is not in cameras.txt"),
        ("images", " 3 0002.png", "", "expected IMAGE_ID"),
    ],
)
def test_bad_text_is_named(tmp_path, part, old, new, cause):
    edit(write_text_model(tmp_path) / f"{part}.txt", old, new)
    message = refusal(tmp_path)
    assert f"{part}.txt" in message
    assert cause in message


@pytest.mark.parametrize("part", ["cameras", "images", "points3D"])
def test_truncated_binary_files_are_named(tmp_path, part):
    to_binary(write_text_model(tmp_path))
    path = tmp_path / "sparse" / f"{part}.bin"
    content = path.read_bytes()
    for length in (0, 5, 8, 75, len(content) // 2, len(content) - 3):
        path.write_bytes(content[:length])
        assert f"{part}.bin is truncated" in refusal(tmp_path)


def test_half_a_model_is_not_taken_for_photos_alone(tmp_path):
    (write_text_model(tmp_path) / "cameras.txt").unlink()
    assert "needs cameras.bin and images.bin, or cameras.txt" in refusal(tmp_path)


def test_panoramas_are_refused(tmp_path):
    write_text_model(tmp_path, lens="EQUIRECTANGULAR 64 48 64 48")
    assert "EQUIRECTANGULAR cameras are not supported" in refusal(tmp_path)


@pytest.mark.parametrize("binary", [False, True])
@pytest.mark.parametrize("largest", ["0", "1", "10"])
def test_the_largest_of_several_models_is_read(tmp_path, binary, largest):
    scene = small_scene(4)
    for name in "0", "1", "10":
        sparse = write_text_model(
            tmp_path, scene if name == largest else replace(scene, views=scene.views[:2])
        )
        if binary:
            to_binary(sparse)
        (sparse / name).mkdir()
        for path in sparse.glob("*.*"):
            path.rename(sparse / name / path.name)
    assert_same_views(load(tmp_path).views, scene.views)


@pytest.mark.parametrize("subfolder", ["", "0"])
def test_vggts_cloud_serves_a_model_without_points(tmp_path, subfolder):
    sparse = write_text_model(tmp_path)
    (sparse / subfolder).mkdir(exist_ok=True)
    for path in sparse.glob("*.txt"):
        path.rename(sparse / subfolder / path.name)
    write_points(sparse / "points.ply", small_scene().points[:7], small_scene().colors[:7])
    assert len(load(tmp_path).points) == len(small_scene().points)
    (sparse / subfolder / "points3D.txt").write_text("")
    np.testing.assert_array_equal(load(tmp_path).points, small_scene().points[:7])


def test_the_ply_is_preferred(tmp_path):
    points = np.array([[1e-12, 0.1, 0.3]])
    write_points(write_text_model(tmp_path) / "points3D.ply", points, np.array([[1, 2, 3]], np.uint8))
    scene = load(tmp_path)
    assert (scene.points.tolist(), scene.colors.tolist()) == (points.tolist(), [[1, 2, 3]])
    path = tmp_path / "sparse" / "points3D.ply"
    path.write_bytes(path.read_bytes()[:-4])
    assert "points3D.ply" in refusal(tmp_path)


@pytest.mark.parametrize("newline", ["\n", "\r\n", " \n"])
def test_text_ply_with_colors_from_0_to_1(tmp_path, newline):
    columns = [f"property float {name}" for name in ("x", "y", "z", "red", "green", "blue")]
    faces = ["element face 1", "property list uchar int vertex_indices"]
    lines = ["ply", "format ascii 1.0", "element vertex 2", *columns, *faces, "end_header"]
    lines += ["1 2 3 0 0.2 1", "4 5 6.5 1 1 1", "3 0 1 0"]
    (tmp_path / "a.ply").write_bytes(newline.join(lines).encode())
    points, colors = read_points(tmp_path / "a.ply")
    assert (points.tolist(), colors.tolist()) == ([[1, 2, 3], [4, 5, 6.5]], [[0, 51, 255], [255] * 3])
