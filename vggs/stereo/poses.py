"""Turning each camera by about a pixel, where the photos show that it is off."""

from collections.abc import Sequence
from typing import NamedTuple

import cv2
import numpy as np
import torch
from torch import Tensor
from torch.nn import functional

from vggs.scene.camera import Camera
from vggs.stereo.level import Sheet

_GRID = 28
"""Each view is tracked at the best pixel of each of this many cells along its longer side."""
_RADIUS = 4
_TRACKING_STEPS = 4
_MIN_TRACKS = 40
_NOISE_PX = 0.1
"""No track is taken to be better than this, nor is the mean of a view's: their errors are not independent."""
_EXPECTED_PX = 1.0
_WORTHWHILE_PX = 0.04
"""Cameras whose error is less than this are left exactly as they are."""


class _Tracks(NamedTuple):
    """Where N points of one view really lie in its K neighbours."""

    points: np.ndarray
    """(N, 3) in the world."""
    offsets: np.ndarray
    """(N, K, 2) in pixels, from where they project."""
    precision: np.ndarray
    """(N, K, 2, 2); 0 for a lost track."""


def find_turns(sheets: Sequence[Sheet]) -> list[np.ndarray] | None:
    """For each view a rotation (4, 4) in its own frame; None if the cameras are right as they are.

    This is one step of bundle adjustment on tracked patches. Of the turns that fit, it takes the smallest.
    """
    systems = []
    for index, sheet in enumerate(sheets):
        if sheet.overlap.neighbours:
            tracks = _track(sheet, [sheets[other] for other in sheet.overlap.neighbours])
            if len(tracks.points) >= _MIN_TRACKS:
                systems.append(
                    _without_depths(
                        index, [other.camera for other in sheets], sheet.overlap.neighbours, tracks
                    )
                )
    turns_px: np.ndarray = np.zeros((len(sheets), 3))
    for scale in (4.0, 2.0, 1.0, 1.0):
        hessian, gradient = np.eye(turns_px.size) / _EXPECTED_PX**2, np.zeros(turns_px.size)
        for columns, jacobian, offsets in systems:
            misses = offsets - jacobian @ turns_px.ravel()[columns]
            weights = 1 / (1 + (misses**2).sum(1) / (2 * scale) ** 2) ** 2
            weighted = (jacobian * (weights / weights.sum())[:, None, None]).reshape(-1, len(columns)).T
            hessian[np.ix_(columns, columns)] += weighted @ jacobian.reshape(-1, len(columns))
            gradient[columns] += weighted @ offsets.ravel()
        turns_px = np.linalg.solve(hessian, gradient).reshape(-1, 3)
    if np.abs(turns_px).max() < _WORTHWHILE_PX:
        return None
    turns = [np.eye(4) for _ in sheets]
    for turn, sheet, turn_px in zip(turns, sheets, turns_px, strict=True):
        turn[:3, :3] = cv2.Rodrigues(turn_px * _radians_per_px(sheet.camera))[0]
    return turns


def _radians_per_px(camera: Camera) -> np.ndarray:
    return 1 / np.array([camera.fy, camera.fx, max(camera.width, camera.height) / 2])


