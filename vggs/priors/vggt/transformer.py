"""The block that the encoder, the aggregator and the camera head share.

Linear layers and attention run in the precision of their weights. Tokens, norms and rotations stay float32.
"""

import torch
from torch import Tensor, nn
from torch.nn import functional

from vggs.priors.vggt.sizes import SPECIAL_TOKENS

Rotation = tuple[Tensor, Tensor]
"""Cosines and sines, each (N, 1, 2, d / 4): by token, then by row or column, then by frequency."""


def patch_rotation(rows: int, columns: int, head_width: int, device: torch.device) -> Rotation:
    """Patch (r, c) lies at (r + 1, c + 1), and the special tokens at (0, 0)."""
    grid = torch.cartesian_prod(torch.arange(rows, device=device), torch.arange(columns, device=device))
    positions = functional.pad(grid + 1, (0, 0, SPECIAL_TOKENS, 0))
    angles = positions[:, None, :, None] * frequencies(head_width // 4, device)
    return angles.cos(), angles.sin()


def frequencies(count: int, device: torch.device) -> Tensor:
    return 100.0 ** (-torch.arange(count, device=device) / count)


def _rotate(heads: Tensor, rotation: Rotation) -> Tensor:
    """`heads` is (S, N, n, d). A channel's partner lies a quarter of d further on."""
    cos, sin = rotation
    first, second = heads.unflatten(-1, (2, 2, -1)).unbind(-2)
    return torch.stack([first * cos - second * sin, second * cos + first * sin], -2).flatten(-3)


class Mlp(nn.Module):
    def __init__(self, inputs: int, hidden: int, outputs: int) -> None:
        super().__init__()
        self.fc1 = nn.Linear(inputs, hidden)
        self.fc2 = nn.Linear(hidden, outputs)

    def forward(self, tokens: Tensor) -> Tensor:
        return self.fc2(functional.gelu(self.fc1(tokens.to(self.fc1.weight.dtype))))


class _Attention(nn.Module):
    def __init__(self, width: int, heads: int, rotary: bool) -> None:
        super().__init__()
        self.heads = heads
        self.qkv = nn.Linear(width, 3 * width)
        if rotary:
            self.q_norm = nn.LayerNorm(width // heads)
            self.k_norm = nn.LayerNorm(width // heads)
        self.proj = nn.Linear(width, width)

    def forward(self, tokens: Tensor, rotation: Rotation | None, across_views: bool) -> Tensor:
        dtype = self.qkv.weight.dtype
        query, key, value = self.qkv(tokens.to(dtype)).unflatten(-1, (3, self.heads, -1)).unbind(2)
        if rotation is not None:
            query = _rotate(self.q_norm(query.float()), rotation).to(dtype)
            key = _rotate(self.k_norm(key.float()), rotation).to(dtype)
        sequences = 1 if across_views else len(tokens)
        query, key, value = (
            part.reshape(sequences, -1, *part.shape[2:]).transpose(1, 2) for part in (query, key, value)
        )
        attended = functional.scaled_dot_product_attention(query, key, value)
        return self.proj(attended.transpose(1, 2).reshape(tokens.shape))


class _LayerScale(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.gamma = nn.Parameter(torch.empty(width))


class Block(nn.Module):
    def __init__(self, width: int, heads: int, eps: float = 1e-5, rotary: bool = False) -> None:
        super().__init__()
        self.norm1 = nn.LayerNorm(width, eps)
        self.attn = _Attention(width, heads, rotary)
        self.ls1 = _LayerScale(width)
        self.norm2 = nn.LayerNorm(width, eps)
        self.mlp = Mlp(width, 4 * width, width)
        self.ls2 = _LayerScale(width)

    def forward(self, tokens: Tensor, rotation: Rotation | None = None, across_views: bool = False) -> Tensor:
        """`tokens` is (S, N, C). They attend within their view, or `across_views` as one sequence."""
        tokens = tokens + self.ls1.gamma * self.attn(self.norm1(tokens), rotation, across_views)
        return tokens + self.ls2.gamma * self.mlp(self.norm2(tokens))
