"""L_ncc and its gradient in one kernel. A lane is one sampled pixel, and walks over its patch."""

from torch import Tensor

from vggs.diff_plane_rasterization.layout import CENTER, DISTANCE, NORMAL, TRANSLATION
from vggs.diff_plane_rasterization.pinhole import (
    camera_vector,
    intrinsics,
    pixel_ray,
    rotate_to_camera,
    rotate_to_world,
)
from vggs.method.multi_view import HIDDEN_SHARE, LEAST_FACING, NCC_STRIDE
from vggs.training.inputs import StepInputs
from vggs.utils.kernels.greys import grey_and_slopes
from vggs.utils.kernels.language import (
    LANES,
    Array,
    add_sum,
    any_lane,
    clamp,
    lanes,
    load,
    maximum,
    sqrt,
    store,
    to_float,
    to_int,
    where,
    zeros,
)
from vggs.utils.kernels.launch import kernel
from vggs.utils.kernels.vectors import add_scaled, dot, load_vector, scaled, store_vector


@kernel(sums=("total",))
def patch_losses(
    program: int,
    maps: Array,
    map_gradients: Array,
    total: Array,
    offset: Array,
    camera: Array,
    slot: Array,
    weights: Array,
    greys: Array,
    other_camera: Array,
    other_slot: Array,
    other_depths: Array,
    other_greys: Array,
    width: int,
    height: int,
    grey_width: int,
    grey_height: int,
    other_width: int,
    other_height: int,
    other_grey_width: int,
    other_grey_height: int,
    radius: int,
    least_ncc: float,
    loss_weight: float,
) -> None:
    """Names that start with d_ are gradients of the loss. A plane's inverse depth is `tilt` . ray."""
    plane, across, down = width * height, width // NCC_STRIDE, height // NCC_STRIDE
    sample = program * LANES + lanes(LANES)
    column = sample % across * NCC_STRIDE + load(offset, 0)
    row = sample // across * NCC_STRIDE + load(offset, 1)
    pixel, exists = row * width + column, sample < across * down
    weight = load(weights, load(slot, 0) * plane + pixel, exists)
    distance = load(maps, DISTANCE * plane + pixel, exists)
    normal, ray = load_vector(maps, NORMAL * plane + pixel, plane, exists), pixel_ray(camera, column, row)
    counts = (weight > 0.0) & (distance > 0.0) & (-dot(normal, ray) > LEAST_FACING)
    nearness = 1.0 / where(counts, distance, 1.0)
    tilt = scaled(normal, -nearness)

    # A ray and its inverse depth land at `turned` + `shift` * inverse depth, up to a factor.
    fx, fy, _cx, _cy = intrinsics(camera)
    other_fx, other_fy, other_cx, other_cy = intrinsics(other_camera)
    shift = rotate_to_camera(other_camera, camera_vector(camera, CENTER))
    shift = add_scaled(shift, camera_vector(other_camera, TRANSLATION), 1.0)
    inverse_depth = maximum(dot(tilt, ray), 1e-8)
    middle = add_scaled(rotate_to_camera(other_camera, rotate_to_world(camera, ray)), shift, inverse_depth)
    there_x = middle[0] / maximum(middle[2], 1e-6) * other_fx + other_cx
    there_y = middle[1] / maximum(middle[2], 1e-6) * other_fy + other_cy
    counts &= (middle[2] > 0.0) & (there_x > 0.0) & (there_x < other_width)
    counts &= (there_y > 0.0) & (there_y < other_height)
    there = to_int(clamp(there_y, 0.0, other_height - 1)) * other_width
    there += to_int(clamp(there_x, 0.0, other_width - 1))
    surface = load(other_depths, load(other_slot, 0) * other_width * other_height + there, counts)
    counts &= (surface == 0.0) | (surface * inverse_depth > (1.0 - HIDDEN_SHARE) * middle[2])

    if any_lane(counts):
        zoom_x, zoom_y = to_float(grey_width) / width, to_float(grey_height) / height
        other_zoom_x = to_float(other_grey_width) / other_width
        other_zoom_y = to_float(other_grey_height) / other_height
        step_x, step_y = 1.0 / (zoom_x * fx), 1.0 / (zoom_y * fy)
        per_x = rotate_to_camera(other_camera, rotate_to_world(camera, (step_x, 0.0, 0.0)))
        per_y = rotate_to_camera(other_camera, rotate_to_world(camera, (0.0, step_y, 0.0)))
        per_x, per_y = add_scaled(per_x, shift, tilt[0] * step_x), add_scaled(per_y, shift, tilt[1] * step_y)
        own = load(slot, 0) * grey_width * grey_height, grey_width, grey_height
        other = (
            load(other_slot, 0) * other_grey_width * other_grey_height,
            other_grey_width,
            other_grey_height,
        )
        own_x, own_y = (to_float(column) + 0.5) * zoom_x - 0.5, (to_float(row) + 0.5) * zoom_y - 0.5
        focal_x, focal_y = other_fx * other_zoom_x, other_fy * other_zoom_y
        # Greys are taken less the middle one, so that the sums of squares keep their precision.
        level = grey_and_slopes(greys, own, own_x, own_y)[0]
        other_level = grey_and_slopes(
            other_greys, other, there_x * other_zoom_x - 0.5, there_y * other_zoom_y - 0.5
        )[0]

        zero = zeros(LANES)
        ours, theirs, ours2, theirs2, products = zero, zero, zero, zero, zero
        pulls, our_pulls, their_pulls = (zero, zero, zero), (zero, zero, zero), (zero, zero, zero)
        for tap in range((2 * radius + 1) * (2 * radius + 1)):
            right, below = (
                to_float(tap % (2 * radius + 1) - radius),
                to_float(tap // (2 * radius + 1) - radius),
            )
            point = add_scaled(add_scaled(middle, per_x, right), per_y, below)
            shrink = 1.0 / maximum(point[2], 1e-6)
            x, y = point[0] * shrink, point[1] * shrink
            our = grey_and_slopes(greys, own, own_x + right, own_y + below)[0] - level
            their, slope_x, slope_y = grey_and_slopes(
                other_greys,
                other,
                x * focal_x + (other_cx * other_zoom_x - 0.5),
                y * focal_y + (other_cy * other_zoom_y - 0.5),
            )
            their -= other_level
            # How their grey changes with this tap's inverse depth.
            pull = (
                slope_x * focal_x * (shift[0] - x * shift[2]) + slope_y * focal_y * (shift[1] - y * shift[2])
            ) * shrink
            moments = (pull * right, pull * below, pull)
            pulls = add_scaled(pulls, moments, 1.0)
            our_pulls, their_pulls = (
                add_scaled(our_pulls, moments, our),
                add_scaled(their_pulls, moments, their),
            )
            ours += our
            theirs += their
            ours2 += our * our
            theirs2 += their * their
            products += our * their

        share = 1.0 / to_float((2 * radius + 1) * (2 * radius + 1))
        our_spread = maximum(ours2 - ours * ours * share, 0.0)
        their_spread = maximum(theirs2 - theirs * theirs * share, 0.0)
        scale = 1.0 / sqrt(our_spread * their_spread + 1e-8 * 255.0 * 255.0 * 255.0 * 255.0)
        ncc = (products - ours * theirs * share) * scale
        counts &= ncc > least_ncc
        weight = weight / to_float(across * down)
        add_sum(total, 0, where(counts, weight * (1.0 - ncc), 0.0))

        by_ours, by_theirs = (
            add_scaled(our_pulls, pulls, -ours * share),
            add_scaled(their_pulls, pulls, -theirs * share),
        )
        d_moments = scaled(
            add_scaled(by_ours, by_theirs, -ncc * our_spread * scale), -loss_weight * weight * scale
        )
        d_tilt = add_scaled((d_moments[0] * step_x, d_moments[1] * step_y, zero), ray, d_moments[2])
        d_normal = load_vector(map_gradients, NORMAL * plane + pixel, plane, counts)
        store_vector(
            map_gradients, NORMAL * plane + pixel, plane, add_scaled(d_normal, d_tilt, -nearness), counts
        )
        store(map_gradients, DISTANCE * plane + pixel, -dot(d_tilt, tilt) * nearness, counts)


def ncc_loss(maps: Tensor, inputs: StepInputs, weight: float, map_gradients: Tensor, total: Tensor) -> None:
    """Add to the normal map's gradient, write the distance map's, and add the loss to `total`."""
    own, neighbour, other = inputs.stack, inputs.neighbour, inputs.neighbour.stack
    patch_losses.over(
        (own.width // NCC_STRIDE) * (own.height // NCC_STRIDE),
        *(maps, map_gradients, total, inputs.offset % NCC_STRIDE),
        *(inputs.packed_camera, inputs.slot, own.maps.photo_weight, own.maps.grey_quads),
        *(neighbour.packed_camera, neighbour.slot, other.maps.target_depth, other.maps.grey_quads),
        *(own.width, own.height, *own.maps.grey_quads.shape[:0:-1]),
        *(other.width, other.height, *other.maps.grey_quads.shape[:0:-1]),
        *(inputs.params.ncc_radius, inputs.params.least_ncc, weight),
    )
