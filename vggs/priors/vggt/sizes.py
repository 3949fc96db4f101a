"""The network's dimensions."""

from dataclasses import dataclass

PATCH = 14
"""The side, in pixels, of the square that one token stands for."""
REGISTERS = 4
"""A view's tokens that stand for no patch."""
SPECIAL_TOKENS = 1 + REGISTERS
"""A view's sequence starts with a class or camera token, then the registers."""


@dataclass(frozen=True)
class Sizes:
    width: int
    heads: int
    position_grid: int
    encoder_blocks: int
    taps: tuple[int, int, int, int]
    """The aggregator's rounds that the depth head reads. The last is the final round."""
    camera_blocks: int
    pyramid_channels: tuple[int, int, int, int]
    fusion_channels: int


FULL = Sizes(1024, 16, 37, 24, (4, 11, 17, 23), 4, (256, 512, 1024, 1024), 256)
"""VGGT-1B."""
TINY = Sizes(64, 2, 5, 2, (1, 2, 4, 5), 2, (16, 32, 48, 64), 32)
"""The same network with 1.5 million parameters, for tests."""
