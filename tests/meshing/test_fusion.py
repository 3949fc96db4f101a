from dataclasses import replace

import numpy as np
import pytest

from tests.meshing.scenes import area, ball_maps, depth_map, face_areas, frontal, fused
from vggs.arguments.meshing import MeshParams
from vggs.arguments.resolve import resolve_settings
from vggs.evaluation.synthetic import distance_to_surface
from vggs.meshing.drawing import draw_mesh
from vggs.meshing.extract import extract_mesh
from vggs.scene.camera import Frame
from vggs.utils.errors import VggsError

both_fusions = pytest.mark.parametrize("planes", [False, True], ids=["paper", "planes"])
PIXEL = 2 / 120
"""The frontal camera's, at depth 2."""


@pytest.mark.parametrize(("planes", "voxels"), [(False, 0.15), (True, 0.04)])
def test_true_depth_gives_the_true_surface(planes, voxels, device):
    maps = ball_maps(device)
    mesh = fused(maps, plane_fusion=planes, voxel_size=0.01)
    assert distance_to_surface(mesh.vertices).mean() < voxels * 0.01
    for view in maps:
        errors = np.abs(draw_mesh(mesh, view.camera).depth - view.depth.cpu().numpy())
        assert (errors < 0.01).mean() > (0.985 if planes else 0.85)
    assert len(np.unique(mesh.vertices, axis=0)) == len(mesh.vertices) == len(np.unique(mesh.faces))


@both_fusions
def test_one_view_is_enough_and_the_surface_faces_it_in_its_colours(planes):
    camera = frontal()
    color = np.where(camera.rays()[..., :1] < 0, (1, 0, 0), (0, 0.2, 1))
    mesh = fused([depth_map(camera, 2.0, color)], plane_fusion=planes)
    assert mesh.vertices[:, 2] == pytest.approx(2, abs=1e-4)
    assert (face_areas(mesh)[:, 2] < 0).all()
    assert (mesh.colors[mesh.vertices[:, 0] < -1e-3] == (255, 0, 0)).all()
    assert (mesh.colors[mesh.vertices[:, 0] > 1e-3] == (0, 51, 255)).all()


@both_fusions
def test_confidence_counts_the_views_that_agree(planes):
    mesh = fused([depth_map(frontal(x=x), 2.0) for x in (0, 0.4, 0.8)], plane_fusion=planes)
    for x, views in [(-0.6, 1), (-0.2, 2), (0.4, 3), (1.0, 2), (1.4, 1)]:
        chosen = (np.abs(mesh.vertices[:, :2] - (x, 0)) < 0.1).all(1)
        assert mesh.confidence[chosen] == pytest.approx(views, abs=0.01)


def test_confidence_falls_where_the_error_grows():
    camera, rng = frontal(), np.random.default_rng(0)
    waves = [np.sin(camera.rays() @ rng.normal(0, 15, 3)) * (camera.rays()[..., 0] > 0) for _ in range(3)]
    mesh = fused([depth_map(camera, 2 + 0.03 * wave) for wave in waves])
    errors = np.abs(mesh.vertices[:, 2] - 2)
    assert errors[mesh.confidence < 2.5].mean() > 2 * errors[mesh.confidence > 2.9].mean()


def test_weights_decide_between_views_and_scale_the_confidence():
    maps = [depth_map(frontal(), 2.0, weight=0.75), depth_map(frontal(), 2.004, weight=0.25)]
    mesh = fused(maps)
    assert np.median(mesh.vertices[:, 2]) == pytest.approx(2.001, abs=1e-4)
    assert np.median(mesh.confidence) == pytest.approx(1, abs=0.01)


@pytest.mark.parametrize("voxel", [0.013, 0.02, 0.037])
def test_borders_are_neither_worn_away_nor_given_skirts(voxel):
    depth = np.full((72, 96), 3.0)
    depth[20:50, 30:70] = 2
    mesh = fused([depth_map(frontal(), depth)], voxel_size=voxel)
    assert np.abs(np.abs(mesh.vertices[:, 2] - 2.5) - 0.5).max() < 1e-3
    front = replace(mesh, faces=mesh.faces[mesh.vertices[mesh.faces[:, 0], 2] < 2.5])
    assert area(front) == pytest.approx(30 * 40 * PIXEL**2, rel=0.015)
    assert (np.abs(draw_mesh(mesh, frontal()).depth - depth) < 1e-3).mean() > 0.998


