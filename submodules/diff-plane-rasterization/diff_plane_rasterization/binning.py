"""Listing, for each tile, the splats that reach it, from front to back."""

from dataclasses import dataclass

import torch
from torch import Tensor

from vggs.diff_plane_rasterization.layout import MIN_ALPHA, SPLAT_SIZE, TILE_HEIGHT
from vggs.utils.errors import VggsError
from vggs.utils.kernels.language import (
    LANES,
    Array,
    Value,
    clamp,
    floor,
    formula,
    lanes,
    load,
    load_quad,
    log2,
    maximum,
    minimum,
    store,
    to_float,
    to_int,
    unrolled,
    where,
)
from vggs.utils.kernels.launch import kernel, uses_triton

TILE_WIDTH = 8
"""In pixels; each launch sets it."""
MAX_PAIRS = 2**30
"""Kernels index the (tile, splat) pairs with 32 bits."""
_SPLATS_PER_PROGRAM = 4
"""Most splats reach few tiles, so one alone would not pay for its program."""
_WIDE_TILES_FROM_PIXELS = 1_200_000
"""From this size of image, tiles are twice as wide."""


@dataclass(frozen=True)
class Tiling:
    width: int
    height: int

    @property
    def tile_width(self) -> int:
        """Splats grow with the image, and wider tiles keep the lists short."""
        return 16 if self.width * self.height >= _WIDE_TILES_FROM_PIXELS else 8

    @property
    def columns(self) -> int:
        return -(-self.width // self.tile_width)

    @property
    def count(self) -> int:
        return self.columns * -(-self.height // TILE_HEIGHT)


@dataclass(frozen=True)
class TileLists:
    """Tile t holds splats[starts[t] : starts[t + 1]]."""

    splats: Tensor
    starts: Tensor
    pairs: Tensor
    """() int64: the capacity that these lists need."""


@formula
def _peak_power(xx: Value, xy: Value, yy: Value, left: Value, top: Value) -> Value:
    """The falloff's largest value over a tile whose first pixel is at (left, top) from the mean."""
    right, bottom = left + (TILE_WIDTH - 1), top + (TILE_HEIGHT - 1)
    # It lies on one of the two lines through the tile that are nearest to the mean.
    near_x, near_y = clamp(0.0, left, right), clamp(0.0, top, bottom)
    best_y = clamp(near_x * (-xy / yy), top, bottom)
    best_x = clamp(near_y * (-xy / xx), left, right)
    on_vertical = xx * near_x * near_x + (2 * xy * near_x + yy * best_y) * best_y
    on_horizontal = yy * near_y * near_y + (2 * xy * near_y + xx * best_x) * best_x
    return maximum(on_vertical, on_horizontal)


@kernel(warps=1)
def emit_pairs(
    program: int,
    splats: Array,
    order: Array,
    ends: Array,
    pair_tiles: Array,
    pair_splats: Array,
    count: int,
    capacity: int,
    tile_columns: int,
    tiles: int,
) -> None:
    """One pair for each tile of a splat's box. Those that it misses get the tile past the last."""
    for offset in unrolled(_SPLATS_PER_PROGRAM):
        rank = program * _SPLATS_PER_PROGRAM + offset
        splat = load(order, rank, rank < count)
        # Past 2^31 pairs the ends wrap round; the clamps keep even that inside the arrays.
        start = clamp(load(ends, rank - 1, (rank > 0) & (rank < count)), 0, capacity)
        end = minimum(load(ends, rank, rank < count), capacity)
        x, y, xx, xy = load_quad(splats, splat * SPLAT_SIZE)
        yy, opacity, _red, _green = load_quad(splats, splat * SPLAT_SIZE + 4)
        _distance, first_column, first_row, columns = load_quad(splats, splat * SPLAT_SIZE + 12)
        faintest = log2(MIN_ALPHA / opacity)
        for first in range(start, end, LANES):
            pair = first + lanes(LANES)
            place = to_float(pair - start)
            down = floor((place + 0.5) / columns)
            row = first_row + down
            column = first_column + place - down * columns
            power = _peak_power(xx, xy, yy, column * TILE_WIDTH + 0.5 - x, row * TILE_HEIGHT + 0.5 - y)
            tile = where(
                power >= faintest, minimum(to_int(row) * tile_columns + to_int(column), tiles), tiles
            )
            store(pair_tiles, pair, tile, pair < end)
            store(pair_splats, pair, splat, pair < end)


@kernel(warps=1)
def count_pairs(program: int, pair_tiles: Array, cursors: Array, pairs: int, share: int, bins: int) -> None:
    for pair in range(program * share, minimum((program + 1) * share, pairs)):
        cursor = program * bins + load(pair_tiles, pair)
        store(cursors, cursor, load(cursors, cursor) + 1)


@kernel(warps=1)
def place_pairs(
    program: int,
    pair_tiles: Array,
    pair_splats: Array,
    cursors: Array,
    lists: Array,
    pairs: int,
    share: int,
    bins: int,
) -> None:
    for pair in range(program * share, minimum((program + 1) * share, pairs)):
        cursor = program * bins + load(pair_tiles, pair)
        place = load(cursors, cursor)
        store(lists, place, load(pair_splats, pair))
        store(cursors, cursor, place + 1)


def _group_by_counting(pair_tiles: Tensor, pair_splats: Tensor, tiles: int) -> tuple[Tensor, Tensor]:
    """A counting sort, one share of the pairs per thread: on a CPU, far faster than torch.sort."""
    pairs, shares = len(pair_tiles), torch.get_num_threads()
    share = -(-pairs // shares)
    counts = pair_splats.new_zeros(shares, tiles + 1)
    count_pairs.launch(shares, pair_tiles, counts, pairs, share, tiles + 1)
    firsts = counts.T.flatten().cumsum(0, dtype=torch.int32).view(-1, shares).T - counts
    starts, lists = firsts[0].clone(), torch.empty_like(pair_splats)
    place_pairs.launch(shares, pair_tiles, pair_splats, firsts.contiguous(), lists, pairs, share, tiles + 1)
    return lists, starts


def _group_by_sorting(pair_tiles: Tensor, pair_splats: Tensor, tiles: int) -> tuple[Tensor, Tensor]:
    sorted_tiles, order = pair_tiles.sort(stable=True)
    names = torch.arange(tiles + 1, dtype=pair_tiles.dtype, device=pair_tiles.device)
    return pair_splats.gather(0, order), torch.searchsorted(sorted_tiles, names, out_int32=True)


def check_pairs(pairs: int) -> int:
    if pairs > MAX_PAIRS:
        raise VggsError(
            f"the Gaussians cover {pairs:,} tiles, over the limit of {MAX_PAIRS:,}; use a larger -r"
        )
    return pairs


def bin_splats(
    splats: Tensor, depths: Tensor, tile_counts: Tensor, tiling: Tiling, capacity: int | None
) -> TileLists:
    """With a `capacity`, nothing waits on the host, and the caller must check `pairs` against it."""
    # Depths are never negative, so their bits sort as they do, and integers sort faster.
    order = depths.view(torch.int32).argsort(stable=True)
    ends = tile_counts.gather(0, order).cumsum(0)
    pairs = ends[-1] if len(ends) else ends.sum()
    # Lists are read four at a time.
    capacity = ((check_pairs(int(pairs)) if capacity is None else capacity) + 3) // 4 * 4
    key_type = torch.int16 if tiling.count < 2**15 else torch.int32
    pair_tiles = splats.new_full((capacity,), tiling.count, dtype=key_type)
    pair_splats = splats.new_empty(capacity, dtype=torch.int32)
    emit_pairs.launch(
        -(-len(order) // _SPLATS_PER_PROGRAM),
        *(splats, order, ends, pair_tiles, pair_splats, len(order), capacity, tiling.columns, tiling.count),
        TILE_WIDTH=tiling.tile_width,
    )
    group = _group_by_sorting if uses_triton(splats.device) else _group_by_counting
    return TileLists(*group(pair_tiles, pair_splats, tiling.count), pairs)
