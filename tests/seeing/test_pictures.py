import numpy as np
from PIL import Image

from vggs.utils.pictures import color_depth, color_normals, save_png


def test_depth_runs_from_light_to_dark_whatever_its_units_and_holes_are_black():
    depth = np.linspace(1, 2, 400).reshape(20, 20)
    depth[10, :4] = 0, np.nan, -1, 1e9
    picture = color_depth(depth)
    assert picture[0, 0].min() > 240
    assert 0 < picture[-1, -1].max() < 60
    assert not picture[10, :3].any()
    assert len(np.unique(picture.reshape(-1, 3), axis=0)) > 200
    assert (color_depth(depth * 1024) == picture).all()


def test_empty_and_constant_depth():
    assert not color_depth(np.zeros((2, 2))).any()
    assert color_depth(np.ones((2, 2))).all()


def test_normals_are_coloured_as_a_normal_map():
    normals = np.array([[[0, 0, -0.3], [2, 0, 0], [0, -1, 0], [0, 0, 0]]])
    assert color_normals(normals)[0].tolist() == [
        [128, 128, 255],
        [255, 128, 128],
        [128, 255, 128],
        [0, 0, 0],
    ]


def test_a_png_holds_floats_as_bytes(tmp_path):
    save_png(tmp_path / "new" / "a.png", np.array([[-1, 0.2, 7, np.nan]]))
    assert np.asarray(Image.open(tmp_path / "new" / "a.png")).tolist() == [[0, 51, 255, 0]]
