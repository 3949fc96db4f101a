from dataclasses import replace
from functools import cache

import numpy as np
import pytest
import trimesh

from tests.export.scenes import around, ball, box, capture, from_input, moved, paint, toys
from vggs.export.cleaning import with_faces
from vggs.export.texture import bake_texture, sample_texture
from vggs.meshing.zbuffer import rasterize, rasterize_flat

NEW_VIEW = moved(around([7], 42)[0])


@cache
def scene():
    return capture(toys(), around([-40, -20, 0, 20, 40]))


def seen(model):
    """The model's colours (N, 3) from a new place, and the true ones."""
    raster = rasterize(model.vertices, model.faces, NEW_VIEW)
    colors = (
        sample_texture(model, raster)
        if hasattr(model, "uv")
        else raster.interpolate(model.faces, model.colors)
    )
    hit = raster.face >= 0
    return colors[hit].astype(float), paint(from_input(NEW_VIEW.unproject(raster.depth)[hit]))


def errors(views, mesh=None, surroundings=None):
    """Of each pixel, after the one gain for each channel that fits best."""
    colors, truth = seen(bake_texture(mesh or scene().mesh, views, surroundings, 1024))
    return np.abs(colors * truth.sum(0) / colors.sum(0) - truth).mean(1)


def test_the_texture_has_detail_that_the_vertices_lack():
    colors, truth = seen(scene().mesh)
    assert errors(scene().views).mean() < min(2, 0.7 * np.abs(colors - truth).mean())


def test_exposure_and_white_balance_leave_no_seam():
    gains = np.array([0.6, 1.2, 0.8, 1.1, 0.7])[:, None] * np.random.default_rng(0).uniform(0.9, 1.1, (5, 3))
    views = [
        replace(view, image=(view.image * gain).clip(0, 255).astype(np.uint8))
        for view, gain in zip(scene().views, gains, strict=True)
    ]
    assert np.quantile(errors(views), 0.95) < 6


def test_what_one_photo_alone_shows_leaves_no_ghost():
    views = list(scene().views)
    views[2] = replace(views[2], image=views[2].image.copy())
    views[2].image[55:85, 105:135] = 255, 0, 255
    assert np.quantile(errors(views), 0.98) < 12


def test_cameras_that_are_a_little_off_do_not_blur_it():
    shifts = [(1.5, 0), (-1.5, 1), (0, -1.5), (1.5, 1), (-1.5, -0.5)]
    views = [
        replace(view, camera=replace(view.camera, cx=view.camera.cx + x, cy=view.camera.cy + y))
        for view, (x, y) in zip(scene().views, shifts, strict=True)
    ]
    assert errors(views).mean() < 2


@pytest.mark.parametrize("by_mask", [False, True])
def test_something_in_front_is_not_painted_on(by_mask):
    both = capture(
        [ball((0, 0, 0.3), 0.3), box((0.7, -0.05, 0), (0.75, 0.05, 1.2), 0.1)], around([-25, 0, 25])
    )
    on_post = from_input(both.mesh.vertices)[both.mesh.faces[:, 0], 0] > 0.5
    model, post = (with_faces(both.mesh, both.mesh.faces[which]) for which in (~on_post, on_post))
    masks = [rasterize(post.vertices, post.faces, camera).face < 0 for camera in both.cameras]
    views = [
        replace(view, image=view.image * mask[..., None], mask=mask if by_mask else None)
        for view, mask in zip(both.views, masks, strict=True)
    ]
    assert np.quantile(errors(views, model, None if by_mask else post), 0.97) < 8


@pytest.mark.parametrize("side", [256, 1024])
def test_charts_fit_the_texture_without_overlap_and_unseen_faces_keep_their_colour(side):
    whole = trimesh.util.concatenate(toys())
    mesh = capture([whole], around(range(0, 360, 45), 20) + around([0, 120, 240], -40)).mesh
    model = bake_texture(replace(mesh, colors=mesh.colors * 0 + 77), scene().views, None, side)
    assert max(model.texture.shape) <= side
    assert model.uv.min() > 0 and model.uv.max() < 1
    pixels = model.uv * 3000
    (x, y), (u, v) = (pixels[model.faces[:, 1:]] - pixels[model.faces[:, :1]]).transpose(1, 2, 0)
    covered = (rasterize_flat(pixels, model.faces, 3000, 3000).face >= 0).sum()
    assert covered == pytest.approx(np.abs(x * v - y * u).sum() / 2, rel=0.01)
    raster = rasterize(model.vertices, model.faces, moved(around([180], -20)[0]))
    assert np.median(sample_texture(model, raster)[raster.face >= 0]) == 77
