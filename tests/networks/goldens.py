"""The synthetic weights and images behind VGGT's golden vectors, which its makers' code produced."""

import math
import zlib
from pathlib import Path

import numpy as np
import torch

from vggs.priors.vggt.network import Vggt

DATA = Path(__file__).parent / "data"
CASES = {"": (3, 56, 84), "portrait_": (2, 70, 42), "native_": (1, 70, 70), "large_": (2, 392, 518)}
"""Views, height and width, by the prefix of the case's keys."""
TOLERANCE = 2e-5


def uniform(name, shape):
    return torch.from_numpy(np.random.default_rng(zlib.crc32(name.encode())).random(shape, dtype=np.float32))


def synthetic_weight(name, shape, draw=uniform):
    values = draw(name, shape).mul_(2).sub_(1)
    if name.endswith(".weight"):
        values = values.mul_(math.sqrt(3 / math.prod(shape[1:]))) if len(shape) > 1 else 1 + 0.2 * values
    elif name.endswith(".bias"):
        values *= 0.1
    elif name.endswith(".gamma"):
        values = 0.2 + 0.1 * values
    elif "register_token" in name:
        values *= 0.005

    if name.startswith("aggregator.global_blocks.0.attn.qkv."):
        values[: 2 * shape[0] // 3] *= 0.01
    elif name == "camera_head.pose_branch.fc2.weight":
        values *= 0.1
    elif name == "camera_head.pose_branch.fc2.bias":
        values[6:] += 0.25
    elif name == "depth_head.scratch.output_conv2.2.weight":
        values *= 0.25
    return values


def synthetic_checkpoint(sizes):
    return {name: synthetic_weight(name, shape) for name, shape in Vggt(sizes).shapes().items()}


def synthetic_images(views, height, width):
    coarse = uniform("images.coarse", (views, 3, height // 7, width // 7))
    tint, fine = uniform("images.tint", (views, 3, 1, 1)), uniform("images.fine", (views, 3, height, width))
    return 0.5 * coarse.repeat_interleave(7, 2).repeat_interleave(7, 3) + 0.25 * tint + 0.25 * fine


def golden_errors(network, path, device="cpu"):
    """The largest absolute error of each output of each case in a golden file."""
    golden, errors = np.load(path), {}
    for case, shape in CASES.items():
        if f"{case}depth" in golden:
            pose, *maps = (part.cpu().numpy() for part in network(synthetic_images(*shape).to(device)))
            step = 5 if case == "large_" else 1
            outputs = pose, *(values[:, ::step, ::step] for values in maps)
            for key, values in zip(("pose_enc", "depth", "confidence"), outputs, strict=True):
                errors[case + key] = float(np.abs(values - golden[case + key]).max())
    return errors
