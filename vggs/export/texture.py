"""Baking the photos into a texture.

A draft, a broad blend of all photos, says what the surface looks like. Each photo is then matched to it, in
brightness and by a small warp, and loses its say where it still differs: a highlight, a passer-by. The last
blend leans on the best photo, and has neither seams nor double edges since the photos now agree.
"""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial

import cv2
import numba
import numpy as np
import torch

from vggs.export.atlas import Atlas, lay_flat
from vggs.export.cleaning import vertex_normals
from vggs.export.coverage import Coverage
from vggs.meshing.formats import TexturedMesh
from vggs.meshing.mesh import Mesh
from vggs.meshing.zbuffer import Raster, rasterize_flat
from vggs.scene.views import View
from vggs.utils.errors import VggsError

_BROAD, _SHARP = 0.5, 1.0
"""The powers of a photo's pixel density that weigh it, in a draft and in the last blend."""
_SHADING_PX = 5.0
"""Differences between photos that are smoother than a blur of this size are evened out."""
_DETAIL_PX = 2.5
"""The blur that turns single pixels' differences and shifts into a region's."""
_DISAGREEMENT = 25.0
"""A photo that differs from the draft by this many levels, over a few pixels, keeps a quarter of its say."""
_MOST_WARP_PX = 4.0
"""How far a photo may be moved to match the draft."""
_FLOW_SIDE = 32
"""Optical flow needs a picture of at least this many pixels each way."""
_DRAFT_TEXELS = 2e6
"""The most texels of a draft."""
_OWN_COLOR = 1e-8
"""The weight of the mesh's own colours, which show where no photo looks."""


def bake_texture(
    model: Mesh, views: Sequence[View], surroundings: Mesh | None, most_side: int
) -> TexturedMesh:
    """`surroundings` is whatever else may stand between a camera and the model."""
    with ThreadPoolExecutor(torch.get_num_threads()) as pool:
        found = pool.map(partial(Coverage.of, model=model, surroundings=surroundings), views)
        photos = [photo for photo in found if photo]
        if not photos:
            raise VggsError("no photo shows what is to be exported")
        atlas = lay_flat(model, photos, most_side)
        normals = vertex_normals(model.vertices, model.faces)
        density = np.array([photo.pixel_density(model.vertices, normals) for photo in photos])
        density /= density.max(0)
        gains = _exposure_gains(model, photos)
        photos = list(pool.map(partial(_exposed, zoom=atlas.zoom), photos, gains))

        small, matched = atlas.capped(_DRAFT_TEXELS), photos
        # The first draft still holds some of a passer-by, and nothing is matched to that.
        for step in (_doubted, _matched):
            draft = _blend(model, small, matched, density**_BROAD, pool)
            matched = list(pool.map(partial(step, draft=draft), photos))
        return _blend(model, atlas, matched, density**_SHARP, pool)


def sample_texture(model: TexturedMesh, raster: Raster) -> np.ndarray:
    """(H, W, 3) uint8: the texture where a raster of the model sees it. Other pixels are arbitrary."""
    texels = raster.interpolate(model.faces, model.uv * model.texture.shape[1::-1] - 0.5)
    return cv2.remap(model.texture, texels, None, cv2.INTER_LINEAR, borderMode=cv2.BORDER_REPLICATE)


