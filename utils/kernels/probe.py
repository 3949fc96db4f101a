"""The smallest kernel, to learn whether a device can run ours at all."""

import torch

from vggs.utils.kernels.language import LANES, Array, Value, exp2, lanes, load, store
from vggs.utils.kernels.launch import kernel


@kernel()
def _powers_of_two(program: Value, values: Array, count: Value) -> None:
    index = program * LANES + lanes(LANES)
    store(values, index, exp2(load(values, index, index < count)), index < count)


def try_kernel(device: torch.device) -> None:
    """Run one of PyTorch's kernels and one of ours. Raises whatever the compiler or the driver raises."""
    values = torch.arange(4, dtype=torch.float32, device=device)
    _powers_of_two.over(len(values), values, len(values))
    if values.round().tolist() != [1, 2, 4, 8]:
        raise RuntimeError("a test kernel gave a wrong result")
