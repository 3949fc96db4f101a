"""The kernel that measures a view's planes against the other photos."""

from vggs.stereo.windows import (
    apart,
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
    load,
    maximum,
    minimum,
    to_float,
    zeros,
)
from vggs.utils.kernels.launch import kernel
from vggs.utils.kernels.vectors import load_vector, store_vector

WIDE_SPREAD, HIGH_LIMIT = 70.0, 60.0
"""The style of windows. Strong contrasts fix a match best, so they count more than in choosing."""
PROBE_PX = 0.3
"""The correlation is taken this far to either side of a plane's disparity."""
LEAST_TRUSTED_NCC = 0.5
"""A match earns trust from here on."""
FULLY_TRUSTED_NCC = 0.83
"""And has all of it from here on."""
BLUNT_CURVATURE = 0.02
"""A peak of correlation this blunt counts half: shading and highlights move with the camera."""
LEAST_MISMATCH = 0.02
"""Added to 1 - NCC, which stands for the variance of the noise."""


@kernel()
def measure_planes(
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
    planes: Array,
    measures: Array,
) -> None:
    """Fill the maps of `Measures`, from a parabola through the correlation at three disparities."""
    site = site_of(program, width, height)
    pixel, count = site[0], width * height
    inside = pixel < count
    color, plane = load_vector(colors, pixel, count, inside), load_vector(planes, pixel, count, inside)
    log_color = load(log_colors, pixel + load(layouts, 3 * witnesses), inside)
    window, texture = window_of(
        colors, style_of(WIDE_SPREAD, HIGH_LIMIT, neighbours), site, color, taps, noise
    )
    pull, precision, trust = zeros(LANES), zeros(LANES), zeros(LANES)
    conflict, visibility = zeros(LANES), zeros(LANES)
    for other in range(witnesses):
        layout = layout_of(layouts, other)
        facing, ahead, confidence, index = sight(surfaces, layout, landing(pairs, other, site, plane))
        mismatch = color_mismatch(log_color, load(log_colors, index), pairs, other)
        visible = facing * (1.0 - confidence * apart(-ahead))
        agreement = 1.0 - apart(absolute(ahead))
        conflict = maximum(conflict, confidence * (apart(0.5 * ahead) + facing * agreement * mismatch))
        if other < neighbours:
            visibility = maximum(visibility, visible)
        if (other < neighbours) & any_lane(inside & (visible * texture > 0.05)):
            farther, here, nearer = zeros(LANES), zeros(LANES), zeros(LANES)
            for probe in range(3):
                probed = plane[0] + PROBE_PX * to_float(probe - 1), plane[1], plane[2]
                ncc = correlate(
                    quads,
                    window,
                    layout,
                    drifted(pairs, drifts, other, site, landing(pairs, other, site, probed)),
                )
                farther, here, nearer = here, nearer, ncc
            slope = (nearer - farther) * (0.5 / PROBE_PX)
            bend = (2.0 * here - nearer - farther) * (1.0 / (PROBE_PX * PROBE_PX))
            curvature = maximum(bend, absolute(slope) + 1e-6)
            peak = minimum(here + 0.5 * slope * slope / curvature, 1.0)
            match = clamp((peak - LEAST_TRUSTED_NCC) / (FULLY_TRUSTED_NCC - LEAST_TRUSTED_NCC), 0.0, 1.0)
            match *= texture * clamp(visible * texture * 20.0 - 1.0, 0.0, 1.0)
            weight = visible * match * (0.1 + 0.9 * agreement) / (2.0 * (1.0 + LEAST_MISMATCH - peak))
            weight *= curvature / (curvature + BLUNT_CURVATURE)
            pull += weight * slope
            precision += weight * curvature
            trust += (1.0 - trust) * facing * match * agreement
    store_vector(measures, pixel, count, (pull / (precision + 1e-6), precision, trust), inside)
    store_vector(measures, pixel + 3 * count, count, (conflict, visibility, texture), inside)
