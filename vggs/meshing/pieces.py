"""Connected pieces of a mesh, and which of them are floaters."""

import torch
from torch import Tensor

from vggs.arguments.meshing import MeshParams
from vggs.meshing.votes import Votes


def label_pieces(faces: Tensor, vertex_count: int) -> Tensor:
    """(V,) the lowest vertex of each vertex's piece, by hooking trees together and flattening them."""
    labels = torch.arange(vertex_count, device=faces.device)
    one, other = faces[:, 0].repeat(2), faces[:, 1:].T.flatten()
    while len(one):
        labels.scatter_reduce_(0, torch.maximum(one, other), torch.minimum(one, other), "amin")
        while not torch.equal(above := labels.take(labels), labels):
            labels = above
        one, other = labels.take(one), labels.take(other)
        apart = (one != other).nonzero()[:, 0]
        one, other = one.take(apart), other.take(apart)
    return labels


def real_vertices(faces: Tensor, votes: Votes, params: MeshParams) -> Tensor:
    """(V,) true on the pieces to keep. The largest is always among them."""
    labels = label_pieces(faces, len(votes.support))

    def per_piece(values: Tensor) -> Tensor:
        return torch.zeros_like(values).scatter_add_(0, labels, values)

    sizes = per_piece(torch.ones_like(labels))
    if params.num_cluster:
        keep = torch.zeros_like(sizes, dtype=torch.bool)
        keep[sizes.topk(min(params.num_cluster, len(sizes))).indices] = True
        return keep.take(labels)
    # Views that agree by chance are rare, so a few vertices that they share are worth many lone ones.
    keep = per_piece(votes.confidence * votes.confidence.clamp(min=1)) >= params.floater_vertices
    keep &= per_piece(votes.support - votes.opposition) > 0
    keep[sizes.argmax()] = True
    return keep.take(labels)
