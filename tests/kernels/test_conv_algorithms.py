"""Every algorithm, direction, format and layout against PyTorch and against ops/convolution.py."""

import dataclasses
import inspect
import re

import numpy as np
import pytest
import torch

from dnnkit import backend, nn
from dnnkit.backend import devices, memory
from dnnkit.backend.dtypes import FLOATS, TOLERANCE
from dnnkit.backend.layouts import LAYOUTS
from dnnkit.kernels import workspace
from dnnkit.kernels.conv import BUILT_IN, DIRECTIONS, cudnn
from dnnkit.ops.convolution import conv, conv_backward_data, conv_backward_weights
from dnnkit.tuning import problem_of, usable_settings

ALGORITHMS = {algorithm.name: algorithm for algorithm in BUILT_IN}
NEVER = {
    "cudnn": ["cpu", "float64"],
    "implicit_gemm": ["cpu", "float64", "float32"],
    "direct_tiled": ["cpu"],
    "direct_thread": ["cpu"],
    "direct_shared": ["cpu"],
    "direct_simd": ["cuda", "float64", "float16", "bfloat16"],
    "im2col_rows": ["cuda", "float16", "bfloat16"],
}
CASES = [
    pytest.param(name, dtype.name, device, marks=[pytest.mark.gpu] * (device == "cuda"))
    for name in ALGORITHMS
    for dtype in FLOATS
    for device in ("cpu", "cuda")
    if not {device, dtype.name} & set(NEVER.get(name, []))
]


