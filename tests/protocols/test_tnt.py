"""eval-tnt on generated scans whose scores are known in closed form."""

import shutil

import numpy as np
import pytest

from tests.protocols.downloads import grid, square, write_log, write_ply, write_tnt_truth
from tests.protocols.plain import random_similarity
from vggs.evaluation.crop import read_crop_volume
from vggs.evaluation.layouts import TntFiles
from vggs.evaluation.registration import transform
from vggs.evaluation.tnt import align_trajectory
from vggs.evaluation.trajectory import read_trajectory

RNG = np.random.default_rng(0)
LOG_TO_SCAN = random_similarity(RNG)
POSES = np.array([np.c_[np.eye(4, 3), [*center, 1]] for center in RNG.normal(size=(30, 3))])
# Points so far apart that each is alone in its voxel, and has one partner at most.
SCAN = np.stack(np.meshgrid(*[np.arange(-5, 5) * 0.3] * 3), -1).reshape(-1, 3) + RNG.uniform(
    0.11, 0.19, (1000, 3)
)


@pytest.fixture
def command(tmp_path):
    """Write a scene and points in the scan's frame, and return the words that score them."""

    def write(points, scan=SCAN, name="Barn", scan_to_mesh=None, faces=None):
        write_tnt_truth(tmp_path / name, scan, POSES, LOG_TO_SCAN, square(1.5), (-1.5, 1.5))
        moved = transform(points, np.linalg.inv(LOG_TO_SCAN) if scan_to_mesh is None else scan_to_mesh)
        mesh = write_ply(tmp_path / "mesh.ply", moved, faces)
        return [
            "eval-tnt",
            "--dataset-dir",
            tmp_path / name,
            "--ply-path",
            mesh,
            "--out-dir",
            tmp_path / "out",
        ]

    return write


def test_precision_and_recall_are_shares_within_tau_inside_the_crop(command, figures, tmp_path):
    """600 points are right, 100 are each twice 0.03 off, in opposite ways, and some lie outside the crop."""
    order, off = np.random.default_rng(1).permutation(SCAN), np.array([0.03, 0, 0])
    points = np.r_[order[:600], order[600:700] + off, order[600:700] - off, SCAN + np.array([0, 0, 5])]
    results = figures(*command(points, np.r_[SCAN, SCAN + np.array([4, 0, 0])]))
    assert results == pytest.approx({"precision": 0.75, "recall": 0.6, "fscore": 2 / 3})
    heading, row = (tmp_path / "out" / "result.csv").read_text().splitlines()
    assert dict(zip(heading.split(","), map(float, row.split(",")), strict=True)) == results


@pytest.mark.parametrize(("name", "fscore"), [("Barn", 1), ("Truck", 0)])
def test_tau_follows_the_scene(command, figures, name, fscore):
    assert figures(*command(np.r_[SCAN + 0.004, SCAN - 0.004], name=name))["fscore"] == fscore


def test_dense_patches_count_once_for_each_voxel(command, figures):
    wrong = np.tile(SCAN[555] + 0.05, (5000, 1)), np.tile(SCAN[555] - 0.05, (10, 1))
    assert figures(*command(np.concatenate([SCAN, *wrong])))["precision"] == pytest.approx(1000 / 1002)


def test_vertices_that_no_face_uses_are_not_scored(command, figures):
    points, faces = np.r_[SCAN, SCAN + 0.05, SCAN - 0.05], grid(range(10), range(100), 0)[1]
    assert figures(*command(points, faces=faces))["precision"] == 1
    assert figures(*command(points))["precision"] == pytest.approx(1 / 3)


@pytest.mark.parametrize("low", ["NaN", "null", "9"])
def test_a_crop_volume_without_a_floor_is_named(command, complaint, tmp_path, low):
    words, path = command(SCAN), tmp_path / "Barn" / "Barn.json"
    path.write_text(path.read_text().replace('"axis_min": -1.5', f'"axis_min": {low}'))
    assert "Barn.json: axis_min must be" in complaint(*words)


def test_icp_takes_out_a_shift_and_a_scale(command, figures):
    faces = grid(range(10), range(100), 0)[1]
    assert figures(*command(SCAN * 1.02 + 0.03, faces=faces))["fscore"] == 1


def test_a_trajectory_in_another_frame_with_wrong_cameras(command, figures, complaint, tmp_path):
    rng = np.random.default_rng(2)
    log_to_mesh = random_similarity(rng)
    poses = log_to_mesh @ POSES
    poses[::4, :3, 3] += rng.normal(0, 9, (8, 3))
    words = command(SCAN, scan_to_mesh=log_to_mesh @ np.linalg.inv(LOG_TO_SCAN))
    assert figures(*words, "--traj-path", write_log(tmp_path / "own.log", poses))["fscore"] == 1
    assert "has 5 cameras" in complaint(*words, "--traj-path", write_log(tmp_path / "few.log", poses[:5]))


def test_real_barn_files(figures, shared, tmp_path):
    files = TntFiles(shutil.copytree(shared / "data" / "inputs" / "tnt_barn", tmp_path / "Barn"))
    files.folder.chmod(0o755)
    log_to_scan, volume = np.loadtxt(files.log_to_scan), read_crop_volume(files.crop)
    assert read_trajectory(files.log).shape == (410, 4, 4)
    np.testing.assert_allclose(align_trajectory(files.log, files), log_to_scan, atol=1e-9)

    rng = np.random.default_rng(0)
    scan = rng.uniform((-18, -6, -40), (4, 8, 0), (40_000, 3))
    x, y = volume.polygon.T
    area = abs(x @ np.roll(y, 1) - y @ np.roll(x, 1)) / 2
    inside = volume.contains(scan)
    assert inside.mean() == pytest.approx(area * 31.917 / (22 * 14 * 40), rel=0.015)

    write_ply(files.scan, scan)
    mesh = write_ply(tmp_path / "mesh.ply", transform(scan[:10_000] + 0.02, np.linalg.inv(log_to_scan)))
    results = figures("eval-tnt", "--dataset-dir", files.folder, "--ply-path", mesh)
    assert results["precision"] == 1
    assert results["recall"] == pytest.approx(inside[:10_000].sum() / inside.sum(), rel=0.001)


def test_an_unknown_scene_needs_its_tau(command, figures, complaint):
    words = command(SCAN, name="Shed")
    assert "--tau" in complaint(*words)
    assert figures(*words, "--tau", 0.01)["fscore"] == 1


def test_a_mesh_outside_the_crop_gets_no_score(command, complaint):
    assert "no point of the mesh" in complaint(*command(SCAN + 99))


@pytest.mark.parametrize(
    "name", ["mesh.ply", "Barn.ply", "Barn.json", "Barn_trans.txt", "Barn_COLMAP_SfM.log"]
)
def test_a_broken_or_missing_file_is_named(command, complaint, tmp_path, name):
    words = command(SCAN)
    (path,) = tmp_path.rglob(name)
    for content in path.read_bytes()[:130], b"", b"[1]":
        path.write_bytes(content)
        assert name in complaint(*words)
    path.unlink()
    assert name in complaint(*words)
