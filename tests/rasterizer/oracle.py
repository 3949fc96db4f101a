"""The rendering equations in dense float64 PyTorch. It shares no code with the kernels."""

from types import SimpleNamespace

import numpy as np
import torch
from scipy.special import sph_harm_y


def _monomials(directions):
    x, y, z = directions.unbind(-1)
    return torch.stack(
        [x**a * y**b * z**c for a in range(4) for b in range(4 - a) for c in range(4 - a - b)], -1
    )


def real_harmonics(directions):
    """(N, 16), as cubics fitted to SciPy's harmonics, so that autograd can pass through."""
    samples = torch.nn.functional.normalize(torch.tensor(np.random.default_rng(0).normal(size=(99, 3))))
    polar, azimuth = samples[:, 2].acos().numpy(), samples[:, 1].atan2(samples[:, 0]).numpy()
    columns = []
    for degree in range(4):
        for order in range(-degree, degree + 1):
            value = sph_harm_y(degree, abs(order), polar, azimuth) * (2**0.5 if order else 1)
            columns.append(value.imag if order < 0 else value.real)
    fit = np.linalg.lstsq(_monomials(samples).numpy(), np.stack(columns, 1), rcond=1e-9)[0]
    return _monomials(directions) @ torch.tensor(fit)


def rotation_matrices(quaternions):
    w, x, y, z = torch.nn.functional.normalize(quaternions).unbind(1)
    skew = torch.stack([0 * w, -z, y, z, 0 * w, -x, -y, x, 0 * w], 1).view(-1, 3, 3)
    return torch.eye(3) + 2 * w[:, None, None] * skew + 2 * skew @ skew


def render(means, log_scales, quaternions, opacity_logits, harmonics, camera, near, pose=None, lens=None):
    """`pose` (4, 4) and `lens` (4,) stand in for the camera's, to be differentiated."""
    pose = torch.tensor(camera.world_to_camera) if pose is None else pose
    lens = (
        torch.tensor([camera.fx, camera.fy, camera.cx, camera.cy], dtype=torch.float64)
        if lens is None
        else lens
    )
    focal, principal = lens.split(2)
    size = torch.tensor([camera.width, camera.height])
    local = means @ pose[:3, :3].T + pose[:3, 3]
    axes = pose[:3, :3] @ rotation_matrices(quaternions)
    slopes = local[:, :2] / local[:, 2:]
    middle, half_fov = (size / 2 - principal) / focal, size / 2 / focal
    held = slopes.clamp(middle - 1.3 * half_fov, middle + 1.3 * half_fov)
    jacobian = torch.cat([torch.eye(2).expand(len(means), 2, 2), -held[..., None]], 2)
    stretch = focal[:, None] * jacobian / local[:, 2, None, None] @ (axes * log_scales.exp()[:, None])
    covariance = stretch @ stretch.mT + 0.3 * torch.eye(2, dtype=torch.float64)
    centers = slopes * focal + principal
    radii = 3 * torch.linalg.eigvalsh(covariance.detach())[:, 1:].sqrt()
    in_view = (local[:, 2] > near) & ((centers + radii > 0) & (centers - radii < size)).all(1)

    normals = axes[torch.arange(len(means)), :, log_scales.argmin(1)]
    normals = normals * -(normals * local).sum(1, keepdim=True).sign()
    basis = real_harmonics(torch.nn.functional.normalize(means + pose[:3, 3] @ pose[:3, :3]))
    colors = ((basis[:, : harmonics.shape[1], None] * harmonics).sum(1) + 0.5).clamp(min=0)
    distances = (normals * local).sum(1, keepdim=True).abs()
    features = torch.cat([colors, torch.ones_like(distances), normals, distances], 1)

    pixels = torch.cartesian_prod(torch.arange(camera.height), torch.arange(camera.width)).flip(1) + 0.5
    offsets = centers[:, None] - pixels
    power = ((offsets @ covariance.inverse()) * offsets).sum(2)
    coverage = (opacity_logits.sigmoid() * in_view)[:, None] * (-power / 2).exp()
    alpha = (coverage - (coverage - 0.99).clamp(min=0).detach()) * (coverage >= 1 / 255)
    order = local[:, 2].argsort(stable=True)
    behind = (1 - alpha[order]).cumprod(0)[order.argsort()]
    before = behind / (1 - alpha)
    weights = alpha * before * (behind >= 1e-4)
    maps = features.T @ weights
    rays = torch.cat([(pixels - principal) / focal, torch.ones(len(pixels), 1)], 1)
    depth = maps[7] / -((maps[4:7] * rays.T).sum(0) + 1e-8)
    return SimpleNamespace(
        maps=torch.cat([maps, depth[None]]).view(9, camera.height, camera.width),
        radii=radii[:, 0] * in_view,
        observed=((weights > 0) & (before > 0.5)).any(1),
        weights=weights,
        offsets=offsets,
        ended=(behind < 1e-4).any(0),
    )
