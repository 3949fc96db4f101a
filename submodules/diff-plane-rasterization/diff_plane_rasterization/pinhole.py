"""Reading a packed camera inside kernels."""

from vggs.diff_plane_rasterization.layout import INTRINSICS, ROTATION
from vggs.utils.kernels.language import Array, Value, formula, load, to_float
from vggs.utils.kernels.vectors import Vector, add_scaled, dot, scaled


@formula
def camera_vector(camera: Array, index: int) -> Vector:
    return load(camera, index), load(camera, index + 1), load(camera, index + 2)


@formula
def intrinsics(camera: Array) -> tuple[Value, Value, Value, Value]:
    fx, fy, cx = camera_vector(camera, INTRINSICS)
    return fx, fy, cx, load(camera, INTRINSICS + 3)


@formula
def rotate_to_camera(camera: Array, vector: Vector) -> Vector:
    return (
        dot(camera_vector(camera, ROTATION), vector),
        dot(camera_vector(camera, ROTATION + 3), vector),
        dot(camera_vector(camera, ROTATION + 6), vector),
    )


@formula
def rotate_to_world(camera: Array, vector: Vector) -> Vector:
    turned = scaled(camera_vector(camera, ROTATION), vector[0])
    turned = add_scaled(turned, camera_vector(camera, ROTATION + 3), vector[1])
    return add_scaled(turned, camera_vector(camera, ROTATION + 6), vector[2])


@formula
def pixel_ray(camera: Array, column: Value, row: Value) -> Vector:
    fx, fy, cx, cy = intrinsics(camera)
    return (to_float(column) + 0.5 - cx) / fx, (to_float(row) + 0.5 - cy) / fy, 1.0
