"""Laying a mesh flat. Each chart is the surface as one photo sees it, so texels go where there is detail."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from scipy import sparse
from scipy.sparse.csgraph import connected_components

from vggs.export.cleaning import area_normals
from vggs.export.coverage import Coverage
from vggs.meshing.mesh import Mesh
from vggs.utils.errors import VggsError

_TEXELS_PER_PIXEL = 1.4
"""Across a photo's pixel, if the texture has room: resampling at 1 would blur."""
_GUTTER = 2
"""Texels around each chart, against bleeding."""
_SMOOTHING_STEPS = 12
"""How many faces away a face's neighbours have a say in its photo."""
_GOOD_ENOUGH = 0.25
"""A face may follow its neighbours to a photo that gives it this share of the pixels of its best one."""
_PARTLY_HIDDEN = 0.1
"""What a photo counts for if it hides some corner of the face."""
_UNSEEN_DETAIL = 0.5
"""The resolution of what no photo sees, compared with the rest."""


class Atlas(NamedTuple):
    source: np.ndarray
    """(V',) the mesh's vertex that each of the atlas's is a copy of."""
    faces: np.ndarray
    """(F, 3) int32 into the atlas's vertices, in the mesh's order."""
    pixels: np.ndarray
    """(V', 2) in texels, from the top left corner."""
    size: tuple[int, int]
    """The texture's width and height."""
    zoom: float
    """Texels across a photo's pixel."""

    def capped(self, texels: float) -> "Atlas":
        """Reduced, if need be, to about so many texels."""
        factor = min(1, (texels / (self.size[0] * self.size[1])) ** 0.5)
        size = int(self.size[0] * factor) + 1, int(self.size[1] * factor) + 1
        return self._replace(pixels=self.pixels * factor, size=size, zoom=self.zoom * factor)


def lay_flat(mesh: Mesh, photos: Sequence[Coverage], most_side: int) -> Atlas:
    neighbours = _face_neighbours(mesh.faces)
    labels = _label_faces(mesh, photos, neighbours)
    one, other = neighbours.nonzero()
    same = labels[one] == labels[other]
    joined = sparse.coo_array((same[same], (one[same], other[same])), neighbours.shape)
    chart_of_face = connected_components(joined, directed=False)[1].astype(np.int64)
    keys, faces = np.unique(chart_of_face[:, None] << 32 | mesh.faces, return_inverse=True)
    chart, source, faces = keys >> 32, keys & 0xFFFFFFFF, faces.reshape(-1, 3).astype(np.int32)
    label = np.empty(len(keys), int)
    label[faces] = labels[:, None]

    points, flat = mesh.vertices[source], np.empty((len(keys), 2))
    for index, photo in enumerate(photos):
        flat[label == index] = photo.camera.project(points[label == index])[0]
    sharpest = np.min(
        [np.linalg.norm(points - p.camera.center, axis=1) / p.camera.fx for p in photos], axis=0
    )
    first = np.flatnonzero(np.diff(chart, prepend=-1))
    pixel_size = np.maximum.reduceat(sharpest, first)[chart, None] / _UNSEEN_DETAIL
    for axis in range(3):
        along = (label - len(photos)) // 2 == axis
        flat[along] = np.delete(points[along] - points[0], axis, 1) / pixel_size[along]

    flat = _turned_level(flat, chart, first)
    flat -= np.minimum.reduceat(flat, first)[chart]
    corners, size, zoom = _pack(np.maximum.reduceat(flat, first), most_side)
    return Atlas(source, faces, flat * zoom + corners[chart], size, zoom)


def _face_neighbours(faces: np.ndarray) -> sparse.csr_array:
    """(F, F) 1 where two faces share an edge, and on the diagonal."""
    start, end = faces.ravel().astype(np.int64), faces[:, [1, 2, 0]].ravel()
    edge = np.unique(np.minimum(start, end) << 32 | np.maximum(start, end), return_inverse=True)[1]
    has_edge = sparse.csr_array((np.ones(len(edge), np.float32), (np.arange(len(edge)) // 3, edge)))
    return (has_edge @ has_edge.T).sign()


def _label_faces(mesh: Mesh, photos: Sequence[Coverage], neighbours: sparse.csr_array) -> np.ndarray:
    """(F,) the photo that a face is laid flat by; after those come +x, -x, +y and so on, for the unseen."""
    normals, middles = area_normals(mesh.vertices, mesh.faces), mesh.vertices[mesh.faces].mean(1)
    normals /= np.linalg.norm(normals, axis=1, keepdims=True).clip(1e-300)
    scores = np.zeros((len(mesh.faces), len(photos)), np.float32)
    for index, photo in enumerate(photos):
        corners_seen = photo.sees(mesh.vertices)[mesh.faces].all(1)
        seen = photo.sees(middles) & (photo.camera.project(mesh.vertices)[1] > 0)[mesh.faces].all(1)
        scores[:, index] = (
            photo.pixel_density(middles, normals) * seen * np.where(corners_seen, 1, _PARTLY_HIDDEN)
        )
    unseen = ~scores.any(1, keepdims=True)
    scores = np.hstack(
        [scores, (normals.repeat(2, 1) * np.tile([1, -1], 3)).clip(1e-6) * unseen], dtype=np.float32
    )
    scores /= scores.max(1, keepdims=True)
    average = sparse.diags_array(1 / neighbours.sum(1)) @ neighbours
    allowed, votes = scores >= _GOOD_ENOUGH, scores
    for step in range(_SMOOTHING_STEPS):
        if step == _SMOOTHING_STEPS // 2:  # From here on the choices are what spreads, which swallows specks.
            votes = np.eye(scores.shape[1], dtype=np.float32)[(votes * allowed).argmax(1)]
        votes = average @ votes
    return (votes * allowed).argmax(1)


def _turned_level(flat: np.ndarray, chart: np.ndarray, first: np.ndarray) -> np.ndarray:
    """Each chart's points (V', 2), turned so that its long axis is horizontal."""
    points = flat @ np.array([1, 1j])
    points -= (np.add.reduceat(points, first) / np.bincount(chart))[chart]
    points *= np.exp(-0.5j * np.angle(np.add.reduceat(points**2, first)))[chart]
    return np.stack([points.real, points.imag], 1)


def _pack(extents: np.ndarray, most_side: int) -> tuple[np.ndarray, tuple[int, int], float]:
    """Shelve boxes (C, 2), the tallest first, shrinking them until they fit: corners, the size, the zoom."""
    order, zoom, gutter = np.argsort(-extents[:, 1]), _TEXELS_PER_PIXEL, _GUTTER
    while True:
        boxes = np.ceil(extents[order] * zoom).astype(int) + 2 * gutter
        width = min(most_side, max(int(np.sqrt(1.1 * boxes.prod(1).sum())), boxes[:, 0].max()))
        corners, x, y, bottom = np.empty_like(boxes), 0, 0, 0
        for index, (across, down) in zip(order.tolist(), boxes.tolist(), strict=True):
            if x + across > width:
                x, y = 0, bottom
            corners[index], x, bottom = (x, y), x + across, max(bottom, y + down)
        if max(bottom, boxes[:, 0].max()) <= most_side:
            return corners + gutter, (int(width), bottom), zoom
        if len(boxes) * (2 * gutter + 1) ** 2 > most_side**2 / 2:
            if not gutter:
                raise VggsError(f"--texture_size {most_side} is too small; raise it, or lower --triangles")
            gutter -= 1
        else:
            zoom *= min(0.97, (most_side / max(bottom, boxes[:, 0].max())) ** 0.5)
