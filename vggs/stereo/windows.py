"""Kernel formulas that compare a pixel's window, laid on a plane, with another photo.

A `site` is (flat index, x, y, width, height) of some pixels of the reference view, and a `plane` is
(disparity, slope in x, slope in y). A `pattern` is a table of (x, y) offsets, each of which stands for a
ring of four taps: itself and its three quarter turns. A `style` is (spread, limit) in grey levels: the
difference of colour at which a tap counts a fifth, and that at which differences from the middle level off.
"""

from vggs.utils.kernels.greys import grey_and_slopes
from vggs.utils.kernels.language import (
    LANES,
    Array,
    Value,
    absolute,
    clamp,
    formula,
    lanes,
    load,
    maximum,
    minimum,
    sqrt,
    to_float,
    to_int,
    where,
    zeros,
)
from vggs.utils.kernels.vectors import Vector, load_vector

PAIR_FLOATS = 16
"""Another view's row: the homography at infinity (9), the epipole (3), its unit of disparity over ours, and
how much its log colours (3) exceed ours."""
DISPARITY_STEPS = 64
"""To a pixel, in the word that shows a pixel's disparity to other views, above 8 bits of confidence."""
LONE_STYLE = 0.5
"""With one neighbour, no photo from the other side puts an outline right, so windows keep closer to it."""
BRIGHTNESS_TOLERANCE = 50.0
"""How far one point's brightness may differ between photos, in steps of the log colours."""
HUE_TOLERANCE = 20.0
"""The same for the differences between its channels, which shading and exposure leave alone."""
SAME_SURFACE_PX = 0.75
"""Two views whose disparities differ by less see the same surface."""


@formula
def site_of(program: Value, width: Value, height: Value) -> Value:
    """The last program's spare lanes lie below the photo."""
    pixel = program * LANES + lanes(LANES)
    return pixel, pixel % width, pixel // width, width, height


@formula
def beside(site: Value, right: Value, down: Value) -> Value:
    """The flat index at an offset, and whether that is in the photo."""
    pixel, x, y, width, height = site
    inside = (x + right >= 0) & (x + right < width) & (y + down >= 0) & (y + down < height)
    return pixel + (down * width + right), inside


@formula
def affinity(colors: Array, site: Value, color: Vector, index: Value, inside: Value, spread: Value) -> Value:
    """How likely the pixel at `index` is on the same surface, by colour."""
    other = load_vector(colors, index, site[3] * site[4], inside)
    grey, blue, red = other[0] - color[0], other[1] - color[1], other[2] - color[2]
    likeness = 1.0 / (1.0 + (grey * grey + blue * blue + red * red) * (0.5 / (spread * spread)))
    likeness *= likeness
    return where(inside, likeness * likeness, 0.0)


@formula
def style_of(spread: Value, limit: Value, neighbours: Value) -> Value:
    scale = where(neighbours == 1, LONE_STYLE, 1.0)
    return spread * scale, limit * scale


@formula
def _softened(difference: Value, limit: Value) -> Value:
    """Large differences level off, so that an occluder or a highlight cannot outweigh the rest."""
    return difference * limit / (limit + absolute(difference))


@formula
def _tap(colors: Array, style: Value, site: Value, color: Vector, right: Value, down: Value) -> Value:
    index, inside = beside(site, right, down)
    return affinity(colors, site, color, index, inside, style[0]), _softened(
        load(colors, index, inside) - color[0], style[1]
    )


@formula
def _ring(colors: Array, style: Value, site: Value, color: Vector, pattern: Array, number: Value) -> Value:
    """A ring's offset, and the weight and grey of each of its taps."""
    x, y = load(pattern, 2 * number), load(pattern, 2 * number + 1)
    return (
        to_float(x),
        to_float(y),
        _tap(colors, style, site, color, x, y),
        _tap(colors, style, site, color, -y, x),
        _tap(colors, style, site, color, -x, -y),
        _tap(colors, style, site, color, y, -x),
    )


@formula
def _with_tap(sums: Vector, tap: Value) -> Vector:
    return sums[0] + tap[0], sums[1] + tap[0] * tap[1], sums[2] + tap[0] * tap[1] * tap[1]


@formula
def _with_ring(sums: Vector, ring: Value) -> Vector:
    return _with_tap(_with_tap(_with_tap(_with_tap(sums, ring[2]), ring[3]), ring[4]), ring[5])


