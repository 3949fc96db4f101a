"""The fused step against the plain losses, autograd and torch.optim. Rerun in Triton's interpreter too."""

import pytest
import torch

from tests.training.scenes import make_trainer
from vggs.gaussian_renderer import render
from vggs.method import losses
from vggs.scene.gaussians import Gaussians
from vggs.training import schedule, state, views
from vggs.training.loop import Trainer


def added_loss(rendering, inputs):
    maps = (rendering.alpha - inputs.photo[0]).square().mean() + rendering.distance.mean()
    return inputs.step * 0.1 * (maps + rendering.depth_normal[0].mean() + inputs.gaussians.opacities.mean())


def plain_losses(trainer, gaussians, exposure, row):
    params, view = trainer.params, trainer.views[int(row[schedule.VIEW])]
    maps, guides = render(view.camera, gaussians), view.guides
    photo, (gain, offset) = guides[views.PHOTO :][:3], exposure[int(row[schedule.VIEW])]
    exposed = gain.exp() * maps.color + offset if params.exposure_min_ssim < 1 else maps.color
    shift = int(row[schedule.OFFSET_X]), int(row[schedule.OFFSET_Y])
    terms = {
        "l1": (exposed - photo).abs().mean(),
        "dssim": 1 - losses.ssim(maps.color, photo),
        "scale": losses.scale_loss(gaussians.scales, maps.radii > 0),
        "single_view": losses.single_view_loss(maps.depth_normal, maps.normal, losses.edge_weight(photo)),
        "normal": losses.normal_loss(maps.depth_normal, guides[views.PRIOR_NORMAL :][:3]),
        "rdc": losses.relative_depth_loss(maps.depth, guides[views.PRIOR_DEPTH], shift),
        "depth": losses.depth_loss(maps.depth, guides[views.TARGET], guides[views.TARGET_WEIGHT] > 0),
        "added": added_loss(maps, type("Inputs", (), {"step": 1, "photo": photo, "gaussians": gaussians})),
    }
    total = losses.rgb_loss(maps.color, photo, 0.2, exposed) + 100 * terms["scale"] + terms["added"]
    total += 0.015 * (terms["single_view"] + 3 * terms["normal"]) + 2 * terms["rdc"] + 0.5 * terms["depth"]
    return terms, total, maps


@pytest.mark.parametrize("exposure_min_ssim", [0, 1])
def test_one_step(device, monkeypatch, exposure_min_ssim):
    monkeypatch.setattr(torch.backends.cudnn, "allow_tf32", False)
    monkeypatch.setattr("vggs.training.replay.Stepper.rehearse", lambda stepper: None)
    settings = {"exposure_compensation": True, "exposure_min_ssim": exposure_min_ssim, "cuda_graph": "off"}
    trainer: Trainer = make_trainer(
        device, {"added": added_loss}, points=40, geometry_from_iter=1, sh_interval=1, max_range=5, **settings
    )
    torch.manual_seed(0)
    now, packed = trainer.state, trainer.state.packed
    packed[3:] += 0.3 * torch.randn(packed[3:].shape).to(device)
    now.gaussians.opacity_logits.add_(3)
    now.gaussians.means[0] += 9
    now.exposure[0] = torch.randn(3, 2) * 0.1
    for view in trainer.views:
        view.set_target(2.4 + torch.rand(29, 37).to(device), torch.rand(29, 37).to(device) > 0.3)

    leaf, exposure = packed[:23].clone().requires_grad_(), now.exposure[0].clone().requires_grad_()
    terms, total, maps = plain_losses(trainer, Gaussians(leaf), exposure, trainer.stepper.step.table[1])
    total.backward()
    trainer.stepper.advance(1)

    for name, values in now.loss_curves(["added"]).items():
        assert values[0] == pytest.approx(terms[name].item(), rel=1e-4), name
    # After one step, Adam's first moment is a tenth of the gradient.
    for rows in (slice(0, 3), slice(3, 6), slice(6, 10), slice(10, 11), slice(11, 23)):
        assert (10 * now.moments[0, rows] - leaf.grad[rows]).norm() < 2e-4 * leaf.grad[rows].norm()
    assert not now.moments[:, 23:].any()
    expected = exposure.grad if exposure_min_ssim == 0 else torch.zeros_like(exposure)
    torch.testing.assert_close(10 * now.exposure[1], expected, rtol=1e-3, atol=1e-6)
    assert torch.equal(now.statistics[state.STEPS_IN_VIEW], (maps.radii > 0).float())
    assert torch.equal(now.statistics[state.LARGEST_RADIUS], maps.radii * maps.observed)
    plain, absolute = now.statistics[[state.GRADIENT_SUM, state.ABSOLUTE_GRADIENT_SUM]]
    assert (plain <= absolute * 1.001).all() and plain.sum() > 0


def test_adam_follows_torch(device):
    trainer = make_trainer(device, size=(16, 8), points=10, cuda_graph="off", max_scale=0)
    now = trainer.state
    rates = [
        (slice(0, 3), 0),
        (slice(3, 6), 5e-3),
        (slice(6, 10), 1e-3),
        (slice(10, 11), 0.05),
        (slice(11, 14), 2.5e-3),
    ]
    leaves = [now.packed[rows].double() for rows, _ in rates]
    adam = torch.optim.Adam(
        [{"params": leaf, "lr": rate} for leaf, (_, rate) in zip(leaves, rates, strict=True)], eps=1e-15
    )
    for step in (1, 2, 3):
        earlier = now.moments[0].double()
        trainer.stepper.advance(step)
        for leaf, (rows, _) in zip(leaves, rates, strict=True):
            leaf.grad = (now.moments[0, rows] - 0.9 * earlier[rows]) * 10
        adam.param_groups[0]["lr"] = trainer.extent * 1.6e-4 * 0.01 ** (step / 20)
        adam.step()
        torch.testing.assert_close(now.packed[:14], torch.cat(leaves).float(), rtol=0, atol=3e-6)
