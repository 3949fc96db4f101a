"""The kernels of plane fusion: a view's distances at voxels, and its votes on vertices.

`camera` holds world_to_camera (12), then fx, fy, cx and cy. `maps` is (9, height, width), with an empty rim.
"""

from vggs.meshing.blocks import BLOCK, BLOCK_VOXELS
from vggs.scene.surface import STEEPEST_SLOPE
from vggs.utils.kernels.language import (
    LANES,
    Array,
    Value,
    any_lane,
    clamp,
    exp,
    formula,
    lanes,
    load,
    maximum,
    minimum,
    sqrt,
    store,
    to_float,
    to_int,
    where,
    zeros,
)
from vggs.utils.kernels.launch import kernel
from vggs.utils.kernels.vectors import Vector, add_scaled, dot, load_vector, store_vector

NORMAL, OFFSET, WEIGHT, FACING, NEAR_EDGE, TRUST, NEAREST = 0, 3, 4, 5, 6, 7, 8
"""The maps: each pixel's tangent plane; its weight; the cosine of its angle; 1 if a depth edge is near; its
weight as a voter; and the largest inverse depth nearby."""
OVERHANG_WEIGHT = 1e-3
"""Of a surface continued past its edge."""
WIDEST_OVERHANG = 2.0
"""How many times as far as on the subject that may be, where voxels are larger."""
SHADOW_BANDS = 4.0
"""A sheet that lies parallel to a view's surface, and fewer truncations behind it, is its double."""
PARALLEL, REVERSED = 0.7, -0.3
"""Cosines between a vertex's normal and a pixel's."""


@formula
def _rotated(camera: Array, vector: Vector) -> Vector:
    return (
        dot((load(camera, 0), load(camera, 1), load(camera, 2)), vector),
        dot((load(camera, 4), load(camera, 5), load(camera, 6)), vector),
        dot((load(camera, 8), load(camera, 9), load(camera, 10)), vector),
    )


@formula
def _projected(camera: Array, point: Vector) -> Value:
    """The point in the camera's frame, and its column and row."""
    x, y, z = _rotated(camera, point)
    local = x + load(camera, 3), y + load(camera, 7), z + load(camera, 11)
    inverse = 1.0 / maximum(local[2], 1e-9)
    column = local[0] * inverse * load(camera, 12) + load(camera, 14)
    return local, column, local[1] * inverse * load(camera, 13) + load(camera, 15)


@formula
def _pixel_at(column: Value, row: Value, width: Value, height: Value) -> Value:
    return to_int(clamp(row, 0.0, to_float(height - 1))) * width + to_int(
        clamp(column, 0.0, to_float(width - 1))
    )


@formula
def _to_plane(maps: Array, count: Value, pixel: Value, local: Vector, band: Value) -> Value:
    """Signed distance to a pixel's plane, its square in bands, and the plane's normal."""
    normal = load(maps, pixel), load(maps, pixel + count), load(maps, pixel + 2 * count)
    distance = dot(normal, local) + load(maps, pixel + OFFSET * count)
    # The band thins where the rays run along the surface.
    return distance, distance * distance / (band * band * load(maps, pixel + FACING * count)), normal


@formula
def _faded(maps: Array, count: Value, pixel: Value, local: Vector, band: Value) -> Value:
    distance, bands2, _ = _to_plane(maps, count, pixel, local, band)
    fade = maximum(1.0 - bands2, 0.0)
    return distance, load(maps, pixel + WEIGHT * count) * fade * fade


