"""A loss with parameters of its own: a small network gives each photo its own colours and vignetting.

python examples/appearance_network.py SCENE OUT
"""

import sys

import torch
from torch import nn

import vggs


class Appearance(nn.Module):
    learning_rate = 0.003

    def setup(self, views):
        self.codes = nn.Parameter(torch.randn(len(views), 8))
        self.network = nn.Sequential(nn.Linear(8, 32), nn.ReLU(), nn.Linear(32, 3 * 4 * 4))
        nn.init.zeros_(self.network[-1].weight)
        nn.init.zeros_(self.network[-1].bias)

    def forward(self, rendering, inputs):
        log_gains = self.network(self.codes.index_select(0, inputs.view_index)).view(1, 3, 4, 4)
        log_gains = nn.functional.interpolate(log_gains, rendering.alpha.shape, mode="bilinear")[0]
        return (rendering.color * log_gains.exp() - inputs.photo).abs().mean()


def extensions():
    # With lambda_dssim 1, L_rgb keeps its SSIM and leaves L1 to this loss.
    return {"losses": {"appearance": Appearance()}, "lambda_dssim": 1}


if __name__ == "__main__":
    vggs.reconstruct(sys.argv[1], sys.argv[2], preset="paper", **extensions())
