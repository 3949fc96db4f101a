"""The two matching kernels: one chooses among planes, the other measures the one that was chosen."""

from vggs.stereo.windows import beside, correlate, kinship, landing, layout_of, sight, site_of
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
# A plane's gain is in units of correlation.
NEUTRAL_NCC = 0.45
"""A match this good is worth as much as being hidden from the neighbour."""
WORST_NCC = 0.15
HIDDEN_DISCOUNT = 0.6
"""Of a good match where the neighbour's own surface says that the point is hidden."""
IN_FRONT_COST = 0.4
ACCORD_GAIN = 0.15
BEST_PHOTO_GAIN = 1.0 - NEUTRAL_NCC + ACCORD_GAIN
VOTE_GAIN = 0.7
ABSTAINING = 0.05
"""The weight of an empty vote, so that a pixel with no firm neighbours gains nothing."""
TILT_COST = 0.003
STEEPEST_TANGENT = 10.0
"""Planes beyond this, 84 degrees, are mostly ramps between two surfaces."""
TETHER_SHARE = 0.005
"""Of the depth: how far beyond the tether its full cost is reached."""
PROBE_PX = 0.5
LEAST_TRUSTED_NCC = 0.5
BLUNT_CURVATURE = 0.02
"""A peak of correlation this blunt counts half: shading and highlights move with the camera."""


@formula
def _random(pixel: Value, salt: Value) -> Vector:
    """Three numbers in [-1, 1] that depend only on the arguments."""
    bits = (pixel + salt * 7654321) * 1103515245
    bits = (bits + ((bits >> 15) & 131071)) * 1664525011
    bits = (bits + ((bits >> 13) & 524287)) * 747796405
    first, second, third = (bits >> 22) & 1023, (bits >> 12) & 1023, (bits >> 2) & 1023
    return to_float(first) / 511.5 - 1.0, to_float(second) / 511.5 - 1.0, to_float(third) / 511.5 - 1.0


@formula
def _beyond_a_pixel(distance: Value) -> Value:
    return clamp(distance - 0.75, 0.0, 1.0)


@formula
def _votes(
    colors: Array, planes: Array, firmness: Array, pattern: Value, site: Value, color: Vector, plane: Vector
) -> Value:
    """The share of the firm pixels of like colour nearby that lie on the plane, and the firmest of them."""
    total, agreeing, firmest = zeros(LANES) + ABSTAINING, zeros(LANES), zeros(LANES)
    for tap in range(pattern[1]):
        right, down = load(pattern[0], 2 * tap), load(pattern[0], 2 * tap + 1)
        index, inside = beside(site, right, down)
        weight = kinship(colors, site, color, index, inside)[0] * load(firmness, index, inside)
        rise = plane[1] * to_float(right) + plane[2] * to_float(down)
        miss = plane[0] + rise - load(planes, index, inside)
        tolerance = 0.4 + 0.05 * to_float(absolute(right) + absolute(down))
        vote = weight * maximum(1.0 - absolute(miss) * (0.5 / tolerance), 0.0)
        total += weight
        agreeing += vote
        firmest = maximum(firmest, vote)
    return agreeing / total, firmest


@formula
def _photo_gain(
    colors: Array, others: Value, pattern: Value, site: Value, color: Vector, plane: Vector
) -> Value:
    """What the neighbours say for a plane. One that cannot see it says 0, and one that sees past it less."""
    quads, disparities, firmnesses, pairs, layouts, neighbours = others
    total, best = zeros(LANES), zeros(LANES) - 1.0
    for neighbour in range(neighbours):
        layout, landed = layout_of(layouts, neighbour), landing(pairs, neighbour, site, plane)
        facing, ahead, firmness = sight(disparities, firmnesses, layout, landed)
        gain = zeros(LANES)
        if any_lane(facing > 0.0):
            ncc, texture = correlate(colors, quads, pattern, site, color, layout, landed)
            gain = facing * texture * (maximum(ncc, WORST_NCC) - NEUTRAL_NCC)
        gain *= 1.0 - firmness * _beyond_a_pixel(-ahead) * where(gain > 0.0, HIDDEN_DISCOUNT, 1.0)
        gain -= IN_FRONT_COST * firmness * _beyond_a_pixel(ahead)
        gain += ACCORD_GAIN * firmness * (1.0 - _beyond_a_pixel(absolute(ahead)))
        total += gain
        best = maximum(best, gain)
    return 0.5 * (best + total / to_float(maximum(neighbours, 1)))


