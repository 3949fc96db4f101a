"""Between the user's frame and the one we train in, where the subject is at a fixed depth."""

from dataclasses import replace

import numpy as np

from vggs.arguments.scene import SceneParams
from vggs.scene.camera import Frame
from vggs.scene.overlap import middle_rays, subject_depth
from vggs.scene.views import Scene

_FARTHEST_POINT = 1e4
"""In subject depths. A point beyond it is a failed triangulation."""


def normalize(scene: Scene, params: SceneParams) -> Scene:
    """`scene` with its subject near the origin, `params.subject_depth` from the cameras.

    It may be called again once there are better points: `frame` always leads back to the user's frame.
    """
    scene = to_user_frame(scene)
    depth = subject_depth(scene.views, scene.points)
    centers, rays = middle_rays(scene.views)
    origin = (centers + depth * rays).mean(0)
    keep = (np.abs(scene.points - origin) < _FARTHEST_POINT * depth).all(1)
    if not keep.all():
        scene = replace(scene, points=scene.points[keep], colors=scene.colors[keep])
    return in_frame(scene, Frame(tuple(origin.tolist()), params.subject_depth / depth))


def to_user_frame(scene: Scene) -> Scene:
    return in_frame(scene, Frame())


def in_frame(scene: Scene, frame: Frame) -> Scene:
    """The same scene with its cameras, points and bounds in `frame`."""
    old = scene.frame
    if (old.origin, old.scale) == (frame.origin, frame.scale):
        return scene
    views, test_views = (
        [replace(view, camera=frame.camera_from_user(old.camera_to_user(view.camera))) for view in group]
        for group in (scene.views, scene.test_views)
    )
    points = frame.from_user(old.to_user(scene.points))
    bounds = None if scene.bounds is None else frame.from_user(old.to_user(scene.bounds))
    return Scene(views, points, scene.colors, test_views, bounds, frame)
