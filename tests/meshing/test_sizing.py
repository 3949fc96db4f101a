import re

import numpy as np
import pytest
import torch

from tests.meshing.scenes import ball_maps, depth_map, face_areas, frontal, fused
from vggs.arguments.resolve import resolve_settings
from vggs.evaluation.synthetic import distance_to_surface
from vggs.meshing import sizing, volume
from vggs.meshing.drawing import draw_mesh
from vggs.meshing.grid import Grid
from vggs.scene.subject import Subject
from vggs.utils.errors import VggsError

CAMERA = frontal(160, 120, focal=130.0)
SUBJECT = np.s_[45:85, 55:105]


def covered(mesh, depth):
    return np.abs(draw_mesh(mesh, CAMERA).depth - depth) < 0.02 * depth


def voxel_of(maps, bounds=None, **settings):
    return sizing.choose_grid(maps, resolve_settings(settings).mesh, 1.0, bounds)[0].voxel


@pytest.mark.parametrize("depth", [0.05, 2.6, 400.0])
def test_the_voxel_follows_the_pixel_at_any_depth(depth):
    maps = [depth_map(CAMERA, depth)]
    assert voxel_of(maps) == pytest.approx(1.1 * depth / 130)
    assert covered(fused(maps), depth).all()


@pytest.mark.parametrize(("baseline", "pixels"), [(1.0, 1.1), (0.15, 2.0), (0.001, 2.5)])
def test_cameras_close_together_get_a_coarser_voxel(baseline, pixels):
    maps = [depth_map(frontal(x=x), 2.0) for x in (0, baseline)]
    assert voxel_of(maps) == pytest.approx(pixels * 2 / 120)


def test_a_room_keeps_its_far_walls_and_its_near_subject():
    depth = (1 / np.abs(CAMERA.rays() / (2.5, 1.4, 7.0)).max(-1)).copy()
    depth[SUBJECT] = 1.6
    mesh = fused([depth_map(CAMERA, depth)])
    assert covered(mesh, depth).mean() > 0.98


@pytest.mark.parametrize("sky_rows", [20, 80])
def test_the_sky_is_left_out(sky_rows):
    depth = np.full((120, 160), 3.0)
    depth[:sky_rows] = 500
    mesh = fused([depth_map(CAMERA, depth)])
    assert mesh.vertices[:, 2].max() < 4
    assert covered(mesh, depth)[sky_rows:].all()


def test_an_endless_floor_is_cut_and_does_not_coarsen_the_subject():
    down = CAMERA.rays()[..., 1] + 0.4
    depth = np.where(down > 0, 1 / np.maximum(down, 1e-4), 0)
    depth[SUBJECT] = 1.5
    maps = [depth_map(CAMERA, depth)]
    mesh = fused(maps)
    assert covered(mesh, depth)[40:].mean() > 0.98
    assert len(mesh.vertices) < 3 * depth.size
    assert voxel_of(maps) < 3 * np.median(depth) / 130


def test_a_voxel_far_finer_than_a_pixel_leaves_no_hole():
    camera = frontal(12, 9, focal=30.0)
    depth = 2 / (1 + 1.5 * camera.rays()[..., 1])
    mesh = fused([depth_map(camera, depth)], voxel_size=0.004)
    assert (draw_mesh(mesh, camera.resized(240, 180)).depth > 0).mean() > 0.995


def test_bounds_can_set_the_voxel():
    maps, bounds = [depth_map(CAMERA, 2.0)], np.array([[-1, -1, 0], [1, 1, 3]])
    assert voxel_of(maps, bounds, bounds_voxels=200) == pytest.approx(3 / 200)
    assert voxel_of(maps, bounds, bounds_voxels=2000) == pytest.approx(3 / 2000)


def test_a_voxel_that_cannot_fit_is_refused_with_one_that_can(monkeypatch):
    monkeypatch.setattr(sizing, "memory_bytes", lambda device: 12 << 20)
    with pytest.raises(VggsError, match=r"voxel_size 1e-06 is too fine.* GB") as error:
        fused(ball_maps(), voxel_size=1e-6)
    smallest = float(re.search(r"use (\S+) or more", str(error.value))[1])
    assert 25_000 < len(fused(ball_maps(), voxel_size=smallest).vertices) < 110_000


def test_automatic_sizes_shrink_to_fit_memory(monkeypatch, caplog):
    roomy = fused(ball_maps())
    monkeypatch.setattr(sizing, "memory_bytes", lambda device: 2 << 20)
    tight = fused(ball_maps())
    assert len(tight.vertices) < len(roomy.vertices) / 3
    assert np.median(distance_to_surface(tight.vertices)) < 1e-4
    assert "fused at 1/2 of their size" in caplog.text


@pytest.mark.parametrize("limit", [3000, 12_000])
def test_the_voxel_grows_to_fit_max_triangles(limit, caplog, device):
    with caplog.at_level("INFO", "vggs"):
        mesh = fused(ball_maps(device), max_triangles=limit)
    assert 0.6 * limit < len(mesh.faces) <= limit
    assert np.median(distance_to_surface(mesh.vertices)) < 1e-3
    assert f"--max_triangles {limit}" in caplog.text


def test_max_triangles_holds_when_the_trial_sees_too_little():
    depth = np.full((120, 160), 2.0)
    depth[::4, ::4] = 0
    assert len(fused([depth_map(CAMERA, depth)], max_triangles=5000).faces) <= 5000


def test_max_triangles_changes_neither_a_given_voxel_nor_a_mesh_well_under_it():
    assert len(fused(ball_maps(), voxel_size=0.02, max_triangles=1000).faces) > 10_000
    free = fused(ball_maps(), max_triangles=None)
    assert np.array_equal(fused(ball_maps(), max_triangles=int(1.5 * len(free.faces))).faces, free.faces)


def test_too_few_triangles_are_refused():
    with pytest.raises(VggsError, match="max_triangles must be 1000 or more"):
        fused(ball_maps(), max_triangles=0)


@pytest.mark.parametrize("planes", [False, True], ids=["paper", "planes"])
def test_slabs_leave_no_seam(monkeypatch, planes):
    whole = fused(ball_maps(), plane_fusion=planes)
    monkeypatch.setattr(volume, "_SLAB_BLOCKS", 300)
    sliced = fused(ball_maps(), plane_fusion=planes)
    assert (len(sliced.vertices), len(sliced.faces)) == (len(whole.vertices), len(whole.faces))
    assert np.sort(sliced.vertices[sliced.faces].mean(1), 0) == pytest.approx(
        np.sort(whole.vertices[whole.faces].mean(1), 0), abs=1e-5
    )


def test_the_surroundings_are_coarser_than_the_subject_and_join_it():
    down = CAMERA.rays()[..., 1] + 0.7
    mesh = fused([depth_map(CAMERA, 1 / down)], max_depth=10)
    areas, far = np.linalg.norm(face_areas(mesh), axis=1), mesh.vertices[mesh.faces[:, 0], 2] > 3
    assert np.median(areas[far]) > 3 * np.median(areas[~far])
    assert covered(mesh, 1 / down)[3:, 3:-3].all()
    assert np.abs(mesh.vertices @ (0, 1, 0.7) - 1).max() < 0.003


def test_the_lattice_and_the_world_are_inverse():
    grid = Grid(0.01, Subject(np.array([0.3, -1, 2]), 0.7))
    points = 5 * torch.randn(3, 500, generator=torch.Generator().manual_seed(0))
    torch.testing.assert_close(grid.to_world(grid.to_lattice(points)), points, atol=1e-4, rtol=0)
