"""tests/kernels/test_triton.py reruns these in Triton's interpreter."""

from dataclasses import replace

import pytest
import torch

from tests.rasterizer import oracle
from vggs.diff_plane_rasterization import binning, pack_camera, pack_gaussians, passes, rasterize
from vggs.evaluation.synthetic import orbit_camera

NEAR = 0.2
CAMERA = replace(orbit_camera(25, 29, 21), fx=44.0, fy=52.0, cx=11.3, cy=13.1)
PACKED_CAMERA = pack_camera(
    torch.tensor(CAMERA.world_to_camera), CAMERA.fx, CAMERA.fy, CAMERA.cx, CAMERA.cy, NEAR
)


def random_gaussians(seed, degree=3, count=60):
    """Some behind the camera or off screen, some capped, and enough opaque ones to end pixels."""
    torch.manual_seed(seed)
    means = torch.randn(count, 3) * 0.4
    means[:3] += torch.tensor(CAMERA.center) * 1.5
    log_scales = torch.randn(count, 3) * 0.7 - 2.2
    logits = torch.randn(count) * 3
    log_scales[3:12] += 1.2
    logits[3:12] = 6
    means[12], log_scales[12] = torch.tensor([0.0, 1.8, 0.0]), torch.tensor([-0.5, -0.4, -0.9])
    harmonics = torch.randn(count, (degree + 1) ** 2, 3) * 0.6
    return [means, log_scales, torch.randn(count, 4), logits, harmonics]


def assert_near(actual, expected, name=""):
    error = (actual.cpu().double() - expected).norm() / expected.norm()
    assert error < 1e-4, f"{name}: relative error {error:.2g}"


@pytest.mark.parametrize(("seed", "degree", "wide"), [(0, 3, False), (1, 1, True), (2, 0, False)])
def test_values_and_every_gradient(device, monkeypatch, seed, degree, wide):
    if wide:
        monkeypatch.setattr(binning, "_WIDE_TILES_FROM_PIXELS", 0)
    parts = random_gaussians(seed, degree)
    ours = [part.clone().to(device).requires_grad_() for part in parts]
    theirs = [part.double().requires_grad_() for part in parts]
    result = rasterize(pack_gaussians(*ours), PACKED_CAMERA, CAMERA.width, CAMERA.height)
    expected = oracle.render(*theirs, CAMERA, NEAR)
    assert expected.ended.any() and (expected.radii == 0).any()

    # Where a plane is seen edge-on its depth is ill-conditioned in any precision.
    weights = torch.randn_like(expected.maps)
    weights[8] *= expected.maps[8].detach().abs() < 6
    for channel, weight in enumerate(weights):
        assert_near(
            result.maps[channel].detach().cpu() * weight, expected.maps[channel] * weight, f"map {channel}"
        )
    assert_near(result.radii, expected.radii)
    assert torch.equal(result.observed.cpu(), expected.observed)

    expected.offsets.retain_grad()
    (result.maps * weights.to(result.maps)).sum().backward()
    (expected.maps * weights).sum().backward()
    for name, mine, true in zip(
        ["means", "scales", "quaternions", "opacity", "harmonics"], ours, theirs, strict=True
    ):
        assert_near(mine.grad, true.grad, name)
    assert_near(result.screen[:2].T, expected.offsets.grad.sum(1), "screen gradient")
    assert_near(result.screen[2:4].T, expected.offsets.grad.abs().sum(1), "absolute gradient")
    assert torch.equal(result.screen[4].cpu() > 0, expected.observed)


