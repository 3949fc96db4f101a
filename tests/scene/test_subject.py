from dataclasses import replace

import numpy as np
import pytest
import torch

from tests.cameras.scenes import random_similarity
from vggs.evaluation.synthetic import BALLS, orbit_camera, trace
from vggs.scene.subject import Subject, find_subject

NARROW = [orbit_camera(azimuth, 160, 120) for azimuth in (-40, 0, 40)]
CAMERAS = [replace(camera, fx=0.7 * camera.fx, fy=0.7 * camera.fy) for camera in NARROW]


def subject_of(cameras, depths):
    depths = [torch.tensor(depth) for depth in depths]
    return find_subject(cameras, depths, [torch.ones_like(depth) for depth in depths])


def test_what_stands_on_the_ground_is_the_subject_and_a_bare_ground_is_its_own():
    subject = subject_of(CAMERAS, [trace(camera)[0] for camera in CAMERAS])
    reach = (np.linalg.norm(BALLS[:, :3] - subject.center, axis=1) + BALLS[:, 3]).max()
    assert 0.95 * reach < subject.radius < 1.3 * reach
    floors = [-camera.center[2] / (camera.rays() @ camera.rotation)[..., 2] for camera in CAMERAS]
    assert subject_of(CAMERAS, floors).radius > 1.3 * subject.radius


def test_a_hedge_behind_the_subject_is_not_part_of_it():
    cameras = [orbit_camera(azimuth, 160, 120, 35) for azimuth in (-35, 0, 35)]
    cameras = [replace(camera, fx=130, fy=130) for camera in cameras]
    hedges = [(-1.3 - camera.center[0]) / (camera.rays() @ camera.rotation)[..., 0] for camera in cameras]
    subject = subject_of(cameras, np.minimum([trace(camera)[0] for camera in cameras], hedges))
    assert (np.linalg.norm(BALLS[:, :3] - subject.center, axis=1) + BALLS[:, 3]).max() < subject.radius < 0.8


@pytest.mark.parametrize("seed", range(3))
def test_the_subject_moves_with_the_scene(seed):
    move, depths = random_similarity(np.random.default_rng(seed)), [trace(camera)[0] for camera in CAMERAS]
    here = subject_of(CAMERAS, depths)
    there = subject_of(list(map(move.camera, CAMERAS)), [move.scale * depth for depth in depths])
    assert np.allclose(there.center, move.points(here.center))
    assert there.radius == pytest.approx(move.scale * here.radius)


def test_the_outline_of_a_ball_is_where_the_ball_is_seen():
    camera, ball = NARROW[1], Subject(BALLS[0, :3], BALLS[0, 3])
    on_it = (
        np.abs(np.linalg.norm(camera.unproject(trace(camera)[0]) - ball.center, axis=-1) - ball.radius) < 1e-6
    )
    outline = ball.outline(camera, torch.device("cpu")).numpy()
    assert outline[on_it].all() and outline.sum() < 1.2 * on_it.sum()
    assert Subject(ball.center, np.inf).outline(camera, torch.device("cpu")).all()
