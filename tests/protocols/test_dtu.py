"""eval-dtu on generated scans whose scores are known in closed form."""

import json
import shutil

import numpy as np
import pytest
from scipy.io import loadmat
from scipy.spatial import KDTree

from tests.protocols.downloads import (
    MM_PER_UNIT,
    ORIGIN_MM,
    SCALE_MAT,
    grid,
    write_dtu_truth,
    write_idr,
    write_ply,
)
from tests.protocols.plain import plain_samples, plain_thinning
from vggs.evaluation.culling import passes_mask
from vggs.evaluation.dtu import read_observed_volume
from vggs.scene.camera import Camera
from vggs.scene.point_cloud import read_points
from vggs.scene.views import View

BOX = [[-10, -10, 590], [50, 30, 640]]
FLOOR = grid(np.arange(0, 40.01, 0.1), np.arange(0, 10.01, 0.1), 600)[0]


def sheet(x0, x1, height):
    return grid([x0, x1], [0, 10], 600 + height)


@pytest.fixture
def command(tmp_path):
    """Write a scan and a mesh of the given pieces in millimetres, and return the words that score it."""

    def write(*pieces, scan=FLOOR, box=BOX, **truth):
        write_dtu_truth(tmp_path / "eval", 9, scan, box, **truth)
        (tmp_path / "set" / "scan9").mkdir(parents=True, exist_ok=True)
        np.savez(tmp_path / "set" / "scan9" / "cameras.npz", scale_mat_0=SCALE_MAT)
        starts = np.cumsum([0] + [len(vertices) for vertices, _ in pieces])
        vertices = np.concatenate([vertices for vertices, _ in pieces])
        faces = np.concatenate([faces + start for (_, faces), start in zip(pieces, starts, strict=False)])
        mesh = write_ply(tmp_path / "mesh.ply", (vertices - ORIGIN_MM) / MM_PER_UNIT, faces)
        words = ["eval-dtu", "--input_mesh", mesh, "--scan_id", 9, "--mask_dir", tmp_path / "set"]
        return [*words, "--DTU", tmp_path / "eval", "--output_dir", tmp_path / "out"]

    return write


def test_a_lifted_sheet_scores_its_height(command, figures, tmp_path):
    results = figures(*command(sheet(0, 40, 2)))
    assert results == json.loads((tmp_path / "out" / "results.json").read_text())
    assert results.pop("mask_cull") is False
    assert results == pytest.approx({"mean_d2s": 2, "mean_s2d": 2, "overall": 2}, rel=0.003)
    for name, height in ("vis_009_d2s.ply", 602), ("vis_009_s2d.ply", 600):
        points, colors = read_points(tmp_path / "out" / name)
        np.testing.assert_allclose(points[:, 2], height, atol=1e-3)
        np.testing.assert_allclose(colors, np.broadcast_to([255, 204, 204], colors.shape), atol=1)


def test_distances_of_20_or_more_are_left_out_not_clamped(command, figures):
    results = figures(*command(sheet(0, 10, 3), sheet(20, 40, 25)))
    reach = np.sqrt(20**2 - 3**2)
    beyond_the_edge = (reach * 20 + 3**2 * np.arcsinh(reach / 3)) / 2
    assert results["mean_d2s"] == pytest.approx(3, rel=0.001)
    assert results["mean_s2d"] == pytest.approx((10 * 3 + beyond_the_edge) / (10 + reach), rel=0.01)
    assert results["overall"] == (results["mean_d2s"] + results["mean_s2d"]) / 2


@pytest.mark.parametrize("voxel", [1, 2])
def test_unobserved_points_count_for_completeness_alone(command, figures, voxel):
    words = command(sheet(0, 40, 6), sheet(0, 40, 2), observed=lambda x, y, z: z > 604, voxel=voxel)
    assert [figures(*words)[name] for name in ("mean_d2s", "mean_s2d")] == pytest.approx([6, 2], rel=0.003)


def test_scan_points_under_the_plane_count_for_accuracy_alone(command, figures):
    scan = np.r_[FLOOR, FLOOR + np.array([0, 0, 5])]
    results = figures(*command(sheet(0, 40, 2), scan=scan, plane=(0, 0, 1, -603)))
    assert [results["mean_d2s"], results["mean_s2d"]] == pytest.approx([2, 3], rel=0.003)


@pytest.mark.parametrize(("edge", "outwards"), [(-10 - 60, -1), (50 + 120, 1)])
def test_the_mesh_is_cut_60_below_the_box_and_120_above(command, figures, edge, outwards):
    """Scan points lie 5 mm past the edge, under a sheet that crosses it."""
    outside = grid([edge + 5 * outwards], np.arange(1, 9, 0.1), 600)[0]
    words = command(
        sheet(0, 40, 0),
        sheet(edge - 9, edge + 9, 0),
        scan=np.r_[FLOOR, outside],
        plane=(outwards, 0, 0, -edge * outwards),
    )
    assert 5 <= figures(*words)["mean_s2d"] < 5.21


