"""VGGT's time and peak memory at full size, with synthetic weights.

    python benchmarks/vggt.py [--views 20] [--device cuda] [--golden golden_full.npz]

--golden fills the network with the weights that the golden vectors were made with (slower), and also prints
its largest errors against them, in float32 and in the precision that the device runs in.
"""

import argparse
import resource
import sys
import time
from pathlib import Path

import torch

from vggs.priors.vggt.network import Vggt, default_precision, load_network
from vggs.priors.vggt.sizes import FULL, TINY

sys.path.insert(0, str(Path(__file__).resolve().parents[1]))
from tests.networks.goldens import TOLERANCE, golden_errors, synthetic_weight


def seconds_for_a_pass(network: Vggt, images: torch.Tensor) -> float:
    start = time.perf_counter()
    # Bringing the outputs to the host also waits for the device.
    outputs = [part.cpu() for part in network(images)]
    seconds = time.perf_counter() - start
    if not all(part.isfinite().all() for part in outputs):
        raise SystemExit("the outputs are not finite")
    return seconds


def peak_memory(device: torch.device) -> str:
    if device.type == "cuda":
        allocated, reserved = torch.cuda.max_memory_allocated(), torch.cuda.max_memory_reserved()
        return f"{allocated / 1e9:.2f} GB allocated, {reserved / 1e9:.2f} GB reserved"
    unit = 1 if sys.platform == "darwin" else 1024
    return f"{resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e9:.2f} GB resident"


def check_goldens(network: Vggt, path: Path, device: torch.device) -> bool:
    """`network` holds the golden weights in float32, and ends with them in the device's own precision."""
    tf32, torch.backends.cudnn.allow_tf32 = torch.backends.cudnn.allow_tf32, False
    errors = golden_errors(network, path, device)
    torch.backends.cudnn.allow_tf32 = tf32
    worst = max(errors, key=errors.__getitem__)
    print(f"goldens, float32: largest error {errors[worst]:.1e} ({worst}); the limit is {TOLERANCE:.0e}")
    if (precision := default_precision(device)) != torch.float32:
        network.fill(network.get_parameter, device, precision)
        print(f"goldens, {precision}: largest error {max(golden_errors(network, path, device).values()):.1e}")
    return all(error <= TOLERANCE for error in errors.values())


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter
    )
    parser.add_argument("--views", type=int, default=20)
    parser.add_argument("--size", type=int, nargs=2, default=(518, 392), metavar=("WIDTH", "HEIGHT"))
    parser.add_argument("--device", default="cuda" if torch.cuda.is_available() else "cpu")
    parser.add_argument("--passes", type=int, default=3)
    parser.add_argument("--golden", type=Path, metavar="FILE.npz")
    parser.add_argument("--weights", type=Path, metavar="FILE.safetensors", help="load these instead")
    parser.add_argument("--tiny", action="store_true", help="the network of the tests, to try this script")
    arguments = parser.parse_args()
    device, network = torch.device(arguments.device), Vggt(TINY if arguments.tiny else FULL)
    shapes = network.shapes()

    def draw(_: str, shape: tuple[int, ...]) -> torch.Tensor:
        return torch.rand(shape, device=device)

    if arguments.weights:
        network = load_network(arguments.weights, device)
    elif arguments.golden:
        network.fill(lambda name: synthetic_weight(name, shapes[name]), device, torch.float32)
    else:
        network.fill(
            lambda name: synthetic_weight(name, shapes[name], draw), device, default_precision(device)
        )
    matches_goldens = not arguments.golden or check_goldens(network, arguments.golden, device)
    if device.type == "cuda":
        torch.cuda.empty_cache()
        torch.cuda.reset_peak_memory_stats()

    width, height = arguments.size
    images = torch.rand(arguments.views, 3, height, width, device=device)
    passes = [seconds_for_a_pass(network, images) for _ in range(arguments.passes)]
    where = (
        torch.cuda.get_device_name() if device.type == "cuda" else f"{torch.get_num_threads()} CPU threads"
    )
    print(f"{arguments.views} views of {width}x{height} on {where}, {default_precision(device)}")
    print("seconds for each pass: " + ", ".join(f"{seconds:.2f}" for seconds in passes))
    print(f"peak memory, weights included: {peak_memory(device)}")
    sys.exit(not matches_goldens)


if __name__ == "__main__":
    main()