def _track(sheet: Sheet, neighbours: Sequence[Sheet]) -> _Tracks:
    camera, (height, width) = sheet.camera, sheet.evidence.shape
    cell = max(2, max(height, width) // _GRID)
    inner = sheet.evidence[None, _RADIUS:-_RADIUS, _RADIUS:-_RADIUS]
    evidence, best = functional.max_pool2d(inner, cell, ceil_mode=True, return_indices=True)
    best = best[evidence > 0.3]
    rows, columns = best // inner.shape[2] + _RADIUS, best % inner.shape[2] + _RADIUS
    span = torch.arange(-_RADIUS, _RADIUS + 1, device=best.device)
    down, right = span.repeat_interleave(len(span)), span.repeat(len(span))
    rows, columns = rows[:, None] + down, columns[:, None] + right

    depth = sheet.unit / sheet.planes[0][rows, columns]
    local = torch.stack(
        [
            (columns + 0.5 - camera.cx) / camera.fx * depth,
            (rows + 0.5 - camera.cy) / camera.fy * depth,
            depth,
        ],
        -1,
    )
    found = []
    for other in neighbours:
        relative = other.camera.world_to_camera @ np.linalg.inv(camera.world_to_camera)
        projection = local.new_tensor(other.camera.intrinsics @ relative[:3])
        pixels = (local[..., None, :] * projection[:, :3]).sum(-1) + projection[:, 3]
        found.append(
            _align_patches(
                sheet.colors[0][rows, columns],
                other.colors[0],
                pixels[..., :2] / pixels[..., 2:].clamp_min(1e-6),
            )
        )
    offsets, precision = (torch.stack(parts, 1).double().cpu().numpy() for parts in zip(*found, strict=True))
    points = (local[:, len(right) // 2].double().cpu().numpy() - camera.translation) @ camera.rotation
    kept = precision.any((1, 2, 3))
    return _Tracks(points[kept], offsets[kept], precision[kept])


def _align_patches(patches: Tensor, grey: Tensor, pixels: Tensor) -> tuple[Tensor, Tensor]:
    """Lucas-Kanade: shifts (N, 2) of pixels (N, P, 2) onto patches (N, P), and precisions (N, 2, 2)."""
    size = pixels.new_tensor(grey.shape[::-1])
    probes = pixels.new_tensor([(0, 0), (0.5, 0), (0, 0.5), (-0.5, 0), (0, -0.5)])[:, None, None]
    patches = functional.normalize(patches - patches.mean(1, keepdim=True))
    shift = torch.zeros_like(pixels[:, 0])
    for _ in range(_TRACKING_STEPS):
        grid = (pixels + shift[:, None] + probes) * (2 / size) - 1
        samples = functional.grid_sample(grey[None, None], grid.flatten(0, 1)[None], align_corners=False)
        samples = samples.view(grid.shape[:3])
        samples = functional.normalize(samples - samples.mean(2, keepdim=True), dim=2)
        slopes, misses = samples[1:3] - samples[3:], patches - samples[0]
        tensor = (slopes[:, None] * slopes).sum(-1)
        (xx, xy), (_, yy) = tensor
        xx, yy, (x, y) = xx + 1e-3, yy + 1e-3, (slopes * misses).sum(-1)
        step = torch.stack([yy * x - xy * y, xx * y - xy * x], 1) / (xx * yy - xy * xy)[:, None]
        shift += step.clamp(-1, 1)
    mismatch = misses.square().sum(1)
    good = (mismatch < 0.4) & (step.abs().amax(1) < 0.1) & (grid[0].abs().amax((1, 2)) < 1)
    # Neighbouring pixels share their noise, so a patch is worth only a fraction of its count.
    return shift, (tensor * good * (patches.shape[1] / 8) / (mismatch + 0.01)).permute(2, 0, 1)


def _without_depths(
    index: int, cameras: Sequence[Camera], neighbours: Sequence[int], tracks: _Tracks
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """One view's whitened equations, less all that a change of its depths could explain.

    Returns the numbers (C,) of the unknowns involved, the Jacobian (N, 2K, C) and the offsets (N, 2K).
    """
    camera, count = cameras[index], len(tracks.points)
    rays = tracks.points - camera.center
    values, vectors = np.linalg.eigh(tracks.precision)
    values = values.clip(0)
    whiten = np.sqrt(values / (1 + values * _NOISE_PX**2))[..., None] * vectors.swapaxes(-1, -2)

    # Columns: the depth, this view's turn, each neighbour's turn, and the offset itself.
    rows = np.zeros((count, len(neighbours), 2, 5 + 3 * len(neighbours)))
    for slot, other in enumerate(cameras[number] for number in neighbours):
        pixels, depth = other.project(tracks.points)
        projection = other.intrinsics[:2] - pixels[..., None] * (0, 0, 1)
        per_move = projection @ other.rotation / depth[:, None, None]
        rows[:, slot, :, :1] = per_move @ rays[..., None]
        rows[:, slot, :, 1:4] = -per_move @ _moves(camera, tracks.points)
        rows[:, slot, :, 4 + 3 * slot : 7 + 3 * slot] = per_move @ _moves(other, tracks.points)
    rows[..., -1] = tracks.offsets
    rows = (whiten @ rows).reshape(count, 2 * len(neighbours), -1)
    along = rows[..., :1] / (np.linalg.norm(rows[..., :1], axis=1, keepdims=True) + 1e-12)
    rows -= along * (along * rows).sum(1, keepdims=True)
    columns = (3 * np.array([index, *neighbours])[:, None] + np.arange(3)).ravel()
    return columns, rows[..., 1:-1], rows[..., -1]


def _moves(camera: Camera, points: np.ndarray) -> np.ndarray:
    """(N, 3, 3) how points (N, 3) seem to move in the world for a pixel's turn about each camera axis."""
    axes = camera.rotation * _radians_per_px(camera)[:, None]
    return np.cross(axes, (points - camera.center)[:, None]).swapaxes(1, 2)
