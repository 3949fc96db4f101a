import numpy as np
import pytest
import torch
from scipy.sparse import coo_array
from scipy.sparse.csgraph import connected_components

from vggs.meshing.blocks import BLOCK, block_offsets, pack, unpack
from vggs.meshing.marching import marching_cubes
from vggs.meshing.pieces import label_pieces


def march(field, device="cpu"):
    """The surface of a dense cube of values, centred on the origin."""
    side = len(field) // BLOCK
    keys = pack(block_offsets(side, torch.device(device)) - side // 2)
    blocks = field.reshape((side, BLOCK) * 3).transpose(0, 2, 4, 1, 3, 5).reshape(side**3, -1)
    distances = torch.tensor(np.vstack([blocks, blocks[0] * np.nan]), dtype=torch.float32, device=device)
    vertices, faces, _ = marching_cubes(keys, distances, len(keys))
    return vertices.T.cpu().numpy().astype(float), faces.cpu().numpy()


def assert_closed_manifold(vertices, faces):
    edges = [tuple(edge) for edge in faces[:, [0, 1, 1, 2, 2, 0]].reshape(-1, 2).tolist()]
    assert len(set(edges)) == len(edges)
    assert set(edges) == {edge[::-1] for edge in edges}
    assert len(np.unique(vertices, axis=0)) == len(vertices) == len(np.unique(faces))


def test_a_ball_is_closed_across_blocks_and_faces_outwards(device):
    vertices, faces = march(np.linalg.norm(np.mgrid[-12:12, -12:12, -12:12], axis=0) - 9, device)
    assert_closed_manifold(vertices, faces)
    assert len(vertices) - len(faces) / 2 == 2
    assert np.abs(np.linalg.norm(vertices, axis=1) - 9).max() < 0.03
    assert np.linalg.det(vertices[faces]).sum() / 6 == pytest.approx(4 / 3 * np.pi * 9**3, rel=0.01)


@pytest.mark.parametrize("seed", range(3))
def test_any_field_gives_a_closed_manifold(seed):
    # Noise reaches all 256 cases, and rounding it gives exact zeros.
    noise = np.random.default_rng(seed).normal(size=(22, 22, 22)).round(1)
    assert_closed_manifold(*march(np.pad(noise, 1, constant_values=1)))


def test_cells_with_an_unseen_corner_make_no_surface():
    field = np.mgrid[-4:4, -4:4, -4:4][2] - 0.25
    assert len(march(field)[1]) == 2 * 7 * 7
    field[3, 3, 4] = np.nan
    vertices, faces = march(field)
    assert len(faces) == 2 * (7 * 7 - 4)
    assert (vertices[:, 2] == 0.25).all()


def test_keys_round_trip_and_sort_as_coordinates():
    cells = np.random.default_rng(0).integers(-(2**20), 2**20, (3, 200))
    keys = pack(torch.tensor(cells))
    assert (unpack(keys).numpy() == cells).all()
    assert (keys.argsort().numpy() == np.lexsort(cells[::-1])).all()


@pytest.mark.parametrize("count", [0, 100, 400, 2000])
def test_pieces_match_scipy(count, device):
    faces = np.random.default_rng(count).integers(0, 2000, (count, 3))
    links = faces[:, [0, 0]].ravel(), faces[:, 1:].ravel()
    expected = connected_components(coo_array((np.ones(2 * count), links), (2000, 2000)), directed=False)[1]
    lowest = np.unique(expected, return_index=True)[1][expected]
    assert (label_pieces(torch.tensor(faces, device=device), 2000).cpu().numpy() == lowest).all()
