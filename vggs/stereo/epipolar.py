"""The kernel that measures how far matches lie off their epipolar lines.

Lenses and poses leave real cameras off by some tenths of a pixel. On a slanted edge, that passes for depth.
"""

from vggs.stereo.measuring import HIGH_LIMIT, WIDE_SPREAD
from vggs.stereo.windows import across_epipolar, correlate, landing, layout_of, moved, style_of, window_of
from vggs.utils.kernels.language import (
    LANES,
    Array,
    Value,
    any_lane,
    clamp,
    lanes,
    load,
    maximum,
    store,
    where,
    zeros,
)
from vggs.utils.kernels.launch import kernel
from vggs.utils.kernels.vectors import load_vector

STRIDE = 3
"""One pixel in so many along each side is measured."""
SPAN_PX = 0.6
"""The correlation is taken this far around a match, and no pixel asks to move farther."""
PROBES = (0.0, 0.0, 1.0, 0.0, -1.0, 0.0, 0.0, 1.0, 0.0, -1.0, 1.0, 1.0, -1.0, -1.0)
"""Along and across the line, in spans."""


@kernel()
def measure_drift(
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
    taps: Array,
    probes: Array,
    planes: Array,
    evidence: Array,
    sums: Array,
) -> None:
    """Fill `sums` (neighbours, 2, rows, columns) with each measured drift times its precision, and that."""
    columns, rows = (width + STRIDE - 1) // STRIDE, (height + STRIDE - 1) // STRIDE
    item, count = program * LANES + lanes(LANES), width * height
    x, y = item % columns * STRIDE, item // columns * STRIDE
    site = y * width + x, x, y, width, height
    wanted = load(evidence, site[0], y < height) > 0.1
    if any_lane(wanted):
        color, plane = (
            load_vector(colors, site[0], count, wanted),
            load_vector(planes, site[0], count, wanted),
        )
        window, texture = window_of(
            colors, style_of(WIDE_SPREAD, HIGH_LIMIT, neighbours), site, color, taps, noise
        )
        for other in range(neighbours):
            layout, landed = layout_of(layouts, other), landing(pairs, other, site, plane)
            right, down = across_epipolar(pairs, other, landed)
            drift = load(drifts, site[0] + other * count, wanted)
            here, after, before, above = zeros(LANES), zeros(LANES), zeros(LANES), zeros(LANES)
            below, both, neither = zeros(LANES), zeros(LANES), zeros(LANES)
            for probe in range(7):
                along, across = (
                    SPAN_PX * load(probes, 2 * probe),
                    drift + SPAN_PX * load(probes, 2 * probe + 1),
                )
                probed = moved(landed, right * across + down * along, down * across - right * along)
                here, after, before, above, below, both = after, before, above, below, both, neither
                neither = correlate(quads, window, layout, probed)
            bend_along, bend_across = 2.0 * here - after - before, 2.0 * here - above - below
            twist = 0.5 * (2.0 * here - both - neither - bend_along - bend_across)
            # The depth is free, so only what a move along the line cannot explain counts.
            coupling = twist / maximum(bend_along, 0.005)
            bend = maximum(bend_across - coupling * twist, 0.0)
            slope = clamp(0.5 * (above - below - coupling * (after - before)), -bend, bend)
            weight = where(bend_along > 0.0, texture * clamp(4.0 * here - 2.4, 0.0, 1.0) / (1.1 - here), 0.0)
            place = item + 2 * other * rows * columns
            store(sums, place, weight * (bend * drift + SPAN_PX * slope), wanted)
            store(sums, place + rows * columns, weight * bend, wanted)
