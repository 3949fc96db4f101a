"""Connected pieces of a mesh, and which of them are floaters."""

import torch
from torch import Tensor

from vggs.arguments.meshing import MeshParams
from vggs.meshing.blocks import around, find, pack
from vggs.meshing.indexing import pick, pick_columns, true_at
from vggs.meshing.trimming import VotedMesh

_BESIDE_VOXELS = 16


def label_pieces(faces: Tensor, vertex_count: int) -> Tensor:
    """(V,) the lowest vertex of each vertex's piece, by hooking trees together and flattening them."""
    labels = torch.arange(vertex_count, device=faces.device)
    one, other = faces[:, 0].repeat(2), faces[:, 1:].T.flatten()
    while len(one):
        labels.scatter_reduce_(0, torch.maximum(one, other), torch.minimum(one, other), "amin")
        while not torch.equal(above := pick(labels, labels), labels):
            labels = above
        one, other = pick(labels, one), pick(labels, other)
        apart = true_at(one != other)
        one, other = pick(one, apart), pick(other, apart)
    return labels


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
