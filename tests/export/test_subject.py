from dataclasses import replace

import numpy as np
import pytest
import trimesh

from tests.export.scenes import TURN, around, ball, box, capture, from_input, sheet, table_top, to_input, toys
from vggs.arguments.export import ExportParams
from vggs.export.choosing import choose
from vggs.scene.capture import rigid_pose
from vggs.utils.errors import VggsError


def chosen(scene, **options):
    choice = choose(scene.mesh, scene.cameras, ExportParams(**options))
    return choice, from_input(choice.mesh.vertices)


def assert_is_the_toys(scene, floor=0.04):
    choice, points = chosen(scene)
    assert choice.is_subject
    assert points.min(0)[1:] == pytest.approx([-0.52, 0], abs=floor)
    assert points.max(0) == pytest.approx([0.3, 0.6, 0.6], abs=0.05)
    assert points[:, 0].min() > -0.36
    everything = from_input(scene.mesh.vertices)
    on_toys = (everything[:, 2] > 0.12) & (np.abs(everything[:, :2]) < 0.6).all(1)
    assert (points[:, 2] > 0.12).sum() == on_toys.sum()
    return choice


def test_separate_parts_stay_and_the_table_and_a_jar_go():
    choice = assert_is_the_toys(table_top())
    assert choice.up == pytest.approx(TURN.apply([0, 0, 1]), abs=2e-3)
    assert from_input(choice.mesh.vertices)[choice.mesh.faces, 2].max(1).min() > 1e-3


@pytest.mark.parametrize(
    ("azimuths", "elevation"), [(range(0, 360, 60), 30), ([0, 120, 240], 75), ([-5, 5], 15)]
)
def test_from_all_round_from_above_and_from_two_photos(azimuths, elevation):
    assert_is_the_toys(capture([*toys(), sheet()], around(azimuths, elevation)), floor=0.1)


def test_an_unconfirmed_shred_beside_it_goes():
    scene = capture(
        [ball((0, 0, 0.3), 0.3), box((0, 0.4, 0.35), (0.1, 0.5, 0.45), 0.08), sheet()], around([-30, 0, 30])
    )
    assert chosen(scene)[1][:, 1].max() > 0.45
    scene.mesh.confidence[from_input(scene.mesh.vertices)[:, 1] > 0.35] = 0
    assert chosen(scene)[1][:, 1].max() < 0.35


def test_on_rough_ground():
    ground = sheet(lambda x, y: 0.02 * np.sin(9 * x) * np.cos(7 * y))
    assert_is_the_toys(capture([*toys(), ground], around([-30, 0, 30])), floor=0.06)


def test_on_ground_that_is_no_plane():
    bowl = sheet(lambda x, y: 0.1 * np.sin(5 * x + 1) + 0.08 * np.sin(11 * y) * np.cos(9 * x) - 0.2)
    scene = capture([box((-0.2, -0.3, -0.4), (0.2, 0.3, 0.5), 0.05), bowl], around(range(0, 360, 60)))
    choice, points = chosen(scene)
    assert choice.is_subject and choice.ground.roughness == 0
    assert np.abs(points).max(0) == pytest.approx([0.2, 0.3, 0.5], abs=0.12)
    assert points[:, 2].min() < 0.05


def test_before_a_wall_and_on_a_table_above_the_floor():
    room = [box((-0.9, -1.2, -0.05), (0.9, 1.2, 0), 0.2), sheet(lambda x, y: 0 * x - 0.6)]
    wall = box((-1.05, -3, -0.6), (-1.0, 3, 2), 0.3)
    assert_is_the_toys(capture([*toys(), *room, wall], around([-25, 0, 25], 25)))


def test_what_masks_have_cut_out_stays_whole():
    scene = capture(toys(), around([-30, 0, 30]))
    assert len(chosen(scene)[0].mesh.faces) == len(scene.mesh.faces)


def test_the_lid_of_a_box_is_not_the_ground():
    crate = box((-0.3, -0.4, 0), (0.3, 0.4, 0.3), 0.08)
    points = chosen(capture([crate, ball((0, 0, 0.38), 0.08), sheet()], around([-30, 0, 30], 50)))[1]
    assert points.min(0) == pytest.approx([-0.3, -0.4, 0], abs=0.06)


def facade():
    wall = box((-0.1, -3, 0), (0, 3, 2), 0.15)
    return capture([wall, box((0, -0.2, 0.3), (0.1, 0.2, 0.4), 0.1), sheet()], around([-15, 0, 15], 8))


def room():
    walls = box((-2, -2, 0), (2, 2, 2), 0.25)
    walls.invert()
    cameras = [
        replace(each, fx=150, fy=150, world_to_camera=rigid_pose(each.rotation, each.center / 8 + (0, 0, 1)))
        for each in around(range(0, 360, 45), 5)
    ]
    return capture([walls], cameras)


@pytest.mark.parametrize("make", [facade, room, lambda: capture([sheet()], around([-20, 0, 20], 70))])
def test_with_no_single_subject_it_is_the_whole_scene(make):
    scene = make()
    choice = chosen(scene)[0]
    assert not choice.is_subject
    assert len(choice.mesh.faces) == len(scene.mesh.faces)


def test_whole_crop_and_confidence_overrule_it():
    scene = table_top()
    assert len(chosen(scene, whole=True)[0].mesh.faces) == len(scene.mesh.faces)
    jar = to_input([-1.0, 0.75, 0.2])
    points = chosen(scene, crop=(*(jar + 12), *(jar - 12)))[0].mesh.vertices
    assert np.abs(points - jar).max() <= 12
    with pytest.raises(VggsError, match="no surface is inside --crop; the mesh reaches from"):
        chosen(scene, crop=(0, 0, 0, 1, 1, 1))

    confidence = np.where(from_input(scene.mesh.vertices)[:, 2] > 0.4, 1, 3).astype(np.float32)
    scene = replace(scene, mesh=replace(scene.mesh, confidence=confidence))
    assert chosen(scene, min_confidence=2)[1][:, 2].max() == pytest.approx(0.4, abs=0.01)
    with pytest.raises(VggsError, match="leaves nothing; the best is 3"):
        chosen(scene, min_confidence=4)


def test_a_long_thing_is_squared_up():
    brick = box((-0.5, -0.1, 0), (0.5, 0.1, 0.2), 0.05)
    brick.apply_transform(trimesh.transformations.rotation_matrix(1.1, (0, 0, 1)))
    choice = chosen(capture([brick, sheet()], around([-40, 0, 40])))[0]
    assert np.ptp(choice.mesh.vertices @ choice.axes.T, axis=0) / 40 == pytest.approx([1, 0.2, 0.2], abs=0.04)
