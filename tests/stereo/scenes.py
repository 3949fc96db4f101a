"""A small generated scene, and errors against its exact depth."""

from dataclasses import replace

import cv2
import numpy as np
import torch

from vggs.arguments.resolve import resolve_settings
from vggs.evaluation.synthetic import make_scene, trace

CPU = torch.device("cpu")
PARAMS = resolve_settings({}).matching
SCENE = make_scene(3, 192, 144)


def error_px(camera, depth):
    """(H, W) the error of depth in widths of a pixel on the surface, infinite in holes."""
    depth = depth.cpu().numpy() if isinstance(depth, torch.Tensor) else depth
    truth = trace(camera)[0]
    return np.where(depth > 0, np.abs(depth - truth) / truth * camera.fx, np.inf)


def errors(surfaces):
    return np.stack([error_px(surface.camera, surface.depth) for surface in surfaces])


def with_view(scene, index, **changes):
    views = list(scene.views)
    views[index] = replace(views[index], **changes)
    return replace(scene, views=views)


def with_prior(scene, index, **changes):
    return with_view(scene, index, prior=replace(scene.views[index].prior, **changes))


def without_points(scene):
    return replace(scene, points=scene.points[:0], colors=scene.colors[:0])


def turned_away(view, name):
    pose = np.diag([-1.0, 1, -1, 1]) @ view.camera.world_to_camera
    return replace(view, name=name, camera=replace(view.camera, world_to_camera=pose))


def right_where_shared(surfaces):
    """The share of the pixels that another view sees too, and whose error is under two pixel widths."""
    right = []
    for surface in surfaces:
        points = surface.camera.unproject(trace(surface.camera)[0])
        seen = np.zeros(points.shape[:2], int)
        for other in surfaces:
            pixels, depth = other.camera.project(points)
            there = cv2.remap(
                trace(other.camera)[0], (pixels - 0.5).astype(np.float32), None, cv2.INTER_NEAREST
            )
            seen += np.abs(there - depth) < 0.05
        right.append(error_px(surface.camera, surface.depth)[seen > 1] < 2)
    return np.concatenate(right).mean()
