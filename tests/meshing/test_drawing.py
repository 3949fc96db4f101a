from dataclasses import replace

import numpy as np
import pytest

from tests.meshing.scenes import ball_maps, frontal, fused
from vggs.meshing.drawing import draw_mesh, side_view
from vggs.meshing.mesh import Mesh
from vggs.scene.camera import Frame

CAMERA = replace(frontal(40, 30, focal=50.0), cx=13.0, fy=60.0)


def sheets(*depths):
    """A mesh through the centres of the camera's pixels for each depth map; red rises to the right."""
    vertices = np.concatenate([CAMERA.unproject(np.broadcast_to(depth, (30, 40))) for depth in depths])
    index = np.arange(vertices.size // 3).reshape(len(depths), 30, 40)
    a, b, c, d = index[:, :-1, :-1], index[:, 1:, :-1], index[:, 1:, 1:], index[:, :-1, 1:]
    faces = np.stack([a, b, c, a, c, d], -1).reshape(-1, 3).astype(np.int32)
    colors = (index.reshape(-1, 1) % 40 * (6, 0, 0)).astype(np.uint8)
    return Mesh(vertices.reshape(-1, 3), faces, colors, np.full(len(colors), 2, np.float32))


def test_the_nearest_surface_is_drawn_with_no_gap_even_through_vertices():
    near = np.random.default_rng(0).uniform(2, 2.1, (30, 40))
    drawing = draw_mesh(sheets(3.0, near, 4.0), CAMERA)
    inner = np.s_[1:-1, 1:-1]
    assert drawing.depth[inner] == pytest.approx(near[inner], abs=1e-4)
    assert (drawing.colored[inner][..., 0] == np.arange(1, 39) * 6).all()
    assert drawing.confidence[inner] == pytest.approx(2)


def test_a_large_slanted_triangle_is_drawn_in_perspective_far_from_the_origin():
    frame = Frame((1e8, 0.0, -1e8))
    corners = frame.to_user([[-9, -3, 1], [9, -3, 1], [0, 30, 12]])
    mesh = replace(sheets(1.0), vertices=corners, faces=np.array([[0, 2, 1]], np.int32))
    depth = draw_mesh(mesh, frame.camera_to_user(CAMERA)).depth
    assert depth == pytest.approx(2 / (1 - CAMERA.rays()[..., 1] / 3), rel=1e-5)


def test_what_is_behind_the_camera_is_not_drawn():
    drawing = draw_mesh(sheets(-2.0), CAMERA)
    assert not drawing.depth.any()
    assert (drawing.shaded == 255).all()


def test_back_faces_are_brown():
    mesh = sheets(2.0)
    front, back = (draw_mesh(replace(mesh, faces=mesh.faces[:, ::way].copy()), CAMERA) for way in (1, -1))
    assert front.shaded[15, 20, 0] < front.shaded[15, 20, 2]
    assert back.shaded[15, 20, 0] > back.shaded[15, 20, 2]


def test_the_side_view_is_turned_and_holds_the_balls():
    maps = ball_maps()
    mesh, camera = fused(maps), maps[1].camera
    side = side_view(mesh, camera, 35)
    assert side.rotation[2] @ camera.rotation[2] == pytest.approx(np.cos(np.radians(35)))
    pixels = side.project(mesh.vertices)[0] / (side.width, side.height)
    inside = ((pixels > 0) & (pixels < 1)).all(1)
    assert inside[mesh.vertices[:, 2] > 0.05].all()
    assert np.ptp(pixels, axis=0).max() > 0.85


def test_the_side_view_frames_the_subject_and_not_a_far_background():
    depth = np.full((30, 40), 20.0)
    depth[5:25, 5:25] = 2
    mesh = sheets(depth)
    side = side_view(mesh, CAMERA)
    pixels = side.project(mesh.vertices[depth.ravel() == 2])[0] / (side.width, side.height)
    assert ((pixels > 0) & (pixels < 1)).all()
    assert np.ptp(pixels, axis=0).max() > 0.85
