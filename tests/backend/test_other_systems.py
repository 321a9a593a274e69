"""What differs on Windows, on Kaggle and on Colab."""

import sys
from pathlib import Path

import numpy as np
import pytest

import dnnkit as dk
from dnnkit.backend import devices
from dnnkit.backend.cuda.loader import TemplateKernel


def test_cupy_gets_only_ascii_which_every_locale_can_write():
    files = sorted(Path(dk.__file__).parent.rglob("*.cu"))
    assert not all(file.read_bytes().isascii() for file in files)
    assert all(TemplateKernel(file, file.name, "f").source((), {}).isascii() for file in files)


def test_a_gpu_that_cannot_be_used_is_not_passed_over_in_silence(monkeypatch):
    monkeypatch.setattr(devices, "why_no_gpu", lambda: "this GPU has compute capability 6.0")
    monkeypatch.setattr(devices.shutil, "which", lambda name: name)
    monkeypatch.setitem(sys.modules, "cupy", np)
    with pytest.warns(UserWarning, match=r"uses the CPU .* capability 6\.0"):
        assert devices.resolve("auto") == "cpu"


def test_bfloat16_on_a_gpu_with_an_old_numpy_is_refused_before_anything_moves(monkeypatch):
    monkeypatch.setattr(devices, "why_no_gpu", lambda: None)
    monkeypatch.setattr(np, "__version__", "2.0.2")
    layer = dk.nn.Linear(2, 2)
    with pytest.raises(RuntimeError, match=r'needs NumPy 2\.1\.2 .* use "float16"'):
        layer.to("cuda", "bfloat16")
    assert layer.device == "cpu"
