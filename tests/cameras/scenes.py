from dataclasses import replace

import numpy as np
from scipy.spatial.transform import Rotation

from benchmarks.spoiled_cameras import perturb, worst_turn_deg
from vggs.arguments.resolve import resolve_settings
from vggs.cameras.rig import Similarity
from vggs.cameras.settling import settle_cameras
from vggs.evaluation.synthetic import distance_to_surface
from vggs.scene.views import Photo, Scene


def settle(loaded, guess=None, **flags):
    return settle_cameras(loaded, guess, resolve_settings(flags))


def check(views, **flags):
    return settle(Scene(list(views)), **flags)


def photos_of(views, **fields):
    return [Photo(view.name, view.image, **fields) for view in views]


def perturbed(views, degrees=1.0, zoom=0.03):
    rng = np.random.default_rng(0)
    return [replace(view, camera=perturb(view.camera, 2.6, degrees, zoom, rng)) for view in views]


def blank(view):
    return replace(view, image=np.full_like(view.image, 128))


def random_similarity(rng):
    rotation = Rotation.from_quat(rng.normal(size=4)).as_matrix()
    return Similarity(rng.normal(size=3), rotation, 10 ** rng.uniform(-2, 2), rng.normal(size=3))


def assert_accurate(placement, views, degrees=0.25, zoom=0.01):
    """Returns the similarity from the placement's frame to the true one."""
    found, true = [placement.cameras[view.name] for view in views], [view.camera for view in views]
    back = Similarity.between(found, true)
    assert worst_turn_deg(found, true) < degrees
    assert max(abs(a.fx / b.fx - 1) for a, b in zip(found, true, strict=True)) < zoom
    assert np.median(distance_to_surface(back.points(placement.points))) < 0.03
    return back
