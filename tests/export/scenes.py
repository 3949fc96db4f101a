"""Meshes with exact photos. Scenes are made with z up, and then put into an awkward frame."""

from dataclasses import dataclass, replace
from functools import cache

import numpy as np
import trimesh
from scipy.spatial.transform import Rotation

from vggs.arguments.export import ExportParams
from vggs.evaluation.synthetic import orbit_camera
from vggs.export.cleaning import with_faces
from vggs.export.writing import export
from vggs.meshing.mesh import Mesh
from vggs.meshing.zbuffer import rasterize
from vggs.scene.capture import rigid_pose
from vggs.scene.views import View

TURN, SCALE, SHIFT = Rotation.from_rotvec([2.0, 0.5, -0.3]), 40.0, np.array([4e6, -2e5, 30.0])


def to_input(points):
    return TURN.apply(points) * SCALE + SHIFT


def from_input(points):
    return TURN.inv().apply((np.asarray(points) - SHIFT) / SCALE)


def paint(points):
    """A solid texture with detail finer than the meshes' triangles."""
    waves = np.random.default_rng(0).normal(size=(3, 12)) * np.geomspace(5, 90, 12)
    return 120 + np.sin(points @ waves) @ np.random.default_rng(1).normal(8, 5, (12, 3))


def ball(center, radius):
    return trimesh.creation.icosphere(4 if radius > 0.2 else 3, radius).apply_translation(center)


def box(low, high, edge=0.04):
    return trimesh.creation.box(bounds=[low, high]).subdivide_to_size(edge, max_iter=12)


def sheet(height=lambda x, y: 0 * x, reach=3.0, count=70):
    """Ground whose triangles grow with the distance from the middle."""
    steps = np.sinh(np.linspace(-2.5, 2.5, count)) * reach / np.sinh(2.5)
    x, y = np.meshgrid(steps, steps)
    index = np.arange(count**2).reshape(count, count)
    a, b, c, d = index[:-1, :-1], index[:-1, 1:], index[1:, 1:], index[1:, :-1]
    faces = np.stack([a, b, c, a, c, d], -1).reshape(-1, 3)
    return trimesh.Trimesh(np.stack([x, y, height(x, y)], -1).reshape(-1, 3), faces, process=False)


def toys():
    """A large ball, a small one and a brick, all apart. They are 0.6 high, and from -0.52 to 0.6 in y."""
    return [
        ball((0, 0, 0.3), 0.3),
        ball((0.1, 0.48, 0.12), 0.12),
        box((-0.1, -0.52, 0), (0.1, -0.38, 0.2), 0.08),
    ]


def around(azimuths, elevation=35):
    return [orbit_camera(azimuth, 240, 180, elevation) for azimuth in azimuths]


@dataclass(frozen=True)
class Capture:
    mesh: Mesh
    views: list

    @property
    def cameras(self):
        return [view.camera for view in self.views]

    def export(self, path, gaussians=None, **options):
        return export(path, ExportParams(**options), self.mesh, self.cameras, self.views, gaussians)


def moved(camera):
    pose = rigid_pose(camera.rotation @ TURN.as_matrix().T, to_input(camera.center))
    return replace(camera, world_to_camera=pose)


def photograph(shape, camera):
    depth = rasterize(shape.vertices, shape.faces, camera).depth
    return np.where(depth[..., None] > 0, paint(camera.unproject(depth)), 255).clip(0, 255).astype(np.uint8)


def capture(shapes, cameras):
    """The photos, and a mesh of what they see."""
    shape = trimesh.util.concatenate(shapes)
    seen = np.zeros(len(shape.faces), bool)
    for camera in cameras:
        face = rasterize(shape.vertices, shape.faces, camera.reduced(1 / 3)).face
        seen[face[face >= 0]] = True
    colors = paint(shape.vertices).clip(0, 255).astype(np.uint8)
    mesh = Mesh(to_input(shape.vertices), shape.faces, colors, np.full(len(colors), 2, np.float32))
    views = [View(str(index), moved(each), photograph(shape, each)) for index, each in enumerate(cameras)]
    return Capture(with_faces(mesh, shape.faces[seen]), views)


@cache
def table_top():
    """The toys on a table from one side, with a jar behind them that leaves the pictures."""
    return capture([*toys(), sheet(), box((-1.3, 0.6, 0), (-1.0, 0.9, 0.9), 0.2)], around([-40, -15, 15, 40]))
