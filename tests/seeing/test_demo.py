import numpy as np
import pytest

from tests.meshing.scenes import depth_map, fused
from vggs.cli import main
from vggs.demo import assess, disparity_errors, motorcycle
from vggs.pipeline import Reconstruction


@pytest.fixture(scope="module")
def pair():
    scene, truth = motorcycle()
    return scene, truth, 994.978 * 193.001 / (truth + 31.086)


def test_the_cameras_agree_with_the_true_disparity(pair):
    scene, truth, depth = pair
    left, right = scene.views
    rows, columns = np.nonzero(np.isfinite(truth))
    pixels = right.camera.project(left.camera.unproject(depth)[rows, columns])[0]
    assert np.abs(pixels - np.stack([columns - truth[rows, columns], rows], 1) - 0.5).max() < 1e-3


def test_a_hole_is_wrong_and_a_pixel_without_truth_does_not_count():
    truth = np.array([[40, 40, 40, np.inf, np.inf]])
    depth = 994.978 * 193.001 / (np.array([[40.5, 38, np.inf, 40, np.inf]]) + 31.086)
    assert disparity_errors(depth, truth)[0] == pytest.approx([0.5, 2, np.inf, np.nan, np.nan], nan_ok=True)


def test_fusing_the_truth_loses_little_of_the_score(pair):
    scene, truth, depth = pair
    figures, picture = assess(fused([depth_map(scene.views[0].camera, depth)]), scene.views[0], truth)
    assert figures["demo_score_percent"] > 97
    assert 0 < figures["demo_holes_percent"] < 100 - figures["demo_score_percent"]
    assert picture.shape == (1000, 1482, 3)


def test_the_demo_scores_its_mesh_reuses_its_run_and_can_be_viewed(tmp_path, capsys, monkeypatch):
    quick = "-r 6 --iterations 4 --stereo_megapixels 0.025 --match_megapixels 0.025 --quiet"
    words = ["demo", "-m", str(tmp_path / "out"), *quick.split()]
    assert main(words) == 0
    run, printed = Reconstruction(tmp_path / "out"), capsys.readouterr().out
    assert run.metrics["demo_score_percent"] > 50
    assert printed.startswith(f"score: {run.metrics['demo_score_percent']:.1f}%")
    assert (run.folder / "preview.png").exists()

    written = (run.folder / "mesh" / "tsdf_fusion_post.ply").stat().st_mtime_ns
    assert main(words) == 0
    assert capsys.readouterr().out == printed
    assert (run.folder / "mesh" / "tsdf_fusion_post.ply").stat().st_mtime_ns == written

    viewer = pytest.importorskip("vggs.viewer.server")
    monkeypatch.setattr(viewer, "serve", lambda shown, _: shown)
    shown = viewer.serve_run(run.folder, -1, 28080)
    assert list(shown.cameras) == ["left", "right"] and len(shown.mesh.faces) == run.metrics["triangles"]


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [("thesis.tex", "", "holds other files"), ("config.yaml", "format_version: 1", "holds another run")],
)
def test_the_demo_leaves_other_folders_alone(tmp_path, capsys, name, text, message):
    (tmp_path / name).write_text(text)
    assert main(["demo", "-m", str(tmp_path)]) == 1
    assert message in capsys.readouterr().err
    assert [path.name for path in tmp_path.iterdir()] == [name]
