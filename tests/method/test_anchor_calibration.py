import subprocess
import sys

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from vggs.evaluation.synthetic import make_scene, trace
from vggs.method import consistency
from vggs.method.alignment import fit_scale_shift
from vggs.method.anchors import nearest_cameras, select_anchors
from vggs.method.pinhole import Pinhole
from vggs.method.rde import estimate_depth


def test_the_worked_alignment():
    assert fit_scale_shift(torch.tensor([2.0, 3, 5]), torch.tensor([2.5, 3.6, 5.8])) == pytest.approx(
        (1.1, 0.3), abs=1e-6
    )


@settings(derandomize=True, max_examples=30, deadline=None)
@given(st.floats(1e-3, 1e3), st.floats(-10, 10))
def test_any_scale_and_shift_is_recovered(w, q):
    prior = torch.linspace(1, 2, 20, dtype=torch.float64)
    assert fit_scale_shift(prior, w * prior + q) == pytest.approx((w, q), abs=1e-7)


@pytest.mark.parametrize(
    ("prior", "rendered"),
    [
        ([], []),
        ([1, 2], [1, 2]),
        ([2, 2, 2], [1, 2, 3]),
        ([1, 2, 3], [3, 2, 1]),
        ([2, 2.001, 2.002, 2.003], [3, 3.01, 2.99, 3.02]),
        ([1, 2, 3], [1, 2, torch.nan]),
    ],
)
def test_anchors_that_fix_nothing_give_no_alignment(prior, rendered):
    assert fit_scale_shift(torch.tensor(prior).float(), torch.tensor(rendered).float()) is None


def test_the_worked_depth_estimate():
    aligned, rendered = torch.tensor([[2.0, 3, 4, 3.6, 5]]), torch.tensor([[2.04, 2.92, 4.2, 2.9, 5.19]])
    target, unreliable = estimate_depth(aligned, rendered, torch.tensor([0, 1, 2]), 2)
    torch.testing.assert_close(target, torch.tensor([[2.04, 2.92, 4.2, 3.58, 5.19]]))
    assert unreliable.tolist() == [[False, False, False, True, False]]


def test_anchors_are_the_best_then_the_most_spread():
    ranked = torch.tensor([55, 56, 0, 1, 99, 98, 9])
    assert select_anchors(ranked, width=10, best=2, spread=3).tolist() == [55, 56, 0, 99, 9]
    assert select_anchors(ranked[:1], width=10, best=2, spread=3).tolist() == [55]


def test_neighbours_are_ranked_by_distance_within_the_angle():
    centers = torch.tensor([[0.0, 0, 0], [3, 0, 0], [1, 0, 0], [0.5, 0, 0], [9, 0, 0]])
    axes = torch.tensor([[0.0, 0, 1]] * 3 + [[1, 0, 0], [0, 0, 1]])
    neighbours = nearest_cameras(centers, axes, 2, 45)
    assert (neighbours[0], neighbours[3]) == ([2, 1], [])


@pytest.fixture(scope="module")
def true_views():
    views = []
    for view in make_scene(2, 160, 120).views:
        camera = view.camera.reduced(2)
        depth, normal = trace(camera)
        maps = (
            depth,
            normal.transpose(2, 0, 1),
            -(normal * camera.rays()).sum(-1) * depth,
            view.image.mean(-1) / 255,
        )
        intrinsics = camera.fx, camera.fy, camera.cx, camera.cy
        tensors = (torch.tensor(np.float32(each)) for each in maps)
        views.append(
            consistency.RenderedView(
                Pinhole(
                    camera.width,
                    camera.height,
                    torch.tensor(intrinsics).float(),
                    torch.tensor(camera.world_to_camera).float(),
                ),
                *tensors,
            )
        )
    return views


def dense_consistency(view, neighbour):
    errors = consistency.round_trip_error(view, neighbour).flatten()
    return consistency.consistency(
        errors, consistency.patch_ncc(view, neighbour.camera, neighbour.grey, torch.arange(len(errors)))
    )


def test_true_geometry_is_consistent_and_wrong_depth_is_not(true_views):
    view, neighbour = true_views
    assert dense_consistency(view, neighbour).median() > 0.95
    farther = consistency.RenderedView(**vars(view) | {"depth": view.depth * 1.05})
    assert dense_consistency(farther, neighbour).median() == 0


def test_the_pruned_search_finds_the_dense_best(true_views, monkeypatch):
    monkeypatch.setattr(consistency, "_BATCH", 64)
    allowed = torch.rand(60, 80, generator=torch.Generator().manual_seed(0)) > 0.5
    scores = dense_consistency(*true_views) * allowed.flatten()
    torch.testing.assert_close(
        scores[consistency.most_consistent(*true_views, allowed, 30)], scores.topk(30).values
    )
    assert not len(consistency.most_consistent(*true_views, allowed & False, 30))


def test_the_method_needs_only_torch():
    script = (
        "import sys, torch; before = set(sys.modules);"
        "from vggs.method import alignment, anchors, consistency, losses, rde;"
        "print([m for m in set(sys.modules) - before if m != 'vggs' and not m.startswith('vggs.method')])"
    )
    assert subprocess.check_output([sys.executable, "-c", script], text=True).strip() == "[]"
