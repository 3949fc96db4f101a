"""From the aggregator's tokens to cameras, depth and confidence."""

import math

import torch
from torch import Tensor, nn
from torch.nn import functional

from vggs.priors.vggt.sizes import PATCH, SPECIAL_TOKENS, Sizes
from vggs.priors.vggt.transformer import Block, Mlp, frequencies

_POSE_WIDTH = 9
"""A translation, a quaternion and two angles of view."""
_POSE_ITERATIONS = 4
"""How often the camera head refines its answer."""


class CameraHead(nn.Module):
    def __init__(self, sizes: Sizes) -> None:
        super().__init__()
        width = 2 * sizes.width
        self.empty_pose_tokens = nn.Parameter(torch.empty(1, 1, _POSE_WIDTH))
        self.trunk = nn.Sequential(*(Block(width, sizes.heads) for _ in range(sizes.camera_blocks)))
        self.token_norm = nn.LayerNorm(width)
        self.trunk_norm = nn.LayerNorm(width)
        self.embed_pose = nn.Linear(_POSE_WIDTH, width)
        self.poseLN_modulation = nn.Sequential(nn.SiLU(), nn.Linear(width, 3 * width))
        self.pose_branch = Mlp(width, sizes.width, _POSE_WIDTH)

    def forward(self, last_round: Tensor) -> Tensor:
        """(S, 9) from (S, N, 2C): translation, quaternion (x, y, z, w), angles of view (y, x)."""
        tokens = self.token_norm(last_round[None, :, 0])
        plain = functional.layer_norm(tokens, tokens.shape[-1:], eps=1e-6)
        pose = tokens.new_zeros(1, len(last_round), _POSE_WIDTH)
        for iteration in range(_POSE_ITERATIONS):
            embedded = self.embed_pose(pose if iteration else self.empty_pose_tokens)
            shift, scale, gate = self.poseLN_modulation(embedded).chunk(3, -1)
            modulated = tokens + gate * (plain * (1 + scale) + shift)
            pose = pose + self.pose_branch(self.trunk_norm(self.trunk(modulated)))
        return torch.cat([pose[0, :, :7], pose[0, :, 7:].relu()], -1)


def _conv3(inputs: int, outputs: int, stride: int = 1, bias: bool = True) -> nn.Conv2d:
    return nn.Conv2d(inputs, outputs, 3, stride, 1, bias=bias)


def _resample(maps: Tensor, size: tuple[int, ...]) -> Tensor:
    return functional.interpolate(maps, size, mode="bilinear", align_corners=True)


def _add_positions(maps: Tensor, height: int, width: int) -> Tensor:
    """Add to (S, K, a, b), in place, sines and cosines of the column and row in an image of that size."""
    half = maps.shape[1] // 2

    def code(count: int, side: int) -> Tensor:
        centres = (2 * torch.arange(count, device=maps.device) + 1) / count - 1
        angles = frequencies(half // 2, maps.device)[:, None] * centres * (side / math.hypot(height, width))
        return 0.1 * torch.cat([angles.sin(), angles.cos()])

    maps[:, :half].add_(code(maps.shape[3], width)[:, None, :])
    maps[:, half:].add_(code(maps.shape[2], height)[:, :, None])
    return maps


class _ResidualUnit(nn.Module):
    def __init__(self, channels: int) -> None:
        super().__init__()
        self.conv1 = _conv3(channels, channels)
        self.conv2 = _conv3(channels, channels)

    def forward(self, maps: Tensor) -> Tensor:
        # The weights were trained with the rectified input on the skip connection too.
        maps = maps.relu()
        return maps + self.conv2(self.conv1(maps).relu())


class _Fusion(nn.Module):
    def __init__(self, channels: int, coarsest: bool) -> None:
        super().__init__()
        self.out_conv = nn.Conv2d(channels, channels, 1)
        if not coarsest:
            self.resConfUnit1 = _ResidualUnit(channels)
        self.resConfUnit2 = _ResidualUnit(channels)

    def forward(self, level: Tensor, coarser: Tensor | None, size: tuple[int, ...]) -> Tensor:
        joined = level if coarser is None else coarser + self.resConfUnit1(level)
        # A 1x1 convolution commutes with the resampling, and costs a quarter before it.
        return _resample(self.out_conv(self.resConfUnit2(joined)), size)


class DepthHead(nn.Module):
    def __init__(self, sizes: Sizes) -> None:
        super().__init__()
        pyramid, fused = sizes.pyramid_channels, sizes.fusion_channels
        self.norm = nn.LayerNorm(2 * sizes.width)
        self.projects = nn.ModuleList(nn.Conv2d(2 * sizes.width, channels, 1) for channels in pyramid)
        self.resize_layers = nn.ModuleList(
            [
                nn.ConvTranspose2d(pyramid[0], pyramid[0], 4, 4),
                nn.ConvTranspose2d(pyramid[1], pyramid[1], 2, 2),
                nn.Identity(),
                _conv3(pyramid[3], pyramid[3], stride=2),
            ]
        )
        self.scratch = nn.ModuleDict()
        for level, channels in enumerate(pyramid, 1):
            self.scratch[f"layer{level}_rn"] = _conv3(channels, fused, bias=False)
            self.scratch[f"refinenet{level}"] = _Fusion(fused, coarsest=level == len(pyramid))
        self.scratch["output_conv1"] = _conv3(fused, fused // 2)
        self.scratch["output_conv2"] = nn.Sequential(_conv3(fused // 2, 32), nn.ReLU(), nn.Conv2d(32, 2, 1))

    def forward(self, taps: list[Tensor], height: int, width: int) -> tuple[Tensor, Tensor]:
        """Depth and confidence, each (S, H, W), from the four tapped rounds (S, N, 2C)."""
        rows, columns = height // PATCH, width // PATCH
        fused = None
        for index in reversed(range(len(taps))):
            maps = self.norm(taps[index][:, SPECIAL_TOKENS:]).mT.unflatten(-1, (rows, columns))
            maps = self.resize_layers[index](_add_positions(self.projects[index](maps), height, width))
            level = self.scratch[f"layer{index + 1}_rn"](maps)
            zoom = 8 >> index
            fused = self.scratch[f"refinenet{index + 1}"](level, fused, (zoom * rows, zoom * columns))
        maps = _resample(self.scratch["output_conv1"](fused), (height, width))
        logits = self.scratch["output_conv2"](_add_positions(maps, height, width))
        return logits[:, 0].exp(), 1 + logits[:, 1].exp()
