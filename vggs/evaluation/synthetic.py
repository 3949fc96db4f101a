"""A generated scene with exact truth: textured balls on a floor, with simulated priors."""

import cv2
import numpy as np

from vggs.scene.camera import Camera
from vggs.scene.views import Prior, Scene, View

BALLS = np.array([[0.0, 0.0, 0.3, 0.3], [0.15, 0.45, 0.15, 0.15], [0.2, -0.42, 0.12, 0.12]])
"""Centre and radius. The floor is z = 0, and z is up."""
SUBJECT_RADIUS = 0.75
"""Masks hold what lies this near to the z axis."""
_PRIOR_WIDTH = 518
"""VGGT's, in pixels."""


def orbit_camera(azimuth_deg: float, width: int, height: int, elevation_deg: float = 45.0) -> Camera:
    azimuth, elevation = np.radians([azimuth_deg, elevation_deg])
    back = np.array([np.cos(azimuth), np.sin(azimuth), np.tan(elevation)]) * np.cos(elevation)
    right = np.array([-np.sin(azimuth), np.cos(azimuth), 0.0])
    world_to_camera = np.eye(4)
    world_to_camera[:3, :3] = right, np.cross(right, back), -back
    world_to_camera[:3, 3] = -world_to_camera[:3, :3] @ (np.array([0, 0, 0.15]) + 2.6 * back)
    return Camera(width, height, 1.8 * width, 1.8 * width, width / 2, height / 2, world_to_camera)


def trace(camera: Camera) -> tuple[np.ndarray, np.ndarray]:
    """True depth (H, W) and normals (H, W, 3) in the camera's frame. The floor must fill the view."""
    directions = camera.rays() @ camera.rotation
    depth = -camera.center[2] / directions[..., 2]
    normal = np.broadcast_to([0.0, 0.0, 1.0], directions.shape).copy()
    length2 = (directions**2).sum(-1)
    for ball in BALLS:
        to_ball = ball[:3] - camera.center
        closest = directions @ to_ball / length2
        half_chord2 = closest**2 - (to_ball @ to_ball - ball[3] ** 2) / length2
        entry = closest - np.sqrt(half_chord2.clip(0))
        hit = (half_chord2 > 0) & (entry < depth)
        depth[hit] = entry[hit]
        normal[hit] = (directions[hit] * entry[hit, None] - to_ball) / ball[3]
    return depth, normal @ camera.rotation.T


def distance_to_surface(points: np.ndarray) -> np.ndarray:
    """(N,) distances from points (N, 3) to the true surface."""
    to_balls = np.linalg.norm(points[:, None] - BALLS[:, :3], axis=-1) - BALLS[:, 3]
    return np.minimum(np.abs(to_balls).min(1), np.abs(points[:, 2]))


def _paint(points: np.ndarray, finest_frequency: float, seed: int) -> np.ndarray:
    """A solid texture, so that every view sees the same colour at a point."""
    rng = np.random.default_rng(seed)
    frequencies = np.geomspace(8, finest_frequency, 32)
    directions = rng.normal(size=(3, len(frequencies)))
    waves = (directions / np.linalg.norm(directions, axis=0) * frequencies).astype(np.float32)
    phases = rng.uniform(0, 2 * np.pi, len(frequencies)).astype(np.float32)
    tints = (rng.normal(size=(len(frequencies), 3)) * 0.02 + 0.035).astype(np.float32)
    colors = 0.5 + np.sin(points.astype(np.float32) @ waves + phases) @ tints
    return (colors.clip(0, 1) * 255).round().astype(np.uint8)


def _simulate_prior(camera: Camera, rng: np.random.Generator) -> Prior:
    """The truth blurred, gently warped, and given a wrong scale and shift."""
    small = camera.reduced(max(1, camera.width / _PRIOR_WIDTH))
    depth, normal = trace(small)
    warp = cv2.resize(rng.normal(size=(4, 4)), (small.width, small.height), interpolation=cv2.INTER_CUBIC)
    depth = (cv2.GaussianBlur(depth, (0, 0), 0.6) + 0.005 * warp) * rng.uniform(0.35, 0.45) + 0.05
    return Prior(depth.astype(np.float32), np.full(depth.shape, 5, np.float32), normal.astype(np.float32))


def make_scene(
    views: int = 3,
    width: int = 160,
    height: int = 120,
    points: int = 3000,
    seed: int = 0,
    spacing_deg: float = 20,
) -> Scene:
    """Views on an arc, `spacing_deg` apart or as close as a full circle needs, and noisy surface points."""
    rng = np.random.default_rng(seed)
    made, cloud = [], []
    for index in range(views):
        camera = orbit_camera((index - (views - 1) / 2) * min(spacing_deg, 360 / views), width, height)
        surface = camera.unproject(trace(camera)[0])
        mask = np.linalg.norm(surface[..., :2], axis=-1) < SUBJECT_RADIUS
        image = _paint(surface, 0.6 * width, seed)
        made.append(View(f"{index:04d}", camera, image, mask, _simulate_prior(camera, rng)))
        cloud.append(rng.choice(surface.reshape(-1, 3), points // views + 1))
    chosen = np.concatenate(cloud)[:points]
    return Scene(made, chosen + rng.normal(0, 0.003, chosen.shape), _paint(chosen, 0.6 * width, seed))
