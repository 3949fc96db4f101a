"""Choosing a device on machines whose GPU cannot run the kernels, each made by taking a facility away."""

import os
import subprocess
import sys

import pytest
import torch

from vggs.utils import devices
from vggs.utils.errors import VggsError
from vggs.utils.kernels import launch, probe


@pytest.fixture
def card(monkeypatch):
    """PyTorch reports a GPU."""
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 0)
    monkeypatch.setattr(devices, "_gpu_obstacle", devices._gpu_obstacle.__wrapped__)


def assert_falls_back(cause, caplog):
    assert devices.choose_device("auto") == torch.device("cpu")
    (line,) = caplog.messages
    assert line.startswith("running on the CPU")
    assert cause in line
    assert "\n" not in line
    with pytest.raises(VggsError, match=cause):
        devices.choose_device("cuda")


def test_the_probe_runs(device):
    probe.try_kernel(device)


def test_a_card_that_runs_the_probe_is_chosen(card, monkeypatch, caplog):
    tried = []
    monkeypatch.setattr(probe, "try_kernel", tried.append)
    assert devices.choose_device("cpu") == torch.device("cpu")
    assert [devices.choose_device("auto")] == tried == [torch.device("cuda", 0)]
    assert not caplog.text


def test_without_triton(card, monkeypatch, caplog):
    on_cpu = probe.try_kernel
    monkeypatch.setattr(probe, "try_kernel", lambda _: on_cpu(torch.device("cpu")))
    monkeypatch.setattr(launch, "uses_triton", lambda _: True)
    monkeypatch.setitem(sys.modules, "triton", None)
    monkeypatch.delitem(sys.modules, "vggs.utils.kernels.triton_ops", raising=False)
    monkeypatch.delattr("vggs.utils.kernels.triton_ops", raising=False)
    assert_falls_back("Triton is not installed", caplog)


@pytest.mark.parametrize(("compiler", "cause"), [(None, "needs a C compiler"), ("false", "Python.h")])
def test_without_a_compiler_or_its_headers(card, monkeypatch, caplog, tmp_path, compiler, cause):
    build = pytest.importorskip("triton.runtime.build")
    monkeypatch.setenv("TRITON_CACHE_DIR", str(tmp_path))
    if compiler:
        monkeypatch.setenv("CC", compiler)
    else:
        monkeypatch.delenv("CC", raising=False)
        monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setattr(probe, "try_kernel", lambda _: build.compile_module_from_src("", "launcher"))
    assert_falls_back(cause, caplog)


def test_rocm(card, monkeypatch, caplog):
    monkeypatch.setattr(torch.version, "hip", "6.4")
    assert_falls_back("ROCm", caplog)


@pytest.mark.parametrize(
    ("error", "cause"),
    [
        (RuntimeError("CUDA error: no kernel image is available\nmore"), "not built for this card"),
        (subprocess.SubprocessError("ptxas refused\nmore"), "ptxas refused"),
    ],
)
def test_a_card_that_refuses_kernels(card, monkeypatch, caplog, error, cause):
    def fail(*_, **__):
        raise error

    monkeypatch.setattr(torch, "arange", fail)
    assert_falls_back(cause, caplog)


def test_memory_is_known_without_sysconf(monkeypatch):
    monkeypatch.delattr(os, "sysconf", raising=False)
    assert devices.total_memory(torch.device("cpu")) > 2**28
