"""The PatchMatch kernel. A plane's gain is in units of correlation."""

from vggs.stereo.windows import (
    affinity,
    apart,
    beside,
    color_mismatch,
    correlate,
    drifted,
    landing,
    layout_of,
    sight,
    site_of,
    style_of,
    window_of,
)
from vggs.utils.kernels.language import (
    LANES,
    Array,
    Value,
    absolute,
    any_lane,
    clamp,
    formula,
    load,
    maximum,
    minimum,
    store,
    to_float,
    to_int,
    where,
    zeros,
)
from vggs.utils.kernels.launch import kernel
from vggs.utils.kernels.vectors import Vector, load_vector, store_vector

MOVE_FLOATS = 6
"""A row of the table of moves holds the fields of `level.Move`."""
COLOR_SPREAD, SOFT_LIMIT = 35.0, 15.0
"""The style of windows and of votes: it keeps the two sides of an outline apart."""
NEUTRAL_NCC = 0.2
"""A match this good is worth as much as being hidden from the neighbour."""
WORST_LOSS = 0.3
"""A worse match costs no more: something may stand in the way."""
LONE_CAUTION = 0.1
"""With one neighbour, nothing refutes a chance match. This is then added to the neutral match and to the
gain from votes, and twice to the cost of being in front."""
BEST_SHARE = 0.7
"""The best neighbour's part in the gain from the photos. The mean of all makes the rest."""
HIDDEN_DISCOUNT = 0.6
"""Of a good match where the neighbour's own surface says that the point is hidden."""
IN_FRONT_COST = 0.15
"""For a point that another view confidently sees past."""
CONSISTENCY_GAIN = 0.15
"""For a point on another view's confident surface, in the same colour."""
MISMATCH_COST = 0.3
"""For a point on another view's confident surface, in another colour."""
COLOR_COST = 0.2
"""For another colour in a neighbour that may see the point."""
VOTE_GAIN = 0.45
"""For a plane on which all the confident pixels of like colour nearby lie."""
ABSTAINING = 0.05
"""The weight of an empty vote, so that a pixel with no confident ones nearby gains nothing."""
VOTE_PX = 0.8
"""A voter this far from a plane, in disparity, gives it nothing."""
VOTE_PX_PER_PX = 0.1
"""How that grows with the voter's distance in the photo."""
TILT_COST = 0.003
"""For each unit of the tangent of a plane's tilt."""
STEEPEST_TANGENT = 10.0
"""Planes beyond this, 84 degrees, are mostly ramps between two surfaces."""
BAND_SHARE = 0.005
"""Of the depth: how far outside the prior's band the full cost of straying is reached."""
NEW_PLANE_PX = 0.3
"""A borrowed plane that differs by less from the best so far is not tried."""


@formula
def _random(pixel: Value, salt: Value) -> Vector:
    """Three numbers in [-1, 1] that depend only on the arguments."""
    bits = (pixel + salt * 7654321) * 1103515245
    bits = (bits + ((bits >> 15) & 131071)) * 1664525011
    bits = (bits + ((bits >> 13) & 524287)) * 747796405
    first, second, third = (bits >> 22) & 1023, (bits >> 12) & 1023, (bits >> 2) & 1023
    return to_float(first) / 511.5 - 1.0, to_float(second) / 511.5 - 1.0, to_float(third) / 511.5 - 1.0


@formula
def _voter(maps: Value, site: Value, color: Vector, right: Value, down: Value) -> Value:
    colors, planes, confidence = maps
    index, inside = beside(site, right, down)
    weight = affinity(colors, site, color, index, inside, COLOR_SPREAD) * load(confidence, index, inside)
    return weight, load(planes, index, inside)


@formula
def _voters(maps: Value, site: Value, color: Vector, pattern: Array, number: Value) -> Value:
    """A ring's offset, and the weight and disparity of each of its pixels."""
    x, y = load(pattern, 2 * number), load(pattern, 2 * number + 1)
    return (
        to_float(x),
        to_float(y),
        _voter(maps, site, color, x, y),
        _voter(maps, site, color, -y, x),
        _voter(maps, site, color, -x, -y),
        _voter(maps, site, color, y, -x),
    )


@formula
def _with_vote(tally: Vector, voter: Value, disparity: Value, strictness: Value) -> Vector:
    vote = voter[0] * maximum(1.0 - absolute(disparity - voter[1]) * strictness, 0.0)
    return tally[0] + voter[0], tally[1] + vote, maximum(tally[2], vote)