def _exposure_gains(model: Mesh, photos: Sequence[Coverage]) -> np.ndarray:
    """(views, 3) factors that make the photos agree where they overlap, and leave their mean as it is."""
    points = model.vertices[:: len(model.vertices) // 20_000 + 1]
    colors = np.array([photo.look_up(_at_map_size(photo), points) for photo in photos], float) + 1
    usable = np.array([photo.sees(points) & (photo.look_up(photo.trust, points) > 0.5) for photo in photos])
    usable &= colors.max(2) < 250
    # A channel that is nearly black says little about its gain, so each gets a share of the brightness.
    colors += colors.mean(2, keepdims=True) / 2
    # Sums over each pair's shared points: noise and small shifts cancel in them.
    sums = np.einsum("inc,jn->ijc", colors * usable[..., None], usable.astype(float), optimize=True) + 1
    shared = usable.astype(float) @ usable.T
    laplacian = np.diag(shared.sum(1) + 1) - shared
    return np.exp(np.linalg.solve(laplacian, (shared[..., None] * np.log(sums.swapaxes(0, 1) / sums)).sum(1)))


def _at_map_size(photo: Coverage) -> np.ndarray:
    return cv2.resize(photo.image, photo.trust.shape[::-1], interpolation=cv2.INTER_AREA)


def _exposed(photo: Coverage, gain: np.ndarray, zoom: float) -> Coverage:
    """The photo times its gain, and no finer than the texture, which would alias."""
    camera = photo.camera.reduced(max(1, 1 / zoom))
    image = cv2.resize(photo.image, (camera.width, camera.height), interpolation=cv2.INTER_AREA)
    return replace(photo, camera=camera, image=cv2.transform(image, np.diag(gain)))


def _expected(photo: Coverage, draft: TexturedMesh) -> tuple[np.ndarray, np.ndarray]:
    """(h, w, 3) the photo as the draft has it, and (h, w) the trust where that shows the model."""
    shown = (photo.raster.face >= 0) & (photo.farthest > 0)
    picture = np.where(shown[..., None], sample_texture(draft, photo.raster), _at_map_size(photo))
    return picture, photo.trust * shown


def _agreement(difference: np.ndarray, trust: np.ndarray) -> np.ndarray:
    misfit = _smoothed(difference, trust, _DETAIL_PX) / _DISAGREEMENT
    return 1 / (1 + np.einsum("hwc,hwc->hw", misfit, misfit) / 3) ** 2


def _doubted(photo: Coverage, draft: TexturedMesh) -> Coverage:
    expected, trust = _expected(photo, draft)
    return replace(
        photo, trust=photo.trust * _agreement(expected.astype(np.float32) - _at_map_size(photo), trust)
    )


def _matched(photo: Coverage, draft: TexturedMesh) -> Coverage:
    (expected, trust), size = _expected(photo, draft), photo.image.shape[1::-1]
    if min(trust.shape) >= _FLOW_SIDE:
        grey = [cv2.cvtColor(each, cv2.COLOR_RGB2GRAY) for each in (expected, _at_map_size(photo))]
        finder = cv2.DISOpticalFlow.create(cv2.DISOPTICAL_FLOW_PRESET_MEDIUM)
        flow = finder.calc(grey[0], grey[1], np.zeros((*trust.shape, 2), np.float32))
        flow = _smoothed(flow.clip(-_MOST_WARP_PX, _MOST_WARP_PX), trust, _DETAIL_PX)
        flow = cv2.resize(flow, size) * np.float32(size[0] / trust.shape[1])
        how = cv2.INTER_CUBIC | cv2.WARP_RELATIVE_MAP
        photo = replace(photo, image=cv2.remap(photo.image, flow, None, how, borderMode=cv2.BORDER_REPLICATE))
    difference = expected.astype(np.float32) - _at_map_size(photo)
    agreement = _agreement(difference, trust)
    shading = cv2.resize(_smoothed(difference, trust * agreement, _SHADING_PX), size)
    return replace(photo, image=cv2.add(photo.image, shading, dtype=cv2.CV_8U), trust=photo.trust * agreement)


def _smoothed(values: np.ndarray, weights: np.ndarray, sigma: float) -> np.ndarray:
    """A weighted blur of (h, w, C), which fades to 0 where there is no weight."""
    total = cv2.GaussianBlur(weights, (0, 0), sigma)[..., None] + np.float32(1e-3)
    return cv2.GaussianBlur(values * weights[..., None], (0, 0), sigma) / total


def _blend(
    model: Mesh, atlas: Atlas, photos: Sequence[Coverage], weights: np.ndarray, pool: ThreadPoolExecutor
) -> TexturedMesh:
    """The weighted mean of the photos at each texel. `weights` (views, V) is at the model's vertices."""
    raster = rasterize_flat(atlas.pixels, atlas.faces, *atlas.size)
    # A chart too thin to hold a texel's centre still needs its colour.
    column, row = atlas.pixels[atlas.faces].reshape(-1, 2).astype(int).T
    empty = np.flatnonzero(raster.face[row, column] < 0)
    raster.face[row[empty], column[empty]] = empty // 3
    raster.shares[row[empty], column[empty]] = np.eye(3)[empty % 3]

    sums = raster.interpolate(
        model.faces, np.column_stack([model.colors, np.ones(len(model.colors))]) * _OWN_COLOR
    )
    bands = [slice(top, top + 128) for top in range(0, len(sums), 128)]
    for photo, weight in zip(photos, weights, strict=True):
        pixels, depth = photo.camera.project(model.vertices)
        at_vertices = np.column_stack([pixels * depth[:, None], depth, weight]).astype(np.float32)
        maps = model.faces, at_vertices, photo.image, photo.farthest, photo.trust
        for task in [
            pool.submit(_add_photo, raster.face[b], raster.shares[b], *maps, sums[b]) for b in bands
        ]:
            task.result()
    known = raster.face >= 0
    sums /= sums[..., 3:].clip(_OWN_COLOR / 2)
    texture = _spread(cv2.convertScaleAbs(sums, alpha=1)[..., :3].copy(), known)
    return TexturedMesh(model.vertices[atlas.source], atlas.faces, atlas.pixels / atlas.size, texture)


def _spread(image: np.ndarray, known: np.ndarray) -> np.ndarray:
    """Fill the unknown from what is beside it, ever more smoothly, so that mipmaps keep their colour."""
    if known.all():
        return image
    near = cv2.blur(np.dstack([image * known[..., None], known * np.uint8(255)]).astype(np.float32), (3, 3))
    reached = near[..., 3] > 1
    grown = cv2.convertScaleAbs(near[..., :3] / near[..., 3:].clip(1), alpha=255)
    image = np.where(known[..., None], image, grown)
    coarse = _spread(image[::2, ::2], reached[::2, ::2])
    return np.where(reached[..., None], image, cv2.resize(coarse, image.shape[1::-1]))


@numba.njit(cache=True, nogil=True, error_model="numpy", fastmath=True)
def _add_photo(
    face: np.ndarray,
    shares: np.ndarray,
    faces: np.ndarray,
    at_vertices: np.ndarray,
    image: np.ndarray,
    farthest: np.ndarray,
    trust: np.ndarray,
    sums: np.ndarray,
) -> None:
    """Add a photo's weighted colours, and the weight, to `sums` (H, W, 4) at the texels that it sees.

    Args:
        at_vertices: (V, 4) x z, y z and z in the photo, and the weight.
    """
    height, width = image.shape[:2]
    map_y, map_x = trust.shape[0] / height, trust.shape[1] / width
    for row in range(face.shape[0]):
        for column in range(face.shape[1]):
            if face[row, column] < 0:
                continue
            x = y = z = weight = 0.0
            for corner in range(3):
                vertex, share = faces[face[row, column], corner], shares[row, column, corner]
                x += share * at_vertices[vertex, 0]
                y += share * at_vertices[vertex, 1]
                z += share * at_vertices[vertex, 2]
                weight += share * at_vertices[vertex, 3]
            if not (0 < x < (width - 0.01) * z and 0 < y < (height - 0.01) * z):
                continue
            x, y = x / z, y / z
            if z > farthest[int(y * map_y), int(x * map_x)]:
                continue
            weight *= trust[int(y * map_y), int(x * map_x)]
            x, y = max(x - 0.5, 0.0), max(y - 0.5, 0.0)
            left, top = int(x), int(y)
            right, bottom = min(left + 1, width - 1), min(top + 1, height - 1)
            x, y = x - left, y - top
            for channel in range(3):
                upper = image[top, left, channel] * (1 - x) + image[top, right, channel] * x
                lower = image[bottom, left, channel] * (1 - x) + image[bottom, right, channel] * x
                sums[row, column, channel] += weight * (upper * (1 - y) + lower * y)
            sums[row, column, 3] += weight