@formula
def _reluctance(plane: Vector, start: Value, inertia: Value, tether: Vector, focal: Value) -> Value:
    """The cost of moving from the start, of straying from the prior, and of being steep."""
    low, high, pull = tether
    stray = clamp(maximum(low - plane[0], plane[0] - high) / (TETHER_SHARE * low + 0.5), 0.0, 1.0)
    tangent = (absolute(plane[1]) + absolute(plane[2])) * focal / maximum(plane[0], 1e-6)
    steepness = clamp(tangent / STEEPEST_TANGENT - 1.0, 0.0, 1.0) + TILT_COST * minimum(
        tangent, STEEPEST_TANGENT
    )
    return inertia * minimum(absolute(plane[0] - start), 1.0) + pull * stray + steepness


@formula
def _moved(
    planes: Array,
    offered: Array,
    moves: Array,
    move: Value,
    site: Value,
    best: Vector,
    seed: Value,
    focal: Value,
) -> Value:
    """The plane that a move proposes, and where it proposes one."""
    first = move * MOVE_FLOATS
    right, down = load(moves, first), load(moves, first + 1)
    index, inside = beside(site, to_int(right), to_int(down))
    other = load_vector(planes, index, site[3] * site[4], inside)
    borrowed = (right != 0.0) | (down != 0.0)
    if load(moves, first + 5) > 0.0:
        other = load_vector(offered, index, site[3] * site[4], inside)
    borrowed |= load(moves, first + 5) > 0.0
    disparity = where(borrowed, other[0] - other[1] * right - other[2] * down, best[0])
    disparity = where(load(moves, first + 2) > 0.0, load(moves, first + 2), disparity)
    noise = _random(site[0], seed + move)
    disparity += noise[0] * load(moves, first + 3)
    tilt = load(moves, first + 4) * disparity / focal
    slope_x = where(borrowed, other[1], best[1]) + noise[1] * tilt
    slope_y = where(borrowed, other[2], best[2]) + noise[2] * tilt
    change = absolute(disparity - best[0]) + 2.0 * (absolute(slope_x - best[1]) + absolute(slope_y - best[2]))
    return (disparity, slope_x, slope_y), inside & (disparity > 0.0) & (change > where(borrowed, 0.3, 0.0))


@kernel()
def choose_planes(
    program: Value,
    colors: Array,
    quads: Array,
    disparities: Array,
    firmnesses: Array,
    pairs: Array,
    layouts: Array,
    neighbours: Value,
    width: Value,
    height: Value,
    window: Array,
    window_taps: Value,
    noise: Value,
    voters: Array,
    voter_taps: Value,
    moves: Array,
    move_count: Value,
    seed: Value,
    focal: Value,
    planes: Array,
    firmness: Array,
    inertia: Array,
    offered: Array,
    tether: Array,
    active: Array,
    chosen: Array,
    backing: Array,
) -> None:
    """PatchMatch: each active pixel tries every move, the first of which must change nothing.

    It reads `planes` and writes `chosen`, so the result does not depend on the order of the pixels.
    `Level.choose` describes the arguments.
    """
    site = site_of(program, width, height)
    pixel, count = site[0], width * height
    wanted = load(active, pixel, pixel < count) > 0
    if any_lane(wanted):
        others = quads, disparities, firmnesses, pairs, layouts, neighbours
        color, start = load_vector(colors, pixel, count, wanted), load_vector(planes, pixel, count, wanted)
        resistance, bounds = load(inertia, pixel, wanted), load_vector(tether, pixel, count, wanted)
        disparity, slope_x, slope_y = start
        best_gain, best_backing = zeros(LANES) - 100.0, zeros(LANES)
        for move in range(move_count):
            plane, proposed = _moved(
                planes, offered, moves, move, site, (disparity, slope_x, slope_y), seed, focal
            )
            proposed = (proposed | (move == 0)) & wanted
            if any_lane(proposed):
                share, firmest = _votes(colors, planes, firmness, (voters, voter_taps), site, color, plane)
                gain = VOTE_GAIN * share - _reluctance(plane, start[0], resistance, bounds, focal)
                # Most moves have lost by now, whatever the photos say.
                hopeful = proposed & (gain + BEST_PHOTO_GAIN > best_gain)
                if any_lane(hopeful):
                    gain += _photo_gain(colors, others, (window, window_taps, noise), site, color, plane)
                    better = hopeful & (gain > best_gain)
                    disparity = where(better, plane[0], disparity)
                    slope_x, slope_y = where(better, plane[1], slope_x), where(better, plane[2], slope_y)
                    best_gain = where(better, gain, best_gain)
                    best_backing = where(better, firmest, best_backing)
        store_vector(chosen, pixel, count, (disparity, slope_x, slope_y), wanted)
        store(backing, pixel, best_backing, wanted)