@formula
def _with_votes(tally: Vector, ring: Value, plane: Vector) -> Vector:
    strictness = 1.0 / (VOTE_PX + VOTE_PX_PER_PX * (absolute(ring[0]) + absolute(ring[1])))
    rise, turned = plane[1] * ring[0] + plane[2] * ring[1], plane[2] * ring[0] - plane[1] * ring[1]
    tally = _with_vote(tally, ring[2], plane[0] + rise, strictness)
    tally = _with_vote(tally, ring[3], plane[0] + turned, strictness)
    tally = _with_vote(tally, ring[4], plane[0] - rise, strictness)
    return _with_vote(tally, ring[5], plane[0] - turned, strictness)


@formula
def _votes(rings: Value, plane: Vector) -> Value:
    """The share of the confident pixels of like colour nearby that lie on the plane, and the best of them."""
    tally = zeros(LANES) + ABSTAINING, zeros(LANES), zeros(LANES)
    tally = _with_votes(_with_votes(_with_votes(tally, rings[0], plane), rings[1], plane), rings[2], plane)
    tally = _with_votes(_with_votes(_with_votes(tally, rings[3], plane), rings[4], plane), rings[5], plane)
    return tally[1] / tally[0], tally[2]


@formula
def _caution(neighbours: Value) -> Value:
    return where(neighbours == 1, LONE_CAUTION, 0.0)


@formula
def _consistency_gain(others: Value, log_color: Value, site: Value, plane: Vector) -> Value:
    """What the other views' surfaces and colours say for the point, without any window."""
    _, surfaces, log_colors, pairs, layouts, neighbours, witnesses = others
    agreeing, cost, unlike = zeros(LANES), zeros(LANES), zeros(LANES)
    for other in range(witnesses):
        landed = landing(pairs, other, site, plane)
        facing, ahead, confidence, index = sight(surfaces, layout_of(layouts, other), landed)
        mismatch = color_mismatch(log_color, load(log_colors, index), pairs, other)
        same = facing * confidence * (1.0 - apart(absolute(ahead)))
        agreeing = maximum(agreeing, same * (1.0 - mismatch))
        cost += (IN_FRONT_COST + 2.0 * _caution(neighbours)) * confidence * apart(ahead)
        cost += MISMATCH_COST * same * mismatch
        if other < neighbours:
            unlike += facing * mismatch * (1.0 - confidence * apart(-ahead))
    unlike *= COLOR_COST / to_float(maximum(neighbours, 1))
    return CONSISTENCY_GAIN * agreeing - cost / (1.0 + cost) - unlike


@formula
def _photo_gain(
    others: Value, drifts: Array, window: Value, site: Value, plane: Vector, wanted: Value
) -> Value:
    """How well the neighbours' photos match. One that cannot see the point says 0."""
    quads, surfaces, _, pairs, layouts, neighbours, _ = others
    total, best = zeros(LANES), zeros(LANES) - 1.0
    for other in range(neighbours):
        layout, landed = layout_of(layouts, other), landing(pairs, other, site, plane)
        facing, ahead, confidence, _index = sight(surfaces, layout, landed)
        gain = zeros(LANES)
        if any_lane(wanted & (facing > 0.0)):
            landed = drifted(pairs, drifts, other, site, landed)
            ncc = correlate(quads, window, layout, landed)
            gain = facing * maximum(ncc - NEUTRAL_NCC - _caution(neighbours), -WORST_LOSS)
        gain *= 1.0 - confidence * apart(-ahead) * where(gain > 0.0, HIDDEN_DISCOUNT, 1.0)
        total += gain
        best = maximum(best, gain)
    return BEST_SHARE * best + (1.0 - BEST_SHARE) * total / to_float(maximum(neighbours, 1))


@formula
def _reluctance(plane: Vector, start: Value, inertia: Value, band: Vector, focal: Value) -> Value:
    """The cost of moving from the start, of straying from the prior, and of being steep."""
    low, high, pull = band
    stray = clamp(maximum(low - plane[0], plane[0] - high) / (BAND_SHARE * low + 0.5), 0.0, 1.0)
    tangent = (absolute(plane[1]) + absolute(plane[2])) * focal / maximum(plane[0], 1e-6)
    too_steep = clamp(tangent / STEEPEST_TANGENT - 1.0, 0.0, 1.0)
    steepness = too_steep + TILT_COST * minimum(tangent, STEEPEST_TANGENT)
    return inertia * minimum(absolute(plane[0] - start), 1.0) + pull * stray + steepness


