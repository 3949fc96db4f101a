"""From pixels to tokens: a DINOv2 encoder, then attention within and across views in turn."""

import torch
from torch import Tensor, nn
from torch.nn import functional

from vggs.priors.vggt.sizes import PATCH, REGISTERS, SPECIAL_TOKENS, Sizes
from vggs.priors.vggt.transformer import Block, patch_rotation

_MEAN, _DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
"""ImageNet's, by which the encoder's input is normalised."""


def _parameter(*shape: int) -> nn.Parameter:
    return nn.Parameter(torch.empty(shape))


class Encoder(nn.Module):
    def __init__(self, sizes: Sizes) -> None:
        super().__init__()
        self.grid = sizes.position_grid
        self.cls_token = _parameter(1, 1, sizes.width)
        self.pos_embed = _parameter(1, 1 + self.grid**2, sizes.width)
        self.register_tokens = _parameter(1, REGISTERS, sizes.width)
        # Only training uses it, but every checkpoint holds it.
        self.mask_token = _parameter(1, sizes.width)
        self.patch_embed = nn.ModuleDict({"proj": nn.Conv2d(3, sizes.width, PATCH, PATCH)})
        self.blocks = nn.ModuleList(
            Block(sizes.width, sizes.heads, 1e-6) for _ in range(sizes.encoder_blocks)
        )
        self.norm = nn.LayerNorm(sizes.width, 1e-6)

    def forward(self, images: Tensor) -> Tensor:
        """Patch tokens (S, h * w, C) of images (S, 3, H, W) in [0, 1]."""
        mean, deviation = images.new_tensor([_MEAN, _DEVIATION])[..., None, None]
        patches = self.patch_embed["proj"]((images - mean) / deviation)
        positions = self.pos_embed[:, 1:].mT.unflatten(-1, (self.grid, self.grid))
        if positions.shape[2:] != patches.shape[2:]:
            positions = functional.interpolate(
                positions.contiguous(), patches.shape[2:], mode="bicubic", antialias=True
            )
        special = torch.cat([self.cls_token + self.pos_embed[:, :1], self.register_tokens], 1)
        tokens = torch.cat([special.expand(len(images), -1, -1), (patches + positions).flatten(2).mT], 1)
        for block in self.blocks:
            tokens = block(tokens)
        return self.norm(tokens)[:, SPECIAL_TOKENS:]


class Aggregator(nn.Module):
    def __init__(self, sizes: Sizes) -> None:
        super().__init__()
        self.sizes = sizes
        self.camera_token = _parameter(1, 2, 1, sizes.width)
        self.register_token = _parameter(1, 2, REGISTERS, sizes.width)
        self.patch_embed = Encoder(sizes)
        self.frame_blocks, self.global_blocks = (
            nn.ModuleList(Block(sizes.width, sizes.heads, rotary=True) for _ in range(sizes.taps[-1] + 1))
            for _ in range(2)
        )

    def forward(self, images: Tensor) -> list[Tensor]:
        """The four tapped rounds, each (S, N, 2C), of images (S, 3, H, W) in [0, 1]."""
        views, _, height, width = images.shape
        # The first view has special tokens of its own, which make its frame the world's.
        special = torch.cat([self.camera_token, self.register_token], 2)[0]
        special = torch.cat([special[:1], special[1:].expand(views - 1, -1, -1)])
        tokens = torch.cat([special, self.patch_embed(images)], 1)
        head_width = self.sizes.width // self.sizes.heads
        rotation = patch_rotation(height // PATCH, width // PATCH, head_width, images.device)
        taps = []
        for index, (frame, across) in enumerate(zip(self.frame_blocks, self.global_blocks, strict=True)):
            within = frame(tokens, rotation)
            tokens = across(within, rotation, across_views=True)
            if index in self.sizes.taps:
                taps.append(torch.cat([within, tokens], -1))
        return taps
