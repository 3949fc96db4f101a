"""Telling the subject from its surroundings: it is what the cameras aim at and keep in their frames."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from scipy import ndimage

from vggs.cameras.upright import up_direction
from vggs.export.ground import LEVEL, Ground, find_ground, water_levels
from vggs.export.sightings import Sightings, sight
from vggs.meshing.mesh import Mesh
from vggs.meshing.pieces import label_pieces
from vggs.scene.camera import Camera

_CELL = 0.01
"""The side of the cells by which surface is joined into objects, as a share of the cameras' distance."""
_REACH = 80
"""How many cells from the aim are looked at. A subject does not reach the cameras."""
_CLEARANCE = 0.012
"""What is lower than this share of the cameras' distance above the ground joins nothing: mats, noise."""
_CLEARANCE_SIGMAS = 4
"""On rough ground, the clearance is this many standard deviations of its height."""
_CONFIRMED, _GUESSED_CLEARANCE = 1.0, 3
"""A vertex with less confidence than this must be so many times as high."""
_FOOT_CELLS = 2
"""How far below the clearance a subject may spread beyond what is above it."""
_LEAST_ATTENTION = 0.1
"""A subject has at least this share of the cameras' attention."""
_LEAST_FRAMED = 0.6
"""On average, a subject's points are in the frames of this share of the cameras, or more."""
_MOST_BORDER = 0.4
"""Something that covers more than this share of the pictures' borders is a façade or a room."""
_MOST_ISLAND_BORDER = 0.05
"""The same for what a water level leaves dry, which could be the top of anything."""
_LEAST_PROUD = 0.4
"""A part has this share of its surface steep, or well above the ground."""
_PART_GAP, _CRUMB_GAP = 0.5, 0.1
"""How far a separate part, and a crumb, may lie from the subject, as a share of the subject's size."""
_CRUMB = 0.01
"""A piece is a crumb if it fills less of the photos than this share of what the main piece fills."""
_SHRED, _SHRED_CONFIRMED = 0.1, 0.5
"""A shred has less than this share of the subject's faces, and is confirmed less than this share as well."""
_MOST_SHORE_LEVELS = 4
"""A shore is no higher than this many water levels."""
_SAME_WIDTH = 0.95
"""An island that keeps this share of its width as the water rises has steep sides."""
_LEAVING = 0.5
"""A part may touch the pictures' borders this much, relative to a surface that fills the pictures."""
_PART_FRAMED = 0.9
"""A part that is not right beside the subject is framed at least this well, compared with the subject."""


class Selection(NamedTuple):
    faces: np.ndarray | None
    """(F,) bool, or None where there is no single subject."""
    up: np.ndarray
    """(3,) of unit length."""
    ground: Ground | None
    aim: np.ndarray
    """(3,) the point that the cameras look at."""
    distance: float
    """From them to it."""


def select_subject(mesh: Mesh, cameras: Sequence[Camera]) -> Selection:
    seen = sight(mesh, cameras)
    up = up_direction(cameras, seen.points)
    ground = find_ground(seen, up)
    up = ground.normal if ground else up
    faces = _subject_faces(mesh, seen, up, ground, _MOST_BORDER)
    if faces is None:
        ground, faces = _island(mesh, seen, up) or (ground, None)
    if faces is not None:
        faces[faces] = ~_shreds(mesh, mesh.faces[faces])
    return Selection(faces, up, ground, seen.aim, seen.distance)


def _island(mesh: Mesh, seen: Sightings, up: np.ndarray) -> tuple[Ground, np.ndarray] | None:
    """The lowest water level that leaves a subject, and no shore or reef that the next level would cover."""
    islands: list[tuple[Ground, np.ndarray]] = []
    width = np.inf
    for level in water_levels(seen, up):
        faces = _subject_faces(mesh, seen, up, level, _MOST_ISLAND_BORDER)
        if faces is None:
            continue
        points = mesh.vertices[mesh.faces[faces, 0]] - seen.aim
        before, width = width, np.linalg.norm(np.cross(points, up), axis=1).max()
        if width > _SAME_WIDTH * before:
            return islands[-1]
        islands.append((level, faces))
        if len(islands) > _MOST_SHORE_LEVELS:
            break
    return islands[0] if islands else None  # It tapers, like a pyramid.


def _shreds(mesh: Mesh, faces: np.ndarray) -> np.ndarray:
    """(F,) bool: the faces of connected pieces that are small and poorly confirmed."""
    piece = label_pieces(torch.from_numpy(faces).long(), len(mesh.vertices)).numpy()[faces[:, 0]]
    is_confirmed, sizes = mesh.confidence[faces[:, 0]] >= _CONFIRMED, np.bincount(piece)
    is_weak = np.bincount(piece, is_confirmed) < _SHRED_CONFIRMED * is_confirmed.mean() * sizes
    return (is_weak & (sizes < _SHRED * len(faces)))[piece]