def test_scores_match_the_plain_protocol_and_follow_the_seed(command, figures):
    rng = np.random.default_rng(0)
    vertices, faces = grid(np.arange(0, 30, 0.7), np.arange(0, 10, 0.5), 601)
    vertices += rng.normal(0, 0.15, vertices.shape)
    points = plain_thinning(rng.permutation(np.r_[vertices, plain_samples(vertices, faces, 0.2)]), 0.2)
    expected = KDTree(FLOOR).query(points)[0].mean(), KDTree(points).query(FLOOR)[0].mean()
    words = command((vertices, faces))
    results = figures(*words)
    assert (results["mean_d2s"], results["mean_s2d"]) == pytest.approx(expected, rel=0.003)
    assert results == figures(*words) != figures(*words, "--seed", 1)


def test_far_outliers_and_huge_triangles_change_nothing(command, figures):
    junk = np.array([[1e8, 1e8, 1e8], [-1e8, 1e8, 1e8], [0, -1e9, 1e8], [np.nan, 0, 0]])
    clean = figures(*command(sheet(0, 40, 2)))
    assert figures(*command(sheet(0, 40, 2), (junk, np.array([[0, 1, 2], [0, 1, 3], [0, 0, 0]])))) == clean


def overhead_view(name, mask):
    """Looks up the z axis, with a pixel to 0.25 mm on the floor and x = 0 mm at the image's left edge."""
    pose = np.eye(4)
    pose[:3, 3] = -((0, -10, 500) - ORIGIN_MM) / MM_PER_UNIT
    return View(
        name, Camera(*mask.shape[::-1], 400, 400, 0, 0, pose), np.zeros((*mask.shape, 3), np.uint8), mask
    )


def test_culling_removes_what_any_mask_rejects_and_is_recorded(command, figures, tmp_path):
    words = command(sheet(0, 15, 1), sheet(25, 40, 5))
    everything = np.ones((120, 200), bool)
    left = everything & (np.arange(200) < 45)
    write_idr(tmp_path / "set" / "scan9", [overhead_view("0022", everything), overhead_view("0025", left)])
    assert figures(*words)["mean_d2s"] == pytest.approx(3, rel=0.01)
    culled = figures(*words, "--mask_cull")
    assert culled["mask_cull"] is True
    assert culled["mean_d2s"] == pytest.approx(1, rel=0.003)


def test_masks_are_dilated_by_a_disk_and_points_outside_the_image_pass():
    mask = np.zeros((100, 100), bool)
    mask[50, 50] = True
    pixels = np.array([[74, 50], [75, 50], [66, 67], [67, 67], [120, 50], [50, -3]]) + 0.5
    passed = passes_mask(np.c_[pixels, np.ones(6)], Camera(100, 100, 1, 1, 0, 0, np.eye(4)), mask)
    assert passed.tolist() == [True, False, True, False, True, True]


def test_real_observation_mask(command, figures, shared, tmp_path):
    path = shared / "data" / "inputs" / "dtu_obsmask" / "ObsMask9_10.mat"
    real, volume = loadmat(path), read_observed_volume(path)
    rng = np.random.default_rng(0)
    cells = rng.integers(0, real["ObsMask"].shape, (5000, 3))
    inside = volume.contains(real["BB"][0] + cells + rng.uniform(-0.49, 0.49, cells.shape))
    assert (inside == real["ObsMask"][tuple(cells.T)]).all()
    assert not volume.contains(real["BB"] + np.array([[-0.6], [9]])).any()

    # On a tilted scan, accuracy depends on just which part of a level mesh is observed.
    xs, ys = np.arange(-73, 129, 0.5), np.arange(-6, 6, 0.5)
    scan = grid(xs, ys, 0.0)[0]
    scan[:, 2] = 700 + 0.05 * (scan[:, 0] + 100)
    words = command(grid([-70.5, 127.5], [-4.5, 4.5], 700), scan=scan)
    shutil.copyfile(path, tmp_path / "eval" / "ObsMask" / path.name)
    weights = real["ObsMask"][3:201, 193:202, 228].sum(1)
    assert 0.1 < weights.mean() / 9 < 0.9
    expected = np.average(0.05 * (np.arange(-70, 128) + 100), weights=weights) / np.hypot(1, 0.05)
    assert figures(*words)["mean_d2s"] == pytest.approx(expected, rel=0.005)


def test_a_mesh_in_the_wrong_frame_gets_no_score(command, complaint, tmp_path):
    assert "normalised frame" in complaint(*command(sheet(0, 40, 5000)))
    assert not (tmp_path / "out").exists()


@pytest.mark.parametrize(
    "name", ["mesh.ply", "cameras.npz", "stl009_total.ply", "ObsMask9_10.mat", "Plane9.mat"]
)
def test_a_broken_or_missing_file_is_named(command, complaint, tmp_path, name):
    words = command(sheet(0, 40, 2))
    (path,) = tmp_path.rglob(name)
    whole = path.read_bytes()
    for content in whole[: len(whole) * 3 // 4], whole[:40], b"", b"not that kind of file " * 20:
        path.write_bytes(content)
        assert name in complaint(*words)
    path.unlink()
    assert name in complaint(*words)
