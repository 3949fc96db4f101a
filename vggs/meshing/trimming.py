"""A fused surface on its device, and cutting it back to the part that the views vote for."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from vggs.meshing.indexing import chunks, pick, pick_columns, true_at
from vggs.meshing.observation import Observation
from vggs.meshing.votes import Votes, count_votes

_BISECTIONS = 3
"""A border is placed to within a voxel over 2 to this power."""
_MAJORITY = 1.5
"""Opposition must outweigh support by this much: one view against another leaves no hole."""
_PINHOLE_RINGS = 4
"""Holes that the votes would cut stay closed if they are up to twice this many edges wide."""
_BORDER_RINGS = 2
"""What is outvoted this near the fused surface's own border is no hole, but its overhang."""


class VotedMesh(NamedTuple):
    vertices: Tensor
    """(3, V) in the normalised frame."""
    faces: Tensor
    """(F, 3) int32."""
    votes: Votes

    def with_faces(self, keep: Tensor) -> "VotedMesh":
        """Only the faces where `keep` (F,) is true, and their vertices."""
        faces = self.faces.index_select(0, true_at(keep))
        used = keep.new_zeros(self.vertices.shape[1])
        for part in chunks(len(faces), 3, faces.device):
            used.index_fill_(0, faces[part].flatten().long(), True)
        index = true_at(used)
        colors, *tallies = self.votes
        votes = Votes(pick_columns(colors, index), *(pick(tally, index) for tally in tallies))
        return VotedMesh(
            pick_columns(self.vertices, index), pick(used.cumsum(0, dtype=torch.int32) - 1, faces), votes
        )


def _accepted(votes: Votes) -> Tensor:
    return votes.support * _MAJORITY > votes.opposition


def _without_pinholes(accepted: Tensor, faces: Tensor) -> Tensor:
    """(V,) bool: a morphological closing along the mesh, which wears back from the mesh's own border too."""
    doubted = faces[~pick(accepted, faces).all(1)].long()
    # Round an inner vertex, each neighbour comes once after it and once before.
    turns = (doubted.roll(1, 1) - doubted.roll(-1, 1)).flatten()
    on_border = turns.new_zeros(len(accepted)).scatter_add_(0, doubted.flatten(), turns) != 0

    def grown(flags: Tensor, rings: int) -> Tensor:
        for _ in range(rings):
            flags = flags.index_fill(0, doubted[pick(flags, doubted).any(1)].flatten(), True) & ~accepted
        return flags

    rim = torch.zeros_like(accepted).index_fill_(0, doubted[pick(accepted, doubted).any(1)].flatten(), True)
    deep = ~accepted & ~grown(rim, _PINHOLE_RINGS - 1)
    return ~grown(deep, _PINHOLE_RINGS) & ~grown(on_border & ~accepted, _BORDER_RINGS)


def trim(mesh: VotedMesh, normals: Tensor, views: Sequence[Observation]) -> VotedMesh:
    """Drop faces with no accepted vertex, and pull the new border back to where acceptance ends.

    The border's vertices and votes are changed in `mesh` too.
    """
    vertices, faces, votes = mesh
    accepted = _without_pinholes(_accepted(votes), faces)
    first, second, third = pick(accepted, faces).unbind(1)
    kept = first | second | third
    border = faces[kept & ~(first & second & third)]
    one, other = border.repeat(1, 2).flatten(), border[:, [1, 2, 0, 2, 0, 1]].flatten()
    crossing = ~accepted[one] & accepted[other]
    moved, slot, counts = one[crossing].unique(return_inverse=True, return_counts=True)
    inner = vertices.new_zeros(3, len(moved)).index_add_(1, slot, vertices[:, other[crossing]]) / counts
    outer, normals = vertices[:, moved], normals[:, moved]
    for _ in range(_BISECTIONS):
        middle = (inner + outer) / 2
        good = _accepted(count_votes(views, middle, normals))
        inner, outer = torch.where(good, middle, inner), torch.where(good, outer, middle)
    vertices[:, moved] = (inner + outer) / 2
    for values, new in zip(votes, count_votes(views, inner, normals), strict=True):
        values[..., moved] = new
    return mesh.with_faces(kept)
