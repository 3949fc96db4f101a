"""Kernel formulas that compare a pixel's window, laid on a plane, with a neighbouring photo.

A `site` is (flat index, x, y, width, height) of some pixels of the reference view, and a `plane` is
(disparity, slope in x, slope in y). A `pattern` is a table of (x, y) offsets and its length; a
window's also has the variance of grey at which half of what it shows is noise.
"""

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

PAIR_FLOATS = 13
"""A neighbour's row: the homography at infinity (9), the epipole (3), and its unit of disparity over ours."""
COLOR_SPREAD = 25.0
"""Grey levels of difference at which a pixel counts a fifth as much in another's window."""
SOFT_LIMIT = 15.0
"""In grey levels."""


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
def kinship(colors: Array, site: Value, color: Vector, index: Value, inside: Value) -> Value:
    """How likely the pixel at `index` is on the same surface, by colour; and its grey less the site's."""
    other = load_vector(colors, index, site[3] * site[4], inside)
    grey, blue, red = other[0] - color[0], other[1] - color[1], other[2] - color[2]
    likeness = 1.0 / (1.0 + (grey * grey + blue * blue + red * red) * (0.5 / COLOR_SPREAD**2))
    likeness *= likeness
    return where(inside, likeness * likeness, 0.0), grey


@formula
def _row(pairs: Array, first: Value, row: Value, site: Value, plane: Vector) -> Vector:
    """One homogeneous coordinate in the neighbour, and its derivatives along x and y."""
    per_x, per_y = load(pairs, first + 3 * row), load(pairs, first + 3 * row + 1)
    constant, epipole = load(pairs, first + 3 * row + 2), load(pairs, first + 9 + row)
    value = per_x * to_float(site[1]) + per_y * to_float(site[2]) + constant + epipole * plane[0]
    return value, per_x + epipole * plane[1], per_y + epipole * plane[2]


@formula
def landing(pairs: Array, neighbour: Value, site: Value, plane: Vector) -> Value:
    """Where a window lands: u and v, each with its derivatives, and its middle's disparity there."""
    first = neighbour * PAIR_FLOATS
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
def layout_of(layouts: Array, neighbour: Value) -> Vector:
    """Where a neighbour starts in the buffers that all views share, its width and its height."""
    return load(layouts, 3 * neighbour), load(layouts, 3 * neighbour + 1), load(layouts, 3 * neighbour + 2)


@formula
def sight(disparities: Array, firmnesses: Array, layout: Vector, landed: Value) -> Value:
    """How a neighbour sees a point.

    Returns how well its window shows there, in [0, 1] and 0 if edge-on or out of the frame; how far
    it lies in front of the neighbour's own surface, in pixels of disparity; and how firm that surface is.
    """
    u, v, disparity = landed
    right, bottom = to_float(layout[1] - 1), to_float(layout[2] - 1)

    index = (
        layout[0] + to_int(clamp(v[0], 0.0, bottom) + 0.5) * layout[1] + to_int(clamp(u[0], 0.0, right) + 0.5)
    )
    area = u[1] * v[2] - u[2] * v[1]
    margin = minimum(minimum(u[0], right - u[0]), minimum(v[0], bottom - v[0]))
    facing = clamp(minimum(area * 5.0, margin * 0.5) - 0.5, 0.0, 1.0)
    firmness = where(margin >= 0.0, load(firmnesses, index), 0.0)
    # A surface that the neighbour sees edge-on changes depth within one of its pixels.
    ahead = (disparity - load(disparities, index)) * clamp(absolute(area) * 1.5, 0.3, 1.0)
    return facing, ahead, firmness


@formula
def _grey_at(quads: Array, layout: Vector, u: Value, v: Value) -> Value:
    """A bilinear sample. Each word holds a pixel's grey and that of three beside it, so one load serves."""
    u, v = clamp(u, 0.0, to_float(layout[1] - 1)), clamp(v, 0.0, to_float(layout[2] - 1))
    column, row = to_int(u), to_int(v)
    word = load(quads, layout[0] + row * layout[1] + column)
    along = u - to_float(column)
    top, bottom = to_float(word & 255), to_float((word >> 16) & 255)
    top += along * (to_float((word >> 8) & 255) - top)
    bottom += along * (to_float((word >> 24) & 255) - bottom)
    return top + (v - to_float(row)) * (bottom - top)


@formula
def _softened(difference: Value) -> Value:
    """Large differences level off, so that an occluder or a highlight cannot outweigh the rest."""
    return difference * SOFT_LIMIT / (SOFT_LIMIT + absolute(difference))


@formula
def correlate(
    colors: Array, quads: Array, pattern: Value, site: Value, color: Vector, layout: Vector, landed: Value
) -> Value:
    """The colour-weighted normalised cross-correlation, and how much texture backs it, in [0, 1]."""
    u, v = landed[0], landed[1]
    centre = _grey_at(quads, layout, u[0], v[0])
    total = zeros(LANES) + 1.0
    ours, theirs = zeros(LANES), zeros(LANES)
    ours_squared, theirs_squared, product = zeros(LANES), zeros(LANES), zeros(LANES)
    for tap in range(pattern[1]):
        right, down = load(pattern[0], 2 * tap), load(pattern[0], 2 * tap + 1)
        index, inside = beside(site, right, down)
        weight, our = kinship(colors, site, color, index, inside)
        at_u = u[0] + u[1] * to_float(right) + u[2] * to_float(down)
        at_v = v[0] + v[1] * to_float(right) + v[2] * to_float(down)
        our, their = _softened(our), _softened(_grey_at(quads, layout, at_u, at_v) - centre)
        total += weight
        ours += weight * our
        theirs += weight * their
        ours_squared += weight * our * our
        theirs_squared += weight * their * their
        product += weight * our * their
    share = 1.0 / total
    our_variance = maximum(ours_squared - ours * ours * share, 0.0) * share
    their_variance = maximum(theirs_squared - theirs * theirs * share, 0.0) * share
    covariance = (product - ours * theirs * share) * share
    ncc = covariance / (sqrt(our_variance * their_variance) + 0.01)
    texture = our_variance / (our_variance + pattern[2])
    # A window whose weight sits on two or three pixels correlates with anything.
    return ncc, texture * minimum((total - 1.0) * 0.3, 1.0)