def _subject_faces(
    mesh: Mesh, seen: Sightings, up: np.ndarray, ground: Ground | None, most_border: float
) -> np.ndarray | None:
    """(F,) bool: what stands on `ground` at the aim, if that is a single subject."""
    clearance = max(_CLEARANCE, _CLEARANCE_SIGMAS * ground.roughness if ground else 0)
    grid = _Grid(seen, up, ground)
    cells, sample_cells = grid.cells(mesh.vertices), grid.cells(seen.points)
    heights, sample_heights = grid.heights(mesh.vertices), grid.heights(seen.points)
    # Where no photos agree, as on a plain table, the ground is a guess and bulges.
    clear = heights > clearance * np.where(mesh.confidence < _CONFIRMED, _GUESSED_CLEARANCE, 1)
    sample_clear = sample_heights > _GUESSED_CLEARANCE * clearance

    # Samples fill in large triangles, and vertices what the samples are too sparse for.
    filled = np.zeros(grid.size + 1, bool)
    filled[cells[clear]] = filled[sample_cells[sample_clear]] = True
    labels = ndimage.label(filled[:-1].reshape(grid.shape), np.ones((3, 3, 3)))[0]
    sample_labels = np.append(labels, 0)[sample_cells] * (sample_heights > clearance)
    is_proud = sample_clear | (seen.normals @ up < LEVEL)
    chosen = _choose_pieces(labels, sample_labels, is_proud, seen, most_border)
    if chosen is None:
        return None

    body = chosen[labels]
    kept = np.append(body, False)[cells] & (heights > clearance)
    allowed = kept
    if ground:
        # Below the clearance, keep what is under the subject's lowest parts and above the ground's noise.
        foot = body[..., : grid.layer(clearance) + 2].any(2)
        foot = ndimage.binary_dilation(foot, np.ones((3, 3)), iterations=_FOOT_CELLS)
        low = np.append(np.broadcast_to(foot[..., None], grid.shape), False)[cells]
        low &= heights <= _GUESSED_CLEARANCE * clearance
        allowed, kept = kept | low, kept | low & (heights > ground.noise)
    faces = np.flatnonzero(kept[mesh.faces[:, 0]] | kept[mesh.faces[:, 1]] | kept[mesh.faces[:, 2]])
    taken = np.zeros(len(mesh.faces), bool)
    taken[faces] = allowed[mesh.faces[faces]].all(1)
    return taken if taken.any() else None


class _Grid:
    """Cells around the aim, with the last axis pointing up."""

    shape = (2 * _REACH,) * 3
    size = (2 * _REACH) ** 3

    def __init__(self, seen: Sightings, up: np.ndarray, ground: Ground | None) -> None:
        self.aim, self.distance, self.ground = seen.aim, seen.distance, ground
        self.axes = np.linalg.svd(up[None])[2][[1, 2, 0]]
        self.axes[2] = up

    def cells(self, points: np.ndarray) -> np.ndarray:
        """(N,) flat indices; `size` for a point outside."""
        axes = self.axes / (_CELL * self.distance)
        x, y, z = (
            (axes @ points.T + (_REACH - axes @ self.aim)[:, None]).clip(-1, 2 * _REACH).astype(np.int32)
        )
        inside = (np.minimum(np.minimum(x, y), z) > 0) & (np.maximum(np.maximum(x, y), z) < 2 * _REACH)
        return np.where(inside, (x * self.shape[1] + y) * self.shape[2] + z, self.size)

    def heights(self, points: np.ndarray) -> np.ndarray:
        """(N,) above the ground, as shares of the cameras' distance; infinite if there is no ground."""
        return self.ground.height(points) / self.distance if self.ground else np.full(len(points), np.inf)

    def layer(self, height: float) -> int:
        return int(_REACH + (height - self.heights(self.aim[None])[0]) / _CELL)


def _choose_pieces(
    labels: np.ndarray,
    sample_labels: np.ndarray,
    is_proud: np.ndarray,
    seen: Sightings,
    most_border: float,
) -> np.ndarray | None:
    """For each label, whether it is the piece with the most attention or a part that goes with it.

    Args:
        sample_labels: (N,) of the sightings.
        is_proud: (N,) bool: which of them are high or steep, and so no bulge of the ground.
    """
    boxes = [[(side.start, side.stop) for side in box] for box in ndimage.find_objects(labels)]
    if not boxes:
        return None
    low, high = np.array([[(0, 0)] * 3, *boxes]).transpose(2, 0, 1)
    samples, attention, border, framed, proud = (
        np.bincount(sample_labels, values, len(low))
        for values in (None, seen.attention, seen.border, seen.framed, is_proud)
    )
    framed = framed / samples.clip(1)
    endless = (low <= 1).any(1) | (high == 2 * _REACH).any(1)
    main = 1 + attention[1:].argmax()
    if endless[main] or framed[main] < _LEAST_FRAMED or border[main] > most_border:
        return None

    # What leaves the frame much more than the subject does is a backdrop.
    leaving = border / samples.clip(1)
    eligible = (
        ~endless
        & (proud > _LEAST_PROUD * samples)
        & (leaving <= 2 * leaving[main] + _LEAVING / len(seen.points))
    )
    is_part = eligible & (samples >= _CRUMB * samples[main]) & (framed >= _PART_FRAMED * framed[main])

    def within(share: float, chosen: np.ndarray) -> np.ndarray:
        gaps = np.maximum(low[chosen] - high[:, None], low[:, None] - high[chosen]).clip(0)
        return np.linalg.norm(gaps, axis=2).min(1) <= share * (high[main] - low[main]).max()

    chosen = np.arange(len(low)) == main
    while (more := within(_PART_GAP, chosen) & is_part & ~chosen).any():
        chosen |= more
    chosen |= within(_CRUMB_GAP, chosen) & eligible
    return chosen if attention[chosen].sum() >= _LEAST_ATTENTION else None
