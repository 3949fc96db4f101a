import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.export.scenes import sheet
from vggs.export.cleaning import area_normals, border_edges, decimate, fill_small_holes, with_faces
from vggs.meshing.mesh import Mesh


def as_mesh(shape, faces=None):
    count = len(shape.vertices)
    mesh = Mesh(np.array(shape.vertices), shape.faces, np.zeros((count, 3), np.uint8), np.ones(count, "f"))
    return with_faces(mesh, shape.faces if faces is None else faces)


def area(mesh):
    return area_normals(mesh.vertices, mesh.faces)[:, 2].sum()


@settings(max_examples=20, deadline=None, derandomize=True)
@given(st.integers(0, 1000))
def test_pinholes_are_filled_even_where_they_touch(seed):
    shape = sheet(count=40)
    near = np.abs(shape.triangles_center).max(1) < 0.4
    kept = ~near | (np.random.default_rng(seed).random(len(near)) > 0.04)
    filled = fill_small_holes(as_mesh(shape, shape.faces[kept]))
    assert len(border_edges(filled.faces)) == 4 * 39
    assert area(filled) == pytest.approx(36)


def test_a_large_hole_stays_and_an_island_gets_no_back():
    shape = sheet()
    reach = np.abs(shape.triangles_center.reshape(-1, 2, 3).mean(1)).max(1).repeat(2)
    mesh = as_mesh(shape, shape.faces[(reach > 0.6) | (reach < 0.1)])
    assert len(fill_small_holes(mesh).faces) == len(mesh.faces)


@pytest.mark.parametrize("triangles", [100, 3000])
def test_decimation_keeps_a_sheets_outline_and_its_bump(triangles):
    def bump(x, y):
        return 0.3 * np.exp(-(x**2 + y**2) / 0.1)

    small = decimate(as_mesh(sheet(bump)), triangles, np.zeros(3), 5.0)
    assert 0.9 * triangles <= len(small.faces) <= triangles
    assert area(small) == pytest.approx(36, rel=0.01)
    assert small.vertices[:, 2] == pytest.approx(bump(*small.vertices[:, :2].T), abs=0.04)
    assert small.vertices[:, 2].max() > 0.25


def test_a_far_rough_background_does_not_take_the_subjects_triangles():
    rng = np.random.default_rng(0)
    land = as_mesh(sheet(lambda x, y: rng.normal(size=x.shape) * 0.01 * (np.hypot(x, y) + 0.3), 30.0))
    near = [(np.abs(decimate(land, 3000, np.zeros(3), r).vertices) < 3).all(1).mean() for r in (1, 100)]
    assert near[0] > 2 * near[1]
