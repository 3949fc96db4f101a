import numpy as np
import pytest
import torch
from plyfile import PlyData

from vggs.evaluation.synthetic import orbit_camera
from vggs.gaussian_renderer import render
from vggs.scene.camera import Frame
from vggs.scene.gaussians import Gaussians
from vggs.scene.gaussians_ply import load_gaussians, save_gaussians
from vggs.utils.errors import VggsError


@pytest.mark.parametrize("frame", [Frame(), Frame((1.0, 2, 3), 0.001), Frame((1e6, -1e6, 0), 2.0)])
def test_the_standard_layout_and_its_round_trip(tmp_path, frame):
    gaussians = Gaussians(torch.randn(59, 7, generator=torch.Generator().manual_seed(0)))
    save_gaussians(gaussians, tmp_path / "g.ply", frame)
    stored = PlyData.read(tmp_path / "g.ply")["vertex"]
    assert np.array_equal(stored["f_rest_16"], gaussians.harmonics[:, 2, 1])
    assert stored["x"].itemsize == (8 if frame.origin[0] > 1e5 else 4)
    torch.testing.assert_close(load_gaussians(tmp_path / "g.ply", frame).packed, gaussians.packed)
    save_gaussians(load_gaussians(tmp_path / "g.ply"), tmp_path / "again.ply")
    assert (tmp_path / "again.ply").read_bytes() == (tmp_path / "g.ply").read_bytes()


def test_harmonics_are_padded_with_zeros(tmp_path):
    gaussians = Gaussians(torch.randn(23, 7, generator=torch.Generator().manual_seed(0)))
    save_gaussians(gaussians, tmp_path / "g.ply", sh_degree=3)
    loaded = load_gaussians(tmp_path / "g.ply")
    assert loaded.sh_degree == 3 and torch.equal(loaded.packed[:23], gaussians.packed)
    assert not loaded.packed[23:].any()


def test_a_point_cloud_is_not_gaussians(scene):
    with pytest.raises(VggsError, match="not a file of 3D Gaussians"):
        load_gaussians(next(scene.rglob("points3D.ply")))


def test_another_trainers_file_loads_renders_and_saves_unchanged(shared, tmp_path):
    path = shared / "data/inputs/splat_ply/point_cloud.ply"
    gaussians = load_gaussians(path)
    save_gaussians(gaussians, tmp_path / "saved.ply")
    assert (tmp_path / "saved.ply").read_bytes() == path.read_bytes()
    center = gaussians.means.median(0).values
    frame = Frame(tuple(center.tolist()), 0.5 / float((gaussians.means - center).norm(dim=1).median()))
    maps = render(frame.camera_to_user(orbit_camera(0, 80, 60)), gaussians)
    assert maps.alpha.mean() > 0.1 and maps.color.std() > 0.02