@kernel()
def integrate_planes(
    program: Value,
    maps: Array,
    width: Value,
    height: Value,
    camera: Array,
    grid: Array,
    truncation_voxels: Value,
    taps: Array,
    tap_count: Value,
    corners: Array,
    block_count: Value,
    chosen: Array,
    chosen_count: Value,
    sums: Array,
    weights: Array,
) -> None:
    """Add the view's weighted distances to the voxels of the chosen blocks.

    Args:
        grid: the subject's centre (3) and radius, the stretch, and the voxel.
        taps: (tap_count, 2) where to look for the surface from just past its edge, in pixels.
        corners: (3, block_count) the lattice point of each block's first voxel.
    """
    item, count = program * LANES + lanes(LANES), width * height
    inside = item < chosen_count * BLOCK_VOXELS
    block, within = load(chosen, item >> 6, inside), item & (BLOCK_VOXELS - 1)
    steps = to_float(within >> 4), to_float((within >> 2) & (BLOCK - 1)), to_float(within & (BLOCK - 1))
    lattice = add_scaled(load_vector(corners, block, block_count, inside), steps, load(grid, 5))
    offset = add_scaled(lattice, (load(grid, 0), load(grid, 1), load(grid, 2)), -1.0)
    radius = maximum(sqrt(dot(offset, offset)), 1e-20)
    outside = maximum(radius - load(grid, 3), 0.0)
    local, column, row = _projected(
        camera, add_scaled(lattice, offset, load(grid, 4) * outside * outside / radius)
    )
    inside &= (local[2] > 0.0) & (column > -8.0) & (row > -8.0)
    inside &= (column < to_float(width + 8)) & (row < to_float(height + 8))
    if any_lane(inside):
        voxel = load(grid, 5) * (1.0 + 2.0 * load(grid, 4) * outside)
        band = truncation_voxels * maximum(voxel, local[2] / load(camera, 12))
        pixel = _pixel_at(column, row, width, height)
        distance, weight = _faded(maps, count, pixel, local, band)
        total = distance * weight
        beside = inside & (weight == 0.0) & (load(maps, pixel + NEAR_EDGE * count) > 0.0)
        if any_lane(beside):
            reach = minimum(voxel / load(grid, 5), WIDEST_OVERHANG)
            for tap in range(tap_count):
                other = _pixel_at(
                    column + reach * load(taps, 2 * tap), row + reach * load(taps, 2 * tap + 1), width, height
                )
                distance, share = _faded(maps, count, other, local, band)
                share = where(beside, share * OVERHANG_WEIGHT, 0.0)
                total += distance * share
                weight += share
        place = block * BLOCK_VOXELS + within
        inside &= weight > 0.0
        if any_lane(inside):
            store(sums, place, load(sums, place, inside) + total, inside)
            store(weights, place, load(weights, place, inside) + weight, inside)


@kernel()
def vote_by_planes(
    program: Value,
    maps: Array,
    width: Value,
    height: Value,
    camera: Array,
    colors: Array,
    truncation_voxels: Value,
    vertices: Array,
    normals: Array,
    voxels: Array,
    vertex_count: Value,
    tallies: Array,
) -> None:
    """Add the view's votes to `tallies`, which `Observation.vote` describes."""
    vertex, count = program * LANES + lanes(LANES), width * height
    inside = vertex < vertex_count
    local, column, row = _projected(camera, load_vector(vertices, vertex, vertex_count, inside))
    pixel = _pixel_at(column, row, width, height)
    trust = where(local[2] > 0.0, load(maps, pixel + TRUST * count), 0.0)
    inside &= trust > 0.0
    if any_lane(inside):
        voxel = load(voxels, vertex, inside) + 1e-20
        band = truncation_voxels * maximum(voxel, local[2] / load(camera, 12))
        distance, bands2, plane = _to_plane(maps, count, pixel, local, band)
        normal = _rotated(camera, load_vector(normals, vertex, vertex_count, inside))
        alike = dot(normal, plane)
        # A skirt runs along the rays, so the view that made it sees it edge-on and cannot vouch for it.
        faces_view = dot(normal, local) < local[2] * (-1.0 / STEEPEST_SLOPE)
        support = where((bands2 < 1.0) & faces_view & (alike > REVERSED), trust, 0.0)
        # Only clear space counts, or a silhouette that is a pixel off would eat into the subject.
        seen_through = (local[2] + truncation_voxels * voxel) * load(maps, pixel + NEAREST * count) < 1.0
        doubled = (distance < 0.0) & (bands2 < SHADOW_BANDS * SHADOW_BANDS) & (alike > PARALLEL)
        opposition = where(
            bands2 < 1.0, 0.0, where(doubled, -trust, where(seen_through, trust, zeros(LANES)))
        )
        closeness = exp(-0.5 * minimum(distance * distance / (voxel * voxel), 50.0))
        share = (closeness + 0.01) * support + 1e-8
        color = load_vector(colors, pixel, count, inside)
        color = add_scaled(load_vector(tallies, vertex, vertex_count, inside), color, share)
        store_vector(tallies, vertex, vertex_count, color, inside)
        place = vertex + 3 * vertex_count
        votes = add_scaled(
            load_vector(tallies, place, vertex_count, inside), (closeness * support, support, opposition), 1.0
        )
        store_vector(tallies, place, vertex_count, votes, inside)
        place = vertex + 6 * vertex_count
        store(tallies, place, load(tallies, place, inside) + share, inside)
