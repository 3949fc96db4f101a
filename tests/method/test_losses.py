import numpy as np
import pytest
import torch
from skimage.metrics import structural_similarity

from vggs.method import losses


def test_ssim_is_scikit_images_on_zero_padded_pictures():
    pictures = np.random.default_rng(0).random((2, 3, 20, 24))
    pictures[1] = (pictures[0] + pictures[1]) / 2
    padded = np.pad(pictures, ((0, 0), (0, 0), (5, 5), (5, 5)))
    expected = structural_similarity(
        *padded, channel_axis=0, data_range=1, gaussian_weights=True, use_sample_covariance=False
    )
    assert losses.ssim(*torch.tensor(pictures)).item() == pytest.approx(expected)


def test_relative_depth_counts_disorder_and_moves_only_the_near_end():
    depth, prior = torch.tensor([[1.0, 3, 2]], requires_grad=True), torch.tensor([[1.0, 2, 3]])
    loss = losses.relative_depth_loss(depth, prior, (1, 0))
    loss.backward()
    assert loss.item() == pytest.approx(1.0001 / 3)
    torch.testing.assert_close(depth.grad, torch.tensor([[0, 1 / 3, 0]]))
    assert losses.relative_depth_loss(depth, prior, (-7, 2)) == 0


def test_relative_depth_ignores_the_priors_scale_and_shift():
    depth, prior = torch.rand(2, 9, 9, generator=torch.Generator().manual_seed(0))
    assert losses.relative_depth_loss(depth, prior, (2, -3)) == losses.relative_depth_loss(
        depth, 4 * prior + 1, (2, -3)
    )


def test_edges_and_the_border_have_no_weight():
    photo = torch.tensor([0, 0, 0, 0.4, 0.8, 0.8]).expand(3, 3, 6)
    torch.testing.assert_close(losses.edge_weight(photo)[1], torch.tensor([0, 1, 0.25, 0, 0.25, 0]))
    assert losses.edge_weight(torch.ones(3, 4, 4)).isfinite().all()


def test_means_are_over_what_is_in_view_or_confident():
    assert (
        losses.scale_loss(torch.tensor([[3.0, 1, 2], [9, 9, 9], [3, 4, 5]]), torch.tensor([1, 0, 1]) > 0) == 2
    )
    assert losses.depth_loss(torch.tensor([1.0, 5]), torch.tensor([2.0, 0]), torch.tensor([True, False])) == 1
