"""The GPU path without a GPU: Triton's interpreter checks its results, and its compiler the rest."""

import gc
import os
import subprocess
import sys
from pathlib import Path

import pytest
import torch

import vggs
from vggs.evaluation.synthetic import make_scene
from vggs.scene.saving import save_scene
from vggs.utils.kernels.launch import Kernel
from vggs.utils.kernels.probe import try_kernel

triton = pytest.importorskip("triton")
ROOT = Path(__file__).parents[2]
TYPES = {
    int: "i32",
    float: "fp32",
    torch.float32: "*fp32",
    torch.bool: "*i1",
    torch.uint8: "*u8",
    torch.int8: "*i8",
    torch.int16: "*i16",
    torch.int32: "*i32",
    torch.int64: "*i64",
}


@pytest.mark.parametrize(
    "tests",
    [
        "kernels/test_language.py",
        "rasterizer",
        "training/test_fused_step.py",
        "stereo/test_parts.py",
        "meshing/test_fusion.py::test_borders_are_neither_worn_away_nor_given_skirts[0.037]",
    ],
)
def test_in_the_interpreter(tests):
    command = [sys.executable, "-m", "pytest", "-qx", "-n0", "-k", "not cuda", ROOT / "tests" / tests]
    result = subprocess.run(
        command, env=os.environ | {"TRITON_INTERPRET": "1"}, capture_output=True, text=True
    )
    assert result.returncode == 0, result.stdout[-3000:]


@pytest.fixture(scope="module")
def launches(tmp_path_factory):
    """Each kernel of the product, with the argument types and constants of two whole reconstructions."""
    folder, seen, launch = tmp_path_factory.mktemp("launches"), {}, Kernel.launch

    def recording(kernel, programs, *arguments, **constants):
        kinds = tuple(getattr(argument, "dtype", type(argument)) for argument in arguments)
        on_gpu = constants | ({"ROUNDS": 2} if "ROUNDS" in constants else {})
        seen[kernel, kinds, str(constants)] = kernel, kinds, on_gpu
        launch(kernel, programs, *arguments, **constants)

    save_scene(make_scene(points=6000), folder / "scene")
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(Kernel, "launch", recording)
        try_kernel(torch.device("cpu"))
        vggs.reconstruct(folder / "scene", folder / "default", prior="stereo", iterations=3, device="cpu")
        vggs.reconstruct(folder / "scene", folder / "paper", preset="paper", iterations=3, device="cpu")
    return list(seen.values())


@pytest.mark.parametrize("capability", [86, 90])
def test_every_kernel_compiles(launches, capability):
    ours = {
        each
        for each in gc.get_objects()
        if type(each) is Kernel and each.function.__module__.startswith("vggs.")
    }
    assert not [each.function.__name__ for each in ours - {kernel for kernel, _, _ in launches}]
    for kernel, kinds, constants in launches:
        signature = {name: TYPES[kind] for name, kind in zip(kernel.parameters, kinds, strict=True)}
        compiled = triton.compile(
            triton.compiler.ASTSource(kernel.for_triton(kinds, constants), signature),
            target=triton.backends.compiler.GPUTarget("cuda", capability, 32),
            options=kernel.triton_options,
        )
        assert compiled.asm["cubin"]
