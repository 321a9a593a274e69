"""Launching the tensor-core convolution of implicit_gemm.cu."""

import math

from dnnkit import backend
from dnnkit._util.units import ceil_div
from dnnkit.backend import Array, Shape, devices
from dnnkit.backend.cuda.loader import TemplateKernel
from dnnkit.backend.dtypes import FLOAT32
from dnnkit.kernels import workspace
from dnnkit.kernels.conv.algorithm import Algorithm, needs_2d_on_gpu
from dnnkit.kernels.conv.problem import ConvProblem, flipped_weights, sliding_constants
from dnnkit.kernels.partial_sums import add_up
from dnnkit.kernels.workspace import Scratch

_convolve = TemplateKernel(__file__, "implicit_gemm.cu", "convolve")
_backward_weights = TemplateKernel(__file__, "implicit_gemm.cu", "backward_weights")

_DEPTH, _STAGES, _VECTOR = 64, 3, 8  # as in tensor_cores.cuh


class ImplicitGemm(Algorithm):
    """The kernels need NHWC with a multiple of 8 channels. Other arrays are copied to that form."""

    name = "implicit_gemm"
    tensor_cores = True
    kernel_files = ("implicit_gemm.cu", "tensor_cores.cuh")

    def refuses(self, problem: ConvProblem) -> str | None:
        if reason := needs_2d_on_gpu(problem):
            return reason
        if devices.capability() < (8, 0):
            return "needs compute capability 8.0; this GPU has {}.{}".format(*devices.capability())
        if not backend.is_half(problem.dtype):
            return f"needs float16 or bfloat16; this is {problem.dtype.name}"
        if problem.groups != 1:
            return f"needs one group; this has {problem.groups}"
        return None

    def weight_layout(self, problem: ConvProblem) -> str:
        return "NHWC"

    def scratch(self, problem: ConvProblem, setting: int) -> list[Scratch]:
        def stage(shape: Shape) -> Scratch:
            ready = problem.layout == "NHWC" and shape[1] % _VECTOR == 0
            padded = (0,) if ready else (shape[0], _whole_vectors(shape[1]), *shape[2:])
            return Scratch(padded, problem.dtype, "NHWC")

        x, y = stage(problem.input_shape), stage(problem.output_shape)
        k, c = map(_whole_vectors, problem.weight_shape[:2])
        if problem.direction == "forward":
            return [x, y, Scratch((k, c, *problem.kernel_size), problem.dtype, "NHWC")]
        if problem.direction == "backward_data":
            return [y, x, Scratch((c, k, *problem.kernel_size), problem.dtype, "NHWC")]
        # Split-K: enough partial sums for two blocks on each multiprocessor, if there is the work.
        tiles, _ = _tiling(k, c * math.prod(problem.kernel_size))
        k_tiles = ceil_div(math.prod(problem.output_shape) // problem.out_channels, _DEPTH)
        count = max(min(2 * devices.multiprocessors() // tiles, k_tiles // 4), 1)
        return [x, y, Scratch((count, k, *problem.kernel_size, c), FLOAT32)]

    def forward(self, problem: ConvProblem, setting: int, x: Array, w: Array, y: Array) -> None:
        x_stage, y_stage, w_stage = workspace.borrow("cuda", self.scratch(problem, setting))
        result = y_stage if y_stage.size else y
        tiles, tile = _tiling(result.size // result.shape[1], result.shape[1])
        operands = _staged(x, x_stage), _staged(w, w_stage)
        _convolve(tiles, *operands, result, **tile, **sliding_constants(problem))
        if result is not y:
            backend.assign(y, result[:, : y.shape[1]])

    def backward_data(
        self, problem: ConvProblem, setting: int, dy: Array, w: Array, dx: Array
    ) -> None:
        self.forward(problem, setting, dy, flipped_weights(w), dx)

    def backward_weights(
        self, problem: ConvProblem, setting: int, x: Array, dy: Array, dw: Array
    ) -> None:
        x_stage, dy_stage, partials = workspace.borrow("cuda", self.scratch(problem, setting))
        tiles, tile = _tiling(partials.shape[1], math.prod(partials.shape[2:]))
        operands = _staged(x, x_stage), _staged(dy, dy_stage)
        grid = (tiles, len(partials))
        _backward_weights(grid, *operands, partials, **tile, **sliding_constants(problem))
        k, c = dw.shape[:2]
        add_up(partials[:, :k, :, :, :c], dw.transpose(0, 2, 3, 1))


def _whole_vectors(channels: int) -> int:
    return ceil_div(channels, _VECTOR) * _VECTOR


def _staged(array: Array, stage: Array) -> Array:
    """Copy the array into `stage`, padded with zeros. If `stage` is empty, return the array."""
    if not stage.size:
        return backend.aligned(array)
    if stage.shape != array.shape:
        backend.clear(stage)
    backend.assign(stage[: array.shape[0], : array.shape[1]], array)
    return stage


def _tiling(height: int, width: int) -> tuple[int, dict[str, int]]:
    """The number of tiles that cover a result of this size, and the constants for the launch."""
    rows, columns = (128 if size > 64 else 64 for size in (height, width))
    return ceil_div(height, rows) * ceil_div(width, columns), {
        "rows": rows,
        "columns": columns,
        "threads": 128,
        "shared_bytes": _STAGES * (rows + columns) * _DEPTH * 2,
    }