@pytest.mark.parametrize(
    "channels", [slice(0, 4), slice(4, 8), slice(8, 9)], ids=["colour", "planes", "depth"]
)
def test_the_gradients_of_the_pose_and_the_intrinsics(device, channels):
    parts, gradients = random_gaussians(5, degree=2), []
    weights = torch.zeros(9, CAMERA.height, CAMERA.width, dtype=torch.float64)
    weights[channels].normal_()
    weights[8] *= oracle.render(*(part.double() for part in parts), CAMERA, NEAR).maps[8].abs() < 6
    for is_ours in (True, False):
        twist = torch.zeros(3, 4, dtype=torch.float64, requires_grad=True)
        generator = torch.cat(
            [torch.cat([twist[:, :3] - twist[:, :3].T, twist[:, 3:]], 1), torch.zeros(1, 4)]
        )
        pose = generator.matrix_exp() @ torch.tensor(CAMERA.world_to_camera)
        lens = torch.tensor(
            [CAMERA.fx, CAMERA.fy, CAMERA.cx, CAMERA.cy], dtype=torch.float64
        ).requires_grad_()
        if is_ours:
            camera = pack_camera(pose, *lens, NEAR)
            maps = rasterize(
                pack_gaussians(*parts).to(device), camera, CAMERA.width, CAMERA.height
            ).maps.cpu()
        else:
            maps = oracle.render(*(part.double() for part in parts), CAMERA, NEAR, pose, lens).maps
        d_twist, d_lens = torch.autograd.grad((maps * weights).sum(), [twist, lens])
        gradients.append(
            {"turn": d_twist[:, :3], "shift": d_twist[:, 3], "focal": d_lens[:2], "centre": d_lens[2:]}
        )
    for name, expected in gradients[1].items():
        assert_near(gradients[0][name], expected, name)


def test_further_values_are_blended_as_colour_is(device):
    parts = [*random_gaussians(6, degree=1, count=30), torch.randn(30, 4)]
    ours = [part.clone().to(device).requires_grad_() for part in parts]
    theirs = [part.double().requires_grad_() for part in parts]
    blended = rasterize(pack_gaussians(*ours[:5]), PACKED_CAMERA, CAMERA.width, CAMERA.height).blend(ours[5])
    expected = (theirs[5].T @ oracle.render(*theirs[:5], CAMERA, NEAR).weights).view(blended.shape)
    assert_near(blended.detach(), expected.detach())
    weights = torch.randn_like(expected)
    (blended * weights.to(blended)).sum().backward()
    (expected * weights).sum().backward()
    assert not ours[4].grad.any()
    for index in (0, 1, 2, 3, 5):
        assert_near(ours[index].grad, theirs[index].grad, str(index))


def test_colour_alone_and_a_fixed_capacity_give_the_same(device):
    gaussians, camera = pack_gaussians(*random_gaussians(3, count=20)).to(device), PACKED_CAMERA.to(device)
    full = passes.forward(gaussians, camera, CAMERA.width, CAMERA.height)
    lean = passes.forward(gaussians, camera, CAMERA.width, CAMERA.height, geometry=False, capacity=999)
    torch.testing.assert_close(lean.maps, full.maps[:4])
    weights = torch.randn_like(full.maps)
    weights[4:] = 0
    screen = gaussians.new_empty(5, 20)
    assert_near(
        passes.backward(lean, weights[:4], screen)[0], passes.backward(full, weights, screen)[0].cpu()
    )

    cramped = passes.forward(gaussians, camera, CAMERA.width, CAMERA.height, capacity=10)
    assert cramped.lists.pairs == full.lists.pairs > 10


def test_broken_gaussians_are_left_out(device):
    parts = random_gaussians(4, count=20)
    parts[1][0], parts[1][1], parts[0][2] = torch.inf, 60.0, torch.nan
    parts[0][3] = torch.tensor(CAMERA.center)
    gaussians = pack_gaussians(*parts).to(device).requires_grad_()
    result = rasterize(gaussians, PACKED_CAMERA, CAMERA.width, CAMERA.height)
    result.maps[:8].sum().backward()
    assert gaussians.grad.isfinite().all() and not gaussians.grad[:, :4].any()
    assert torch.equal(
        result.maps, rasterize(gaussians[:, 4:], PACKED_CAMERA, CAMERA.width, CAMERA.height).maps
    )


def test_no_gaussians_give_an_empty_picture(device):
    assert not rasterize(torch.zeros(14, 0, device=device), PACKED_CAMERA, 9, 7).maps.any()