@formula
def _moved(
    sources: Array, moves: Array, move: Value, site: Value, best: Vector, seed: Value, focal: Value
) -> Value:
    """The plane that a move proposes, and where it proposes one."""
    first, count = move * MOVE_FLOATS, site[3] * site[4]
    right, down, source = load(moves, first), load(moves, first + 1), to_int(load(moves, first + 5))
    index, inside = beside(site, to_int(right), to_int(down))
    other = load_vector(sources, index + 3 * count * source, count, inside)
    borrowed = (right != 0.0) | (down != 0.0) | (source > 0)
    disparity = where(borrowed, other[0] - other[1] * right - other[2] * down, best[0])
    disparity = where(load(moves, first + 2) > 0.0, load(moves, first + 2), disparity)
    noise = _random(site[0], seed + move)
    disparity += noise[0] * load(moves, first + 3)
    tilt = load(moves, first + 4) * disparity / focal
    slope_x = where(borrowed, other[1], best[1]) + noise[1] * tilt
    slope_y = where(borrowed, other[2], best[2]) + noise[2] * tilt
    change = absolute(disparity - best[0]) + 2.0 * (absolute(slope_x - best[1]) + absolute(slope_y - best[2]))
    is_new = change > where(borrowed, NEW_PLANE_PX, 0.0)
    return (disparity, slope_x, slope_y), inside & (disparity > 0.0) & is_new


@kernel()
def choose_planes(
    program: Value,
    colors: Array,
    quads: Array,
    pairs: Array,
    layouts: Array,
    drifts: Array,
    neighbours: Value,
    width: Value,
    height: Value,
    noise: Value,
    surfaces: Array,
    log_colors: Array,
    witnesses: Value,
    taps: Array,
    voters: Array,
    moves: Array,
    move_count: Value,
    seed: Value,
    focal: Value,
    sources: Array,
    confidence: Array,
    inertia: Array,
    band: Array,
    active: Array,
    chosen: Array,
    backing: Array,
) -> None:
    """Each active pixel tries every move, the first of which must change nothing.

    It reads `sources` and writes `chosen`, so the result does not depend on the order of the pixels.
    `Level.choose` describes the arguments.
    """
    site = site_of(program, width, height)
    pixel, count = site[0], width * height
    wanted = load(active, pixel, pixel < count) > 0
    if any_lane(wanted):
        others = quads, surfaces, log_colors, pairs, layouts, neighbours, witnesses
        color, start = load_vector(colors, pixel, count, wanted), load_vector(sources, pixel, count, wanted)
        log_color = load(log_colors, pixel + load(layouts, 3 * witnesses), wanted)
        resistance, bounds = load(inertia, pixel, wanted), load_vector(band, pixel, count, wanted)
        window, texture = window_of(
            colors, style_of(COLOR_SPREAD, SOFT_LIMIT, neighbours), site, color, taps, noise
        )
        hope = texture * (1.0 - NEUTRAL_NCC)
        maps = colors, sources, confidence
        rings = (
            _voters(maps, site, color, voters, 0),
            _voters(maps, site, color, voters, 1),
            _voters(maps, site, color, voters, 2),
            _voters(maps, site, color, voters, 3),
            _voters(maps, site, color, voters, 4),
            _voters(maps, site, color, voters, 5),
        )
        disparity, slope_x, slope_y = start
        best_gain, best_backing = zeros(LANES) - 100.0, zeros(LANES)
        for move in range(move_count):
            plane, hopeful = _moved(sources, moves, move, site, (disparity, slope_x, slope_y), seed, focal)
            share, strongest = _votes(rings, plane)
            gain = (VOTE_GAIN + _caution(neighbours)) * share
            gain -= _reluctance(plane, start[0], resistance, bounds, focal)
            # The terms come cheapest first, and most moves have lost before the last.
            hopeful = (hopeful | (move == 0)) & wanted & (gain + CONSISTENCY_GAIN + hope > best_gain)
            if any_lane(hopeful):
                gain += _consistency_gain(others, log_color, site, plane)
                hopeful &= gain + hope > best_gain
                if any_lane(hopeful):
                    gain += texture * _photo_gain(others, drifts, window, site, plane, hopeful)
                    better = hopeful & (gain > best_gain)
                    disparity = where(better, plane[0], disparity)
                    slope_x, slope_y = where(better, plane[1], slope_x), where(better, plane[2], slope_y)
                    best_gain = where(better, gain, best_gain)
                    best_backing = where(better, strongest, best_backing)
        store_vector(chosen, pixel, count, (disparity, slope_x, slope_y), wanted)
        store(backing, pixel, best_backing, wanted)
