"""The simulator beside real compilers: g++ for what programs compute, NVRTC for what is valid."""

import ctypes
import random
import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from faulty_kernels import FAULTY
from generated_programs import HELPERS, HOST_PRELUDE, OUTPUTS, Generator
from right_kernels import RIGHT

import dnnkit as dk
from dnnkit.simulator import SourceError
from dnnkit.simulator.kernel import GPU_OPTIONS
from dnnkit.simulator.language.preprocessor import Preprocessed
from dnnkit.simulator.machine import loops

THREADS = 40
STRAY = [
    *"(){}[];,*&<>=+-?:.#\"'\\@é",
    *("int", "float", "const", "void", "struct", "else", "return", "break", "case", "auto", "0"),
    *("1.5", "__shared__", "__device__", "extern", "static", "sizeof", "->", "/*", "\n#if", "x"),
]


def few_and_many(few, many):
    slow = pytest.param(range(few, many), id="many", marks=pytest.mark.slow)
    return pytest.mark.parametrize("seeds", [pytest.param(range(few), id="few"), slow])


@few_and_many(12, 400)
def test_generated_programs_compute_what_gxx_computes(seeds, tmp_path):
    if not shutil.which("g++"):
        pytest.skip("needs g++")
    kernels = {f"program{seed}": Generator(seed).kernel(f"program{seed}") for seed in seeds}
    (tmp_path / "all.cpp").write_text(HOST_PRELUDE + HELPERS + "".join(kernels.values()))
    flags = ["-w", "-shared", "-fPIC", "-fwrapv", "-ffp-contract=off", "-frounding-math"]
    subprocess.run(["g++", *flags, "all.cpp", "-o", "all.so"], cwd=tmp_path, check=True)
    library = ctypes.CDLL(tmp_path / "all.so")
    x = np.random.default_rng(0).integers(-(2**31), 2**31, THREADS, np.int32)
    x[:4] = 0, -1, 2**31 - 1, -(2**31)
    for name, source in kernels.items():
        ours, theirs = (
            (x, np.zeros((THREADS, OUTPUTS), np.int64), np.zeros((THREADS, OUTPUTS))) for _ in "ab"
        )
        dk.Kernel(HELPERS + source, name)((1,), (THREADS,), ours)
        for thread in range(THREADS):
            ctypes.c_uint.in_dll(library, "threadIdx").value = thread
            library[name](*(array.ctypes for array in theirs))
        for actual, expected in zip(ours, theirs, strict=True):
            np.testing.assert_array_equal(actual, expected, err_msg=name)


@pytest.fixture
def gpu_errors(nvrtc_errors):
    """NVRTC's errors for the text that a GPU would get. `__half` needs the toolkit's headers."""

    def errors(source):
        text, flags = Preprocessed(source).for_gpu(), [*GPU_OPTIONS, "-arch=compute_75"]
        assert text.isascii()
        if "cuda_fp16.h" in text:
            if not (header := next(Path("/usr/local").glob("cuda*/include/cuda_fp16.h"), None)):
                pytest.skip("needs the CUDA toolkit's headers")
            flags.append(f"-I{header.parent}")
        return nvrtc_errors(text, *flags)

    return errors


@pytest.mark.parametrize("case", (RIGHT | FAULTY).values(), ids=RIGHT | FAULTY)
def test_the_test_kernels_are_real_cuda(case, gpu_errors):
    assert gpu_errors(case.source) == ""


def mangled(source, rng):
    """The source with one piece deleted, doubled, moved or added, or with its end cut off."""
    pieces = re.findall(r"\s*(?:\w+|\S)", source)
    at, other = rng.randrange(len(pieces)), rng.choice(pieces)
    stray = f" {rng.choice(STRAY)} "
    pieces[at : at + 1] = rng.choice([[], [pieces[at]] * 2, [other], [stray], [stray, pieces[at]]])
    return "".join(pieces[:at] if rng.random() < 0.03 else pieces)


@few_and_many(250, 6000)
def test_mangled_source_is_refused_clearly_or_is_still_real_cuda(seeds, gpu_errors, monkeypatch):
    monkeypatch.setattr(loops, "INTERVAL", loops.INTERVAL / 20)
    cases = [case for case in RIGHT.values() if "__half" not in case.source]
    for seed in seeds:
        rng = random.Random(seed)
        case = rng.choice(cases)
        source = mangled(case.source, rng)
        try:
            kernel = dk.Kernel(source, case.name)
            assert gpu_errors(source) == "", source
            kernel.trace(case.grid, case.block, case.fresh_args(), case.shared_mem)
        except SourceError as error:
            assert 1 <= error.line <= source.count("\n") + 1, source
            assert str(error).startswith(f"line {error.line}: ")
        except (TypeError, ValueError) as error:
            assert re.match(
                "the source has no|argument `|the kernel takes|block|a block|.* limit", str(error)
            )