@kernel()
def measure_planes(
    program: Value,
    colors: Array,
    quads: Array,
    disparities: Array,
    firmnesses: Array,
    pairs: Array,
    layouts: Array,
    neighbours: Value,
    width: Value,
    height: Value,
    window: Array,
    window_taps: Value,
    noise: Value,
    planes: Array,
    measures: Array,
) -> None:
    """Fill the maps of `Measures`, from a parabola through the correlation at three disparities."""
    site = site_of(program, width, height)
    pixel, count = site[0], width * height
    inside = pixel < count
    color, plane = load_vector(colors, pixel, count, inside), load_vector(planes, pixel, count, inside)
    pull, precision, trust = zeros(LANES), zeros(LANES), zeros(LANES)
    conflict, exposure, texture, accord = zeros(LANES), zeros(LANES), zeros(LANES), zeros(LANES)
    for neighbour in range(neighbours):
        layout = layout_of(layouts, neighbour)
        facing, ahead, firmness = sight(
            disparities, firmnesses, layout, landing(pairs, neighbour, site, plane)
        )
        farther, here, nearer = zeros(LANES), zeros(LANES), zeros(LANES)
        for probe in range(3):
            probed = plane[0] + PROBE_PX * to_float(probe - 1), plane[1], plane[2]
            landed = landing(pairs, neighbour, site, probed)
            ncc, texture = correlate(colors, quads, (window, window_taps, noise), site, color, layout, landed)
            farther, here, nearer = here, nearer, ncc
        slope = (nearer - farther) * (0.5 / PROBE_PX)
        curvature = maximum((2.0 * here - nearer - farther) * (1.0 / PROBE_PX**2), absolute(slope) + 1e-6)
        peak = minimum(here + 0.5 * slope * slope / curvature, 1.0)
        visible = facing * (1.0 - firmness * _beyond_a_pixel(-ahead))
        match = texture * clamp((peak - LEAST_TRUSTED_NCC) * 3.0, 0.0, 1.0)
        agreement = 1.0 - _beyond_a_pixel(absolute(ahead))
        weight = visible * match * (0.1 + 0.9 * agreement) / (2.0 * (1.02 - peak))
        weight *= curvature / (curvature + BLUNT_CURVATURE)
        pull += weight * slope
        precision += weight * curvature
        trust += (1.0 - trust) * facing * match * agreement
        conflict = maximum(conflict, firmness * _beyond_a_pixel(0.5 * ahead))
        exposure = maximum(exposure, visible)
        accord = maximum(accord, firmness * agreement)
    store_vector(measures, pixel, count, (pull / (precision + 1e-6), precision, trust), inside)
    store_vector(measures, pixel + 3 * count, count, (conflict, exposure, texture), inside)
    store(measures, pixel + 6 * count, accord, inside)
