"""PGSR's multi-view losses, from the neighbour's photo, camera and rendering.

python examples/multi_view_loss.py SCENE OUT
"""

import sys

import torch

import vggs
from vggs.method.consistency import RenderedView, patch_ncc, round_trip_error


def rendered(inputs):
    maps = inputs.rendering
    return RenderedView(inputs.camera, maps.depth, maps.normal, maps.distance, inputs.photo.mean(0))


def multi_view_loss(rendering, inputs):
    own, other = rendered(inputs), rendered(inputs.neighbour)
    error = round_trip_error(own, other).flatten()
    # A pixel that comes back over a pixel away is hidden from the neighbour.
    weight = (error < 1) * (-error.detach()).exp()
    geometric = (weight * error.clamp(max=1)).sum() / (error < 1).sum().clamp(min=1)

    pixels = torch.randint(len(error), (8192,), device=error.device)
    mismatch, weight = 1 - patch_ncc(own, other.camera, other.grey, pixels) ** 2, weight.take(pixels)
    photometric = (weight * mismatch * (mismatch < 0.9)).sum() / (weight > 0).sum().clamp(min=1)
    return (inputs.step >= inputs.params.geometry_from_iter) * (0.03 * geometric + 0.15 * photometric)


def extensions():
    return {"losses": {"multi_view": multi_view_loss}}


if __name__ == "__main__":
    vggs.reconstruct(sys.argv[1], sys.argv[2], preset="paper", **extensions())