@formula
def window_of(colors: Array, style: Value, site: Value, color: Vector, pattern: Array, noise: Value) -> Value:
    """All that a correlation needs of the reference photo, and how much texture that is, in [0, 1].

    Args:
        pattern: four rings.
        noise: the variance of grey at which half of what a window shows is noise.
    """
    rings = (
        _ring(colors, style, site, color, pattern, 0),
        _ring(colors, style, site, color, pattern, 1),
        _ring(colors, style, site, color, pattern, 2),
        _ring(colors, style, site, color, pattern, 3),
    )
    sums = zeros(LANES) + 1.0, zeros(LANES), zeros(LANES)
    sums = _with_ring(_with_ring(_with_ring(_with_ring(sums, rings[0]), rings[1]), rings[2]), rings[3])
    share = 1.0 / sums[0]
    mean = sums[1] * share
    variance = maximum(sums[2] * share - mean * mean, 0.0)
    # A window whose weight sits on two or three pixels correlates with anything.
    texture = variance / (variance + noise) * minimum((sums[0] - 1.0) * 0.3, 1.0)
    return (rings, share, mean, variance, style[1]), texture


@formula
def _row(pairs: Array, first: Value, row: Value, site: Value, plane: Vector) -> Vector:
    """One homogeneous coordinate in the other view, and its derivatives along x and y."""
    per_x, per_y = load(pairs, first + 3 * row), load(pairs, first + 3 * row + 1)
    constant, epipole = load(pairs, first + 3 * row + 2), load(pairs, first + 9 + row)
    value = per_x * to_float(site[1]) + per_y * to_float(site[2]) + constant + epipole * plane[0]
    return value, per_x + epipole * plane[1], per_y + epipole * plane[2]


@formula
def landing(pairs: Array, other: Value, site: Value, plane: Vector) -> Value:
    """Where a window lands: u and v, each with its derivatives, and its middle's disparity there."""
    first = other * PAIR_FLOATS
    across, down = _row(pairs, first, 0, site, plane), _row(pairs, first, 1, site, plane)
    depth = _row(pairs, first, 2, site, plane)
    inverse = 1.0 / maximum(depth[0], 1e-6)
    u, v = across[0] * inverse, down[0] * inverse
    return (
        (u, (across[1] - u * depth[1]) * inverse, (across[2] - u * depth[2]) * inverse),
        (v, (down[1] - v * depth[1]) * inverse, (down[2] - v * depth[2]) * inverse),
        plane[0] * inverse * load(pairs, first + 12),
    )


@formula
def across_epipolar(pairs: Array, other: Value, landed: Value) -> Value:
    """The unit vector at right angles to the way in which a window moves as its depth changes."""
    first = other * PAIR_FLOATS + 9
    x = load(pairs, first) - landed[0][0] * load(pairs, first + 2)
    y = load(pairs, first + 1) - landed[1][0] * load(pairs, first + 2)
    inverse = 1.0 / sqrt(x * x + y * y + 1e-12)
    return -y * inverse, x * inverse


@formula
def moved(landed: Value, right: Value, down: Value) -> Value:
    u, v, disparity = landed
    return (u[0] + right, u[1], u[2]), (v[0] + down, v[1], v[2]), disparity


@formula
def drifted(pairs: Array, drifts: Array, other: Value, site: Value, landed: Value) -> Value:
    """Where a window lands in a neighbour, given how far matches there lie off their epipolar lines."""
    count = site[3] * site[4]
    drift = load(drifts, site[0] + other * count, site[0] < count)
    right, down = across_epipolar(pairs, other, landed)
    return moved(landed, right * drift, down * drift)


@formula
def layout_of(layouts: Array, other: Value) -> Vector:
    """Where another view starts in the buffers that all views share, its width and its height."""
    return load(layouts, 3 * other), load(layouts, 3 * other + 1), load(layouts, 3 * other + 2)