def test_spokes_one_voxel_wide_survive_and_a_blurred_edge_does_not():
    depth = np.full((72, 96), 3.0)
    depth[:, 60:], depth[:, 59] = 2, 2.5
    depth[:, 10:50:3] = 2
    mesh = fused([depth_map(frontal(), depth)], voxel_size=0.97 * PIXEL)
    assert draw_mesh(mesh, frontal()).depth[:, 10:50:3] == pytest.approx(2, abs=1e-3)
    assert np.abs(mesh.vertices[:, 2] - 2.5).min() > 0.49


@pytest.mark.parametrize("voxels", [-30, -10, -6, -3, 3, 6, 10])
def test_a_view_that_disagrees_leaves_one_whole_sheet(voxels):
    maps = [depth_map(frontal(), 2.0 + shift * 0.01) for shift in (0, 0, voxels)]
    mesh = fused(maps, voxel_size=0.01)
    assert area(mesh) == pytest.approx(96 * 72 * PIXEL**2, rel=0.04)
    assert np.median(mesh.vertices[:, 2]) == pytest.approx(2, abs=0.01)


@both_fusions
def test_a_wide_truncation_joins_views_that_are_far_apart(planes):
    maps = [depth_map(frontal(), depth) for depth in (1.9, 2.1)]
    mesh = fused(maps, voxel_size=0.015, truncation_voxels=32, plane_fusion=planes)
    assert np.median(mesh.vertices[:, 2]) == pytest.approx(2, abs=0.005)
    assert area(mesh) > 0.9 * 96 * 72 * PIXEL**2


def objects_and_a_speck():
    depth = np.zeros((72, 96))
    depth[5:45, 5:45], depth[50:66, 60:80], depth[10:15, 70:75] = 2, 2.2, 1.5
    return [depth_map(frontal(), depth)]


def depths(mesh):
    return set(mesh.vertices[:, 2].round(1).tolist())


@both_fusions
def test_floaters_go_and_separate_objects_stay(planes):
    raw, clean = extract_mesh(objects_and_a_speck(), MeshParams(plane_fusion=planes), Frame())
    assert depths(raw) == {1.5, 2, 2.2}
    assert depths(clean) == {2, 2.2}
    assert len(np.unique(clean.faces)) == len(clean.vertices) == len(clean.colors) == len(clean.confidence)


def test_views_that_all_disagree_leave_the_middle_sheet():
    maps = [depth_map(frontal(), 2 + 0.1 * step) for step in (-1, 0, 1)]
    mesh = fused(maps, voxel_size=0.01)
    assert mesh.vertices[:, 2] == pytest.approx(2, abs=0.005)
    assert area(mesh) == pytest.approx(1.6 * 1.2, rel=0.05)


def test_a_fragment_beside_an_object_is_kept():
    depth = np.zeros((72, 96))
    depth[5:45, 5:45], depth[10:17, 47:54], depth[60:67, 85:92] = 2, 2.1, 2.2
    assert depths(fused([depth_map(frontal(), depth)])) == {2, 2.1}
    assert depths(fused([depth_map(frontal(), depth)], fragment_vertices=90)) == {2}


def test_a_large_piece_that_other_views_see_through_is_a_floater():
    depth = np.full((72, 96), 2.0)
    depth[20:50, 30:70] = 1.2
    maps = [depth_map(frontal(x=-0.1), 2.0), depth_map(frontal(), depth), depth_map(frontal(x=0.1), 2.0)]
    raw, clean = extract_mesh(maps, MeshParams(plane_fusion=False), Frame())
    assert raw.vertices[:, 2].min() < 1.3 < 1.9 < clean.vertices[:, 2].min()


@pytest.mark.parametrize(("count", "expected"), [(1, {2}), (2, {2, 2.2}), (50, {1.5, 2, 2.2})])
def test_num_cluster_keeps_the_largest(count, expected):
    assert depths(fused(objects_and_a_speck(), num_cluster=count)) == expected


@both_fusions
def test_the_depth_filter_drops_edge_on_pixels(planes):
    # A floor 0.25 below the camera is seen at 80 degrees where it is 1.44 away.
    down = frontal().rays()[..., 1]
    maps = [depth_map(frontal(), np.where(down > 0.125, 0.25 / down, 0))]
    settings = {"plane_fusion": planes, "truncation_voxels": 4}
    assert fused(maps, **settings).vertices[:, 2].max() > 1.6
    assert 1.3 < fused(maps, **settings, use_depth_filter=True).vertices[:, 2].max() < 1.5


