"""What to read, where to write, and what to run on."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class ModelParams:
    source_path: str = ""
    """A folder of photos, a scene folder, a video, or the photos themselves."""
    photos: tuple[str, ...] = ()
    """Use only these photos, by their paths from source_path. Giving -s several photos sets this."""
    model_path: str = ""
    """The run folder to write."""
    resolution: float | None = None
    """Train at the photos' size divided by this; a value over 32 is a width. Unset or -1: automatic."""
    cpu_megapixels: float = 0.55
    """Without a resolution, a CPU divides the photos' size by a whole number until it is within this."""
    gpu_megapixels: float = 0.55
    """Likewise for a GPU."""
    eval: bool = False
    """Hold out every 8th photo, unless the scene lists its test photos."""
    seed: int = 0
    """Seeds every random choice."""
    sh_degree: int = 3
    """The highest degree of the spherical harmonics, 0 to 3."""


@dataclass(frozen=True)
class RuntimeParams:
    """Settings that do not change what is computed, so that a run may be resumed with others."""

    device: Literal["auto", "cuda", "cpu"] = "auto"
    """Where to train and fuse."""
    cuda_graph: Literal["on", "off"] = "on"
    """Replay each step as one CUDA graph."""
    quiet: bool = False
    """Print only warnings and errors."""
    overwrite: bool = False
    """Train again, and replace the run in the folder once the new one is complete."""
    tensorboard: bool = True
    """Write TensorBoard events into the run folder."""
    report: bool = True
    """Write report.html into the run folder."""
    save_iterations: tuple[int, ...] = ()
    """Also save the Gaussians at these steps."""
    test_iterations: tuple[int, ...] = ()
    """Log PSNR and SSIM at these steps."""
    checkpoint_seconds: float = 30.0
    """Write a checkpoint when this much training time has passed since the last."""