@formula
def sight(surfaces: Array, layout: Vector, landed: Value) -> Value:
    """How another view sees a point.

    Returns how well its window shows there, in [0, 1] and 0 if edge-on or out of the frame; how far
    it lies in front of that view's own surface, in pixels of disparity; the confidence of that surface;
    and the index of its pixel.
    """
    u, v, disparity = landed
    right, bottom = to_float(layout[1] - 1), to_float(layout[2] - 1)
    row, column = to_int(clamp(v[0], 0.0, bottom) + 0.5), to_int(clamp(u[0], 0.0, right) + 0.5)
    index = layout[0] + row * layout[1] + column
    word = load(surfaces, index)
    area = u[1] * v[2] - u[2] * v[1]
    margin = minimum(minimum(u[0], right - u[0]), minimum(v[0], bottom - v[0]))
    facing = clamp(minimum(area * 5.0, margin * 0.5) - 0.5, 0.0, 1.0)
    confidence = where(margin >= 0.0, to_float(word & 255) * (1.0 / 255.0), 0.0)
    ahead = disparity - to_float(word >> 8) * (1.0 / DISPARITY_STEPS)
    # A surface that the view sees edge-on changes depth within one of its pixels.
    return facing, ahead * clamp(absolute(area) * 1.5, 0.3, 1.0), confidence, index


@formula
def apart(distance_px: Value) -> Value:
    """From 0 on the same surface to 1 a pixel of disparity beyond that."""
    return clamp(distance_px - SAME_SURFACE_PX, 0.0, 1.0)


@formula
def color_mismatch(ours: Value, theirs: Value, pairs: Array, other: Value) -> Value:
    """In [0, 1]: two pixels cannot show one point. A word holds three log colours and their local range."""
    first = other * PAIR_FLOATS + 13
    red = to_float((theirs & 255) - (ours & 255)) - load(pairs, first)
    green = to_float(((theirs >> 8) & 255) - ((ours >> 8) & 255)) - load(pairs, first + 1)
    blue = to_float(((theirs >> 16) & 255) - ((ours >> 16) & 255)) - load(pairs, first + 2)
    contrast = to_float(maximum(ours >> 24, theirs >> 24))
    hue = (maximum(maximum(red, green), blue) - minimum(minimum(red, green), blue)) * (1.0 / HUE_TOLERANCE)
    brightness = absolute(green) / (BRIGHTNESS_TOLERANCE + contrast)
    return clamp(hue + brightness - 0.7, 0.0, 1.0)


@formula
def _grey_at(quads: Array, layout: Vector, u: Value, v: Value) -> Value:
    """A bilinear sample of a photo that is stored at every half pixel."""
    return grey_and_slopes(quads, (4 * layout[0], 2 * layout[1], 2 * layout[2]), 2.0 * u, 2.0 * v)[0]


@formula
def _with_sample(sums: Vector, tap: Value, grey: Value, centre: Value) -> Vector:
    theirs = _softened(grey - centre[0], centre[1])
    weighted = tap[0] * theirs
    return sums[0] + weighted, sums[1] + weighted * theirs, sums[2] + weighted * tap[1]


@formula
def _with_samples(
    sums: Vector, ring: Value, quads: Array, layout: Vector, landed: Value, centre: Value
) -> Vector:
    u, v = landed[0], landed[1]
    right, down = u[1] * ring[0] + u[2] * ring[1], v[1] * ring[0] + v[2] * ring[1]
    sums = _with_sample(sums, ring[2], _grey_at(quads, layout, u[0] + right, v[0] + down), centre)
    sums = _with_sample(sums, ring[4], _grey_at(quads, layout, u[0] - right, v[0] - down), centre)
    right, down = u[2] * ring[0] - u[1] * ring[1], v[2] * ring[0] - v[1] * ring[1]
    sums = _with_sample(sums, ring[3], _grey_at(quads, layout, u[0] + right, v[0] + down), centre)
    return _with_sample(sums, ring[5], _grey_at(quads, layout, u[0] - right, v[0] - down), centre)


@formula
def correlate(quads: Array, window: Value, layout: Vector, landed: Value) -> Value:
    """The colour-weighted normalised cross-correlation of a window with where it has landed."""
    rings, share, mean, variance, limit = window
    centre = _grey_at(quads, layout, landed[0][0], landed[1][0]), limit
    sums = zeros(LANES), zeros(LANES), zeros(LANES)
    sums = _with_samples(sums, rings[0], quads, layout, landed, centre)
    sums = _with_samples(sums, rings[1], quads, layout, landed, centre)
    sums = _with_samples(sums, rings[2], quads, layout, landed, centre)
    sums = _with_samples(sums, rings[3], quads, layout, landed, centre)
    their_mean = sums[0] * share
    their_variance = maximum(sums[1] * share - their_mean * their_mean, 0.0)
    return (sums[2] * share - mean * their_mean) / (sqrt(variance * their_variance) + 0.01)
