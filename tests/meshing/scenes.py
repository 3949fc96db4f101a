"""Depth maps whose surfaces are known in closed form."""

import numpy as np
import torch

from vggs.arguments.resolve import resolve_settings
from vggs.evaluation.synthetic import orbit_camera, trace
from vggs.meshing.extract import DepthMap, extract_mesh
from vggs.scene.camera import Camera, Frame


def frontal(width=96, height=72, x=0.0, focal=120.0):
    """A camera at (x, 0, 0) that looks along z."""
    pose = np.eye(4)
    pose[0, 3] = -x
    return Camera(width, height, focal, focal, width / 2, height / 2, pose)


def depth_map(camera, depth, color=0.5, mask=None, weight=None, device="cpu"):
    def tensor(values, shape=(camera.height, camera.width)):
        return torch.tensor(np.broadcast_to(values, shape).astype(np.float32), device=device)

    color = tensor(color, (camera.height, camera.width, 3)).permute(2, 0, 1)
    mask = None if mask is None else tensor(mask) > 0
    return DepthMap(camera, tensor(depth), color, mask, None if weight is None else tensor(weight))


def ball_maps(device="cpu"):
    """Three views of the synthetic balls on their floor."""
    cameras = [orbit_camera(azimuth, 160, 120) for azimuth in (-20, 0, 20)]
    return [depth_map(camera, trace(camera)[0], device=device) for camera in cameras]


def fused(maps, bounds=None, **settings):
    return extract_mesh(maps, resolve_settings(settings).mesh, Frame(), bounds)[1]


def face_areas(mesh):
    """(F, 3) normals whose length is the face's area."""
    a, b, c = mesh.vertices[mesh.faces].transpose(1, 0, 2)
    return np.cross(b - a, c - a) / 2


def area(mesh):
    return np.linalg.norm(face_areas(mesh), axis=1).sum()