def random_layer(rng, wide):
    """Odd sizes on purpose. `wide` layers span several tiles of the tensor-core kernels."""
    ndim = rng.choice([1, 2, 2, 2, 2, 3])
    plain = rng.random() < 0.4  # as Winograd needs

    def draw(low, high, if_plain):
        return tuple(if_plain if plain else int(n) for n in rng.integers(low, high + 1, ndim))

    groups = 1 if plain else int(rng.choice([1, 1, 2, 3]))
    channels = rng.choice([3, 8, 13, 72, 136, 264], 2) if wide else rng.integers(1, 8, 2)
    kernel, stride, dilation = draw(1, 5, 3), draw(1, 3, 1), draw(1, 2, 1)
    padding = rng.integers(0, 4, (ndim, 2)).tolist()
    padding = padding if rng.random() < 0.6 else [before for before, _ in padding]
    kind = {1: nn.Conv1d, 2: nn.Conv2d, 3: nn.Conv3d}[ndim]
    layer = kind(*(channels * groups).tolist(), kernel, stride, padding, dilation, groups)
    size = [span + int(rng.integers(0, 14 // ndim + 1)) for span in layer.window.span]
    return layer, (int(rng.integers(1, 8)), layer.in_channels, *size)


def pytorch_results(problem, x, w, dy):
    x, w, dy = (torch.tensor(a.astype(np.float64), requires_grad=True) for a in (x, w, dy))
    padded = torch.nn.functional.pad(x, [n for pair in reversed(problem.padding) for n in pair])
    convolve = getattr(torch.nn.functional, f"conv{x.ndim - 2}d")
    y = convolve(padded, w, None, problem.stride, 0, problem.dilation, problem.groups)
    y.backward(dy)
    return dict(zip(DIRECTIONS, (y.detach().numpy(), x.grad.numpy(), w.grad.numpy()), strict=True))


def plain_results(problem, x, w, dy):
    x, w, dy = (a.astype(np.float64) for a in (x, w, dy))
    return {
        "forward": conv(x, w, problem.window, problem.groups),
        "backward_data": conv_backward_data(dy, w, x.shape, problem.window, problem.groups),
        "backward_weights": conv_backward_weights(x, dy, problem.window, problem.groups),
    }


@pytest.mark.parametrize("name", ["im2col_rows", "im2col", "winograd4", "fft", "direct"])
def test_matches_pytorch_when_shared_among_threads(name, three_threads):
    test_matches_pytorch(name, "float64", "cpu")


@pytest.mark.parametrize("nbytes", [1, 2**15])
def test_winograd_matches_pytorch_a_few_channels_at_a_time(nbytes, three_threads, monkeypatch):
    monkeypatch.setattr("dnnkit.kernels.conv.winograd._CACHE_BYTES", nbytes)
    test_matches_pytorch("winograd4", "float64", "cpu")


def test_direct_simd_matches_pytorch_on_whole_and_partial_blocks_of_images(three_threads):
    test_matches_pytorch("direct_simd", "float32", "cpu", batch_factor=16)
    test_matches_pytorch("direct_simd", "float32", "cpu", batch_factor=13)


@pytest.mark.gpu
@pytest.mark.parametrize("dtype", ["float16", "bfloat16"])
def test_implicit_gemm_matches_pytorch_without_warpgroups(dtype, monkeypatch):
    monkeypatch.setattr("dnnkit.kernels.conv.implicit_gemm.has_warpgroups", lambda: False)
    test_matches_pytorch("implicit_gemm", dtype, "cuda")


@pytest.mark.parametrize(("name", "dtype", "device"), CASES)
def test_matches_pytorch(name, dtype, device, batch_factor=1):
    algorithm, rng = ALGORITHMS[name], np.random.default_rng(list(f"{name}{dtype}".encode()))
    if name == "cudnn" and (reason := cudnn.why_no_cudnn()):
        pytest.skip(reason)
    if name == "implicit_gemm" and devices.capability() < (8, 0):
        pytest.skip("needs compute capability 8.0")
    accepted = 0
    while accepted < (30 if device == "cpu" else 12 if name == "implicit_gemm" else 6):
        layer, shape = random_layer(rng, wide=name in ("implicit_gemm", "cudnn"))
        shape = (shape[0] * batch_factor, *shape[1:])
        layer.to(device, dtype, LAYOUTS[rng.integers(3)])
        problems = [problem_of(layer, shape, direction) for direction in DIRECTIONS]
        if any(algorithm.refuses(problem) for problem in problems):
            continue
        accepted += 1
        shapes = (shape, problems[0].weight_shape, problems[0].output_shape)
        x, w, dy = (rng.standard_normal(s).astype(layer.dtype) for s in shapes)
        references = [each(problems[0], x, w, dy) for each in (pytorch_results, plain_results)]
        for problem, operands in zip(problems, [(x, w), (dy, w), (x, dy)], strict=True):
            settings = algorithm.settings(problem)[:2]
            if hasattr(algorithm, "chunks"):
                settings = [min(int(rng.choice([2, 99])), shape[0])]
            for setting in settings:
                on_device = [backend.to_device(a.copy(), device) for a in operands]
                out = problem.empty_result()
                out.fill(np.nan)
                result = backend.to_numpy(algorithm.run(problem, setting, *on_device, out))
                for expected in (reference[problem.direction] for reference in references):
                    assert result.shape == expected.shape
                    error = np.linalg.norm(result.astype(np.float64) - expected)
                    limit = TOLERANCE[layer.dtype] * (np.linalg.norm(expected) or 1)
                    assert error <= limit, f"{problem}, {layer}, setting {setting}"
                for before, after in zip(operands, on_device, strict=True):
                    assert np.array_equal(before, backend.to_numpy(after))


@pytest.mark.parametrize("name", ["direct", "im2col", "winograd2", "winograd4", "fft"])
@pytest.mark.parametrize("direction", DIRECTIONS)
def test_reported_workspace_is_the_measured_one(name, direction, device):
    algorithm = ALGORITHMS[name]
    problem = problem_of(nn.Conv2d(16, 24, 3, padding=1).to(device), (32, 16, 20, 20), direction)
    a, b, out = (backend.zeros(s, problem.dtype, device) for s, _ in problem.arrays())
    algorithm.run(problem, 32, a, b, out)  # whatever is made once, and kept, is made here
    workspace.release()
    measured = memory.peak_bytes(lambda: algorithm.run(problem, 32, a, b, out), device)
    # The FFT library's own arrays can only be bounded.
    least = 0.6 if name == "fft" else 0.95
    assert least <= measured / algorithm.workspace(problem, 32) <= 1.05


def test_im2col_shrinks_its_chunks_to_fit_the_limit(device):
    algorithm = ALGORITHMS["im2col"]
    problem = problem_of(nn.Conv2d(8, 8, 3).to(device), (64, 8, 16, 16))
    limit = algorithm.workspace(problem, 64) // 5
    (images,) = usable_settings(algorithm, dataclasses.replace(problem, workspace_limit=limit))
    assert 8 <= images <= 12
    assert algorithm.workspace(problem, images) <= limit


def test_refusals_are_in_plain_words():
    problem = problem_of(nn.Conv2d(1, 1, 5), (1, 1, 9, 9))
    assert ALGORITHMS["winograd2"].refuses(problem).startswith("needs a 3×3 kernel at stride 1")
    assert ALGORITHMS["implicit_gemm"].refuses(problem) == "needs an NVIDIA GPU"


@pytest.mark.parametrize("name", ALGORITHMS)
def test_the_source_holds_every_cuda_kernel_that_is_launched_and_its_headers(name):
    files = ALGORITHMS[name].source()
    expected = {
        "direct_thread": {"direct_thread.cu": DIRECTIONS},
        "direct_tiled": {"direct_tiled.cu": ("convolve", "backward_weights")},
        "direct_shared": {"direct_shared.cu": ("convolve", "backward_weights")},
        "direct_simd": {"direct_simd_loops.py": ()},
        "implicit_gemm": {
            "implicit_gemm.cu": ("convolve", "backward_weights", "pad"),
            "tensor_cores.cuh": (),
            "warpgroups.cuh": (),
        },
    }.get(name, {})
    *cuda, python = files
    kernels = {file: tuple(re.findall(r"^KERNEL (\w+)", files[file], re.M)) for file in cuda}
    assert kernels == expected
    for direction in DIRECTIONS:
        assert inspect.getsource(getattr(ALGORITHMS[name], direction)) in files[python]
    assert all(files[file].isascii() for file in cuda if not file.endswith(".py"))
