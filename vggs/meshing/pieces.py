"""Connected pieces of a mesh, and which of them are floaters."""

import torch
from torch import Tensor

from vggs.arguments.meshing import MeshParams
from vggs.meshing.blocks import around, find, pack
from vggs.meshing.indexing import chunks, pick, pick_columns, true_at
from vggs.meshing.trimming import VotedMesh

_BESIDE_VOXELS = 16
"""A fragment within about this distance of a kept piece is beside it."""


def label_pieces(faces: Tensor, vertex_count: int) -> Tensor:
    """(V,) the lowest vertex of each vertex's piece, by hooking trees together and flattening them."""
    labels = torch.arange(vertex_count, device=faces.device)
    for part in chunks(len(faces), 1, faces.device):
        one, other = faces[part, 0].repeat(2), faces[part, 1:].T.flatten()
        low, high = int(faces[part].min()), int(faces[part].max()) + 1
        while len(one):
            one, other = _roots(labels, one), _roots(labels, other)
            apart = true_at(one != other)
            one, other = pick(one, apart), pick(other, apart)
            labels.scatter_reduce_(0, torch.maximum(one, other), torch.minimum(one, other), "amin")
            _flatten(labels, slice(low, high))
    _flatten(labels, slice(None))
    return labels


def _roots(labels: Tensor, vertices: Tensor) -> Tensor:
    vertices = pick(labels, vertices)
    while not torch.equal(above := pick(labels, vertices), vertices):
        vertices = above
    return vertices


def _flatten(labels: Tensor, span: slice) -> None:
    while not torch.equal(above := pick(labels, labels[span]), labels[span]):
        labels[span] = above


def without_floaters(mesh: VotedMesh, voxel: float, params: MeshParams) -> VotedMesh:
    """The pieces to keep. The largest is always among them."""
    vertices, faces, votes = mesh
    labels = label_pieces(faces, vertices.shape[1])

    def per_piece(values: Tensor) -> Tensor:
        return torch.zeros_like(values).scatter_add_(0, labels, values)

    sizes = per_piece(torch.ones_like(labels))
    keep = torch.zeros_like(sizes, dtype=torch.bool)
    if params.num_cluster:
        keep[sizes.topk(min(params.num_cluster, len(sizes))).indices] = True
    else:
        upheld = per_piece(votes.support - votes.opposition) > 0
        # Views seldom agree by chance, so a few vertices that they share are worth many lone ones.
        evidence = per_piece(votes.confidence * votes.confidence.clamp(min=1))
        keep = upheld & (evidence >= params.floater_vertices)
        keep[sizes.argmax()] = True
        # What lies just beside a real piece is mostly a part of it that an occlusion has cut off.
        size, real = _BESIDE_VOXELS * voxel, pick(keep, labels)
        reach, rest = around(pick_columns(vertices, true_at(real)), size), true_at(~real)
        beside = find(reach, pack((vertices[:, rest] / size).floor().long())) < len(reach)
        adjoining = torch.zeros_like(keep).index_fill_(0, labels[rest[beside]], True)
        keep |= upheld & adjoining & (sizes >= params.fragment_vertices)
    return mesh.with_faces(pick(pick(keep, labels), faces[:, 0]))
