"""Every kernel compiles with NVRTC, which needs no GPU, for an H100 and for the oldest GPU claimed.

Kernels are templates, so each is given an example of the arrays that it is launched with.
"""

import re
from pathlib import Path

import numpy as np
import pytest

import dnnkit
from dnnkit import backend
from dnnkit.backend.cuda.loader import OPTIONS, TemplateKernel
from dnnkit.backend.dtypes import BFLOAT16, FLOAT16, FLOATS

ROOT = Path(dnnkit.__file__).parent
KERNELS = [
    (file.name, function)
    for file in sorted(ROOT.rglob("*.cu"))
    for function in re.findall(r"^KERNEL (\w+)", file.read_text(encoding="utf-8"), re.MULTILINE)
]
NAMES_BY_VALUE = {
    1: "stride_h stride_w dilation_h dilation_w pad_h pad_w spread_h spread_w groups cutout",
    2: "pool_h pool_w lanes filters pixels count steps unroll blocks_down relus outputs",
    4: "each rank keys live helpers apart batch_size growth_interval rows columns stages",
    "true": "accumulate relu nesterov batch_last backwards float16 decoupled moves "
    "gelu adds_last last_use rereads",
    0: "unfinished warpgroups",
    0.5: "momentum eps smoothing decay lr_ratio beta1 beta2 max_norm smallest_scale",
    128: "threads width",
}
CONSTANTS = {name: value for value, names in NAMES_BY_VALUE.items() for name in names.split()}


def examples(dtype):
    def array(*shape, dtype=dtype, layout="NHWC"):
        return backend.empty(shape, np.dtype(dtype), "cpu", layout)

    def wide(*shape):
        return array(*shape, dtype=backend.accumulator(dtype), layout="NCHW")

    x, y, w, matrix = array(2, 8, 6, 6), array(2, 8, 3, 3), array(8, 8, 3, 3), array(8, 8)
    vector, partial_sums, winners = wide(8), wide(4, 2, 8), array(2, 8, 3, 3, dtype="uint8")
    labels, table = array(8, dtype="int64"), array(8, 6, dtype="int32")
    step_log = array(4, 6, dtype="float64")
    epilogue = (x, x, vector, vector, vector, vector, y)
    return {
        "adding.cu": {"add": (array(8),) * 3},
        "copying.cu": {"copy": (vector, array(1))},
        "random.cu": {"hash": (array(1, dtype="uint32"), vector)},
        "batches.cu": {"gather": (winners, labels, table, step_log, vector, x, labels)},
        "direct_thread.cu": {
            "forward": (x, w, x),
            "backward_data": (x, w, x),
            "backward_weights": (x, x, wide(8, 8, 3, 3)),
        },
        "direct_tiled.cu": {
            "convolve": (x, w[None], x),
            "backward_weights": (x, x, wide(2, 1, 8, 8, 3, 3)),
        },
        "direct_shared.cu": {
            "convolve": (x, w, x),
            "backward_weights": (x, x, wide(2, 8, 8, 3, 3)),
        },
        "implicit_gemm.cu": {
            "convolve": (x, w, x),
            "backward_weights": (x, x, wide(2, 8, 3, 3, 8)),
            "pad": (x[:, :3], x),
        },
        "small.cu": {
            "forward": (matrix, wide(8, 8), vector, matrix, wide(8, 8), None, matrix),
            "backward_data": (matrix, matrix, *(wide(8, 8), matrix, wide(8, 8)) * 2),
            "backward_weights": (matrix, wide(8, 8), wide(8, 8), vector) * 2,
        },
        "cross_entropy.cu": {"cross_entropy": (matrix, labels, vector, vector, vector, matrix)},
        "maximum.cu": {"forward": (x, winners, y), "backward": (y, winners, x)},
        "partial_sums.cu": {"add_up": (vector, vector)},
        "statistics.cu": {
            "sum_moments": (x, vector, partial_sums, y),
            "finish_statistics": (x, partial_sums, *(vector,) * 5),
        },
        "epilogue.cu": {
            "forward": epilogue,
            "backward": (*epilogue, partial_sums, wide(2, 8), x, x, vector, vector),
        },
        "update.cu": {
            "sum_squares": (vector, vector),
            "check_finite": (vector, vector, vector, step_log, vector, vector, wide(8, 2)),
            "keep_or_restore": (vector,) * 3,
            "sgd": (vector,) * 4,
            "adam": (vector,) * 6,
        },
    }


@pytest.mark.parametrize(("file", "function"), KERNELS)
def test_compiles(nvrtc_errors, file, function):
    kernel = TemplateKernel(next(ROOT.rglob(file)), file, function)
    builds = list(zip(FLOATS, (90, 75, 90, 75), strict=True))
    constants = CONSTANTS
    if file in ("copying.cu", "random.cu"):
        constants = CONSTANTS | {"numbers": 22}
    if file == "implicit_gemm.cu":
        builds = [(FLOAT16, "90a"), (BFLOAT16, "90a"), (FLOAT16, 120), (BFLOAT16, 80)]
    for dtype, capability in builds:
        if file == "implicit_gemm.cu":
            constants = CONSTANTS | {"rows": 64, "columns": 64, "warpgroups": capability == "90a"}
        source = kernel.source(examples(dtype)[file][function], constants)
        errors = nvrtc_errors(source, *OPTIONS, "--minimal", f"-arch=sm_{capability}")
        assert not errors, f"{dtype} for {capability}: {errors}"


@pytest.mark.parametrize(("stored", "given"), [("f8", FLOAT16), ("f4", BFLOAT16), ("i8", "i8")])
def test_gather_compiles_for_values_that_are_not_pixels(nvrtc_errors, stored, given):
    kernel = TemplateKernel(next(ROOT.rglob("batches.cu")), "batches.cu", "gather")
    source, x = np.empty((1, 3), stored), np.empty((8, 3, 1, 1), given)
    arrays = (source, None, np.empty((8, 6), "i4"), None, np.empty(1), x, None)
    assert not nvrtc_errors(kernel.source(arrays, CONSTANTS), *OPTIONS, "-arch=sm_90")