@both_fusions
@pytest.mark.parametrize("way", ["mask", "weight", "bounds", 0, -0.0, -1, np.nan, np.inf])
def test_pixels_are_left_out(planes, way):
    left = frontal().rays()[..., 0] < 0
    view = depth_map(frontal(), 2.0, **({way: left} if way in ("mask", "weight") else {}))
    if not isinstance(way, str):
        view.depth[:, 48:] = way
    before = view.depth.clone()
    mesh = fused([view], np.array([[-9, -9, 0], [0, 9, 9]]) if way == "bounds" else None, plane_fusion=planes)
    assert -PIXEL * 1.2 < mesh.vertices[:, 0].max() < PIXEL / 5
    assert np.array_equal(view.depth, before, equal_nan=True)


def test_lengths_are_the_users_and_the_mesh_is_in_their_frame():
    frame = Frame((1e7, -3e6, 5.0), 2**-10)
    plain = fused(objects_and_a_speck(), voxel_size=0.02, max_depth=2.1)
    params = resolve_settings({"voxel_size": 0.02 * 1024, "max_depth": 2.1 * 1024}).mesh
    moved = extract_mesh(objects_and_a_speck(), params, frame)[1]
    assert depths(plain) == {2}
    assert np.abs(frame.from_user(moved.vertices) - plain.vertices).max() < 1e-10


def test_the_same_maps_give_the_same_bytes():
    one, other = fused(ball_maps()), fused(ball_maps())
    assert all(values.tobytes() == vars(other)[name].tobytes() for name, values in vars(one).items())


@both_fusions
@pytest.mark.parametrize(
    ("depth", "settings", "message"),
    [
        (0.0, {}, "the mesh is empty: no pixel"),
        (np.nan, {}, "the mesh is empty: no pixel"),
        (2.0, {"max_depth": 1.0}, "the mesh is empty: .*--max_depth"),
        (2.0, {"voxel_size": 50.0}, "the mesh is empty: .*--voxel_size"),
        (2.0, {"voxel_size": 0.0}, "voxel_size must be more than 0"),
        (2.0, {"truncation_voxels": 1e9}, "truncation_voxels must be from 1 to 32"),
    ],
)
def test_no_mesh_is_a_one_line_error(planes, depth, settings, message):
    with pytest.raises(VggsError, match=f"^{message}.*$"):
        fused([depth_map(frontal(), depth)], plane_fusion=planes, **settings)


def test_the_papers_fusion_matches_open3d():
    pytest.importorskip("open3d")
    from scipy.spatial import KDTree

    from benchmarks.fusion import fuse_open3d, fuse_ours

    params = MeshParams(voxel_size=0.01, plane_fusion=False)
    ours, theirs = (method(ball_maps(), params)[0] for method in (fuse_ours, fuse_open3d))
    assert len(ours) == pytest.approx(len(theirs), rel=0.02)
    assert distance_to_surface(ours).mean() == pytest.approx(distance_to_surface(theirs).mean(), abs=2e-4)
    assert np.quantile(KDTree(ours).query(theirs)[0], 0.98) < 1e-4


@pytest.mark.parametrize("seed", range(60))
def test_any_depth_gives_a_valid_mesh_or_an_error(seed):
    rng, maps = np.random.default_rng(seed), []
    for _ in range(rng.integers(1, 4)):
        camera = frontal(*rng.choice([1, 2, 5, 40], 2).tolist(), rng.normal(), rng.choice([5.0, 60, 3000]))
        shape = camera.height, camera.width
        depth = np.exp(rng.normal(rng.normal(0, 2), rng.choice([0, 0.003, 0.1, 5]), shape))
        spoilt = rng.random(shape) < rng.choice([0, 0.05, 0.9])
        depth[spoilt] = rng.choice([0, 1e-38, 1e-8, 1e30, np.nan, -1], spoilt.sum())
        maps.append(depth_map(camera, depth, weight=rng.random(shape)))
    try:
        mesh = fused(maps, plane_fusion=bool(seed % 2))
    except VggsError as error:
        assert str(error).startswith("the mesh is empty")
        return
    assert np.isfinite(mesh.vertices).all()
    assert ((mesh.confidence >= 0) & (mesh.confidence <= len(maps) + 1e-3)).all()
    assert np.array_equal(np.unique(mesh.faces), np.arange(len(mesh.vertices)))
    assert len(mesh.vertices) < 50 * sum(view.depth.numel() for view in maps) + 1000
