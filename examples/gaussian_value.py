"""A value for each Gaussian, rendered as one more channel: here, the photo's error that it expects.

It follows densification, is checkpointed, and is saved in the PLY as `value_error_0`.

python examples/gaussian_value.py SCENE OUT
"""

import sys

import vggs
from vggs.training.extensions import GaussianValue


def expected_error_loss(rendering, inputs):
    error = (rendering.color - inputs.photo).detach().abs().mean(0)
    return 0.1 * (rendering.values["error"][0] - error).abs().mean()


def extensions():
    return {
        "values": {"error": GaussianValue(channels=1, initial=0.1, learning_rate=0.002)},
        "losses": {"expected_error": expected_error_loss},
    }


if __name__ == "__main__":
    result = vggs.reconstruct(sys.argv[1], sys.argv[2], preset="paper", **extensions())
    print("mean expected error:", float(result.gaussians.values["error"].mean()))
