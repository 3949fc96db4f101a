"""Cutting a mesh down: to some of its faces, to fewer triangles, and with its small holes filled."""

from collections.abc import Iterator

import numpy as np
from scipy.spatial import KDTree

from vggs.meshing.mesh import Mesh

_SMALL_HOLE = 0.08
"""A hole is filled if it is no wider than this share of the model's longest side."""
_FIN_HEIGHT = 1e-3
"""As a share of its edge's length."""
_SIMPLIFIER_SIZE = 100.0
"""The simplifier's thresholds are absolute, and order the collapses finely for a mesh of this radius."""


def with_faces(mesh: Mesh, faces: np.ndarray) -> Mesh:
    """The mesh of these faces (F, 3) alone, without the vertices that they do not use."""
    used = np.zeros(len(mesh.vertices), bool)
    used[faces] = True
    number = np.cumsum(used, dtype=np.int32) - 1
    return Mesh(mesh.vertices[used], number[faces], mesh.colors[used], mesh.confidence[used])


def area_normals(vertices: np.ndarray, faces: np.ndarray) -> np.ndarray:
    """(F, 3) normals whose length is the face's area."""
    a, b, c = (vertices[corner] for corner in faces.T)
    return np.cross(b - a, c - a) / 2


def vertex_normals(vertices: np.ndarray, faces: np.ndarray) -> np.ndarray:
    """(V, 3) of unit length, or 0."""
    normals = area_normals(vertices, faces).repeat(3, 0)
    sums = np.stack([np.bincount(faces.ravel(), axis, len(vertices)) for axis in normals.T], 1)
    return sums / np.linalg.norm(sums, axis=1, keepdims=True).clip(1e-300)


def border_edges(faces: np.ndarray) -> np.ndarray:
    """(B, 2) the edges that one face alone has, in that face's direction."""
    start, end = faces.ravel().astype(np.int64), faces[:, [1, 2, 0]].ravel()
    keys = np.sort(np.minimum(start, end) << 32 | np.maximum(start, end) << 1 | (start > end))
    differs = np.diff(keys >> 1, prepend=-1, append=-1) != 0
    keys = keys[differs[:-1] & differs[1:]]
    edges = np.stack([keys >> 32, (keys & 0xFFFFFFFF) >> 1], 1)
    return np.where(keys[:, None] & 1, edges[:, ::-1], edges)


def fill_small_holes(mesh: Mesh) -> Mesh:
    """Span each by a fan about a new vertex, whose confidence is 0."""
    loops = list(_simple_loops(border_edges(mesh.faces)))
    if not loops:
        return mesh
    lengths = np.array([len(loop) for loop in loops])
    first, loop_of = np.cumsum(lengths) - lengths, np.arange(len(loops)).repeat(lengths)
    start, end = np.concatenate(loops), np.concatenate([loop[1:] + loop[:1] for loop in loops])
    rim = mesh.vertices[start]
    middles = np.add.reduceat(rim, first) / lengths[:, None]
    vertices = np.vstack([mesh.vertices, middles])
    fans = np.stack([end, start, len(mesh.vertices) + loop_of], 1).astype(np.int32)

    around = _normals_at(mesh.vertices, mesh.faces, start)
    # A fan over the outline of an island faces the other way.
    agreement = np.add.reduceat(area_normals(vertices, fans), first) * np.add.reduceat(around, first)
    widths = (np.maximum.reduceat(rim, first) - np.minimum.reduceat(rim, first)).max(1)
    is_hole = (agreement.sum(1) > 0) & (widths <= _SMALL_HOLE * np.ptp(mesh.vertices, axis=0).max())
    colors = np.add.reduceat(mesh.colors[start].astype(float), first) / lengths[:, None]
    confidence = np.pad(mesh.confidence, (0, len(loops)))
    grown = Mesh(vertices, mesh.faces, np.vstack([mesh.colors, colors.astype(np.uint8)]), confidence)
    return with_faces(grown, np.vstack([mesh.faces, fans[is_hole[loop_of]]]))


def _simple_loops(edges: np.ndarray) -> Iterator[list[int]]:
    """Cycles that visit no vertex twice, so that holes which touch at a corner stay apart."""
    onward: dict[int, list[int]] = {}
    for start, end in edges.tolist():
        onward.setdefault(start, []).append(end)
    for start in onward:
        path, place = [start], {start: 0}
        while onward.get(path[-1]):
            vertex = onward[path[-1]].pop()
            if vertex in place:
                yield (loop := path[place[vertex] :])
                for left in loop[1:]:
                    del place[left]
                del path[place[vertex] + 1 :]
            else:
                place[vertex] = len(path)
                path.append(vertex)


def decimate(mesh: Mesh, triangles: int, aim: np.ndarray, radius: float) -> Mesh:
    """At most so many triangles, by quadric error. Beyond `radius` from `aim`, errors count ever less."""
    if len(mesh.faces) <= triangles:
        return mesh
    from fast_simplification import simplify

    def stretched(points: np.ndarray, inverse: bool) -> np.ndarray:
        reach = np.linalg.norm(points, axis=1, keepdims=True).clip(1)
        return points * ((np.exp(reach - 1) if inverse else 1 + np.log(reach)) / reach)

    points, faces = stretched((mesh.vertices - aim) / radius, False) * _SIMPLIFIER_SIZE, mesh.faces
    points, faces = simplify(*_with_fins(points, faces), target_count=triangles)
    if len(faces) > triangles:  # Only crumbs that cannot be folded are left: the smallest go.
        faces = faces[np.argsort(-np.linalg.norm(area_normals(points, faces), axis=1))[:triangles]]
    vertices = stretched(points / _SIMPLIFIER_SIZE, True) * radius + aim
    some = slice(None, None, len(mesh.vertices) // (8 * len(vertices)) + 1)
    nearest = KDTree(mesh.vertices[some], balanced_tree=False, compact_nodes=False).query(vertices)[1]
    return with_faces(
        Mesh(vertices, faces, mesh.colors[some][nearest], mesh.confidence[some][nearest]), faces
    )


def _with_fins(points: np.ndarray, faces: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """The mesh with a minute upright triangle on each edge of its border.

    The simplifier sees no error in eating a flat sheet from its edge. It folds these fins away first, but
    keeps their planes in its quadrics, and those hold the border in place.
    """
    start, end = border_edges(faces).T
    lengths = np.linalg.norm(points[end] - points[start], axis=1, keepdims=True)
    tips = points[start] + _FIN_HEIGHT * lengths * _normals_at(points, faces, start)
    fins = np.stack([end, start, len(points) + np.arange(len(tips))], 1)
    return np.vstack([points, tips]), np.vstack([faces, fins]).astype(np.int32)


def _normals_at(vertices: np.ndarray, faces: np.ndarray, few: np.ndarray) -> np.ndarray:
    """`vertex_normals(vertices, faces)[few]`, from only the faces that it takes."""
    is_wanted = np.zeros(len(vertices), bool)
    is_wanted[few] = True
    return vertex_normals(vertices, faces[is_wanted[faces].any(1)])[few]
