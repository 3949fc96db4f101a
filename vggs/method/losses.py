"""Each loss, unweighted. These are what trains: edit one, and it runs in place of its fused kernel."""

import torch
from torch import Tensor
from torch.nn.functional import conv2d, pad

SSIM_RADIUS, SSIM_SIGMA = 5, 1.5
"""Of SSIM's Gaussian window, in pixels."""
SSIM_C1, SSIM_C2 = 0.01**2, 0.03**2
"""They keep SSIM's two fractions finite on dark and on plain regions."""


def ssim_window(device: torch.device | str = "cpu") -> Tensor:
    """(2 * SSIM_RADIUS + 1,) float64 weights along one axis."""
    offsets = torch.arange(-SSIM_RADIUS, SSIM_RADIUS + 1, dtype=torch.float64, device=device)
    return (-(offsets**2) / (2 * SSIM_SIGMA**2)).softmax(0)


def ssim_map(image: Tensor, photo: Tensor) -> Tensor:
    """(3, H, W) SSIM around each pixel of two (3, H, W) pictures in [0, 1], with zero padding."""
    moments = torch.cat([image, photo, image**2 + photo**2, image * photo])
    window = ssim_window(image.device).to(image.dtype).repeat(len(moments), 1, 1, 1)
    moments = conv2d(moments, window, padding=(0, SSIM_RADIUS), groups=len(moments))
    moments = conv2d(moments, window.mT, padding=(SSIM_RADIUS, 0), groups=len(moments))
    mean_x, mean_y, squares, products = moments.chunk(4)
    mean_squares, mean_product = mean_x**2 + mean_y**2, mean_x * mean_y
    luminance = (2 * mean_product + SSIM_C1) / (mean_squares + SSIM_C1)
    structure = (2 * (products - mean_product) + SSIM_C2) / (squares - mean_squares + SSIM_C2)
    return luminance * structure


def ssim(image: Tensor, photo: Tensor) -> Tensor:
    return ssim_map(image, photo).mean()


def counted(image: Tensor, photo: Tensor, weight: Tensor) -> Tensor:
    """The image where the (H, W) weight is 1. Where it is 0, the photo, so that no loss sees a difference."""
    return photo + weight * (image - photo)


def compensated(image: Tensor, photo: Tensor, weight: Tensor, exposure: Tensor, min_ssim: float) -> Tensor:
    """exp(a) * image + b, for an exposure (a, b), once the SSIM of the counted pixels is over `min_ssim`."""
    dissimilarity = 1 - ssim(counted(image.detach(), photo, weight), photo)
    is_alike = dissimilarity < (1 - min_ssim) * weight.mean()
    return torch.where(is_alike, exposure[0].exp() * image + exposure[1], image)


def rgb_loss(image: Tensor, photo: Tensor, lambda_dssim: float, exposed: Tensor | None = None) -> Tensor:
    """L_rgb. L1 sees `exposed`, the image after exposure compensation, if there is one."""
    l1 = ((image if exposed is None else exposed) - photo).abs().mean()
    return (1 - lambda_dssim) * l1 + lambda_dssim * (1 - ssim(image, photo))


def scale_loss(scales: Tensor, in_view: Tensor) -> Tensor:
    """L_s: the mean smallest of (N, 3) scales, over the (N,) Gaussians in view."""
    return (scales.min(1).values * in_view).sum() / in_view.sum().clamp(min=1)


def edge_weight(photo: Tensor) -> Tensor:
    """(H, W) e = (1 - g)^2, with g the (3, H, W) photo's gradient scaled to [0, 1], and 1 on the border."""
    horizontal = (photo[:, 1:-1, 2:] - photo[:, 1:-1, :-2]).abs().mean(0)
    vertical = (photo[:, 2:, 1:-1] - photo[:, :-2, 1:-1]).abs().mean(0)
    gradient = torch.maximum(horizontal, vertical)
    gradient = (gradient - gradient.min()) / (gradient.max() - gradient.min()).clamp(min=1e-12)
    return pad((1 - gradient) ** 2, (1, 1, 1, 1))


def single_view_loss(depth_normal: Tensor, normal: Tensor, edge_weight: Tensor) -> Tensor:
    """L_svgeom, between the depth's normals and the blended ones, both (3, H, W)."""
    return (edge_weight * (depth_normal - normal).abs().sum(0)).mean()


def normal_loss(depth_normal: Tensor, prior_normal: Tensor) -> Tensor:
    """L_normal, on (3, H, W) maps."""
    return (1 - (depth_normal * prior_normal).sum(0)).mean()


def relative_depth_loss(
    depth: Tensor, prior: Tensor, offset: tuple[int, int] | Tensor, margin: float = 1e-4
) -> Tensor:
    """L_RDC: each pixel p must be in the prior's depth order with p + offset, given as (x, y).

    Pairs inside the (H, W) maps are summed and divided by H * W. The far end gets no gradient.
    """
    height, width = depth.shape
    rows = torch.arange(height, device=depth.device)[:, None] + offset[1]
    columns = torch.arange(width, device=depth.device) + offset[0]
    is_pair = (rows >= 0) & (rows < height) & (columns >= 0) & (columns < width)
    there = rows.clamp(0, height - 1) * width + columns.clamp(0, width - 1)
    order = (prior - prior.take(there)).sign()
    return ((margin - order * (depth - depth.detach().take(there))).relu() * is_pair).mean()


def depth_loss(depth: Tensor, target: Tensor, weight: Tensor) -> Tensor:
    """L_depth: the mean absolute error under (H, W) weights; the paper's are confidence > tau2."""
    return ((depth - target).abs() * weight).sum() / weight.sum().clamp(min=1e-12)
