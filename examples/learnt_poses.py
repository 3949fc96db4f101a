"""Learnable camera poses. The mesh and cameras.json get the learnt ones.

python examples/learnt_poses.py SCENE OUT
"""

import sys
from dataclasses import replace

import torch
from torch import nn

import vggs
from vggs.method.pinhole import rigid_motion


class LearntPoses(nn.Module):
    learning_rate = 1e-4

    def setup(self, views):
        # For each view, a turn in radians and a shift, in its own frame.
        self.corrections = nn.Parameter(torch.zeros(len(views), 6))

    def forward(self, camera, view_index):
        turn, shift = self.corrections.index_select(0, view_index)[0].split(3)
        return replace(camera, world_to_camera=rigid_motion(turn, shift) @ camera.world_to_camera)


def extensions():
    return {"cameras": LearntPoses()}


if __name__ == "__main__":
    vggs.reconstruct(sys.argv[1], sys.argv[2], preset="paper", **extensions())
