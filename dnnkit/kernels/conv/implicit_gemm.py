"""Launching the tensor-core convolution of implicit_gemm.cu."""

import math
from typing import NamedTuple

from dnnkit import backend
from dnnkit._util.units import ceil_div
from dnnkit.backend import Array, Shape, devices
from dnnkit.backend.cuda.loader import THREADS, TemplateKernel, has_warpgroups
from dnnkit.backend.dtypes import FLOAT32
from dnnkit.kernels import workspace
from dnnkit.kernels.conv.algorithm import Algorithm, needs_2d_on_gpu
from dnnkit.kernels.conv.problem import ConvProblem, flipped_weights, sliding_constants
from dnnkit.kernels.partial_sums import add_up
from dnnkit.kernels.workspace import Scratch

_convolve = TemplateKernel(__file__, "implicit_gemm.cu", "convolve")
_backward_weights = TemplateKernel(__file__, "implicit_gemm.cu", "backward_weights")
_pad = TemplateKernel(__file__, "implicit_gemm.cu", "pad")

_DEPTH, _VECTOR = 64, 8  # as in tensor_cores.cuh


class _Tile(NamedTuple):
    """A block's part of the result, and the other constants of tensor_cores.cuh."""

    rows: int
    columns: int
    threads: int
    stages: int
    unfinished: int
    warpgroups: bool

    def blocks(self, height: int, width: int) -> int:
        return ceil_div(height, self.rows) * ceil_div(width, self.columns)

    def shared_bytes(self, k_tiles: int) -> int:
        return min(self.stages, k_tiles) * (self.rows + self.columns) * _DEPTH * 2


class ImplicitGemm(Algorithm):
    """The kernels need NHWC with a multiple of 8 channels. Other arrays are copied to that form."""

    name = "implicit_gemm"
    concurrent = tensor_cores = True
    kernel_files = ("implicit_gemm.cu", "tensor_cores.cuh", "warpgroups.cuh")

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

    def settings(self, problem: ConvProblem) -> list[int]:
        return list(range(len(_tiles(problem))))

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
            shape = (k, c, *problem.kernel_size)
            return [
                x,
                y,
                Scratch((0,) if shape == problem.weight_shape else shape, problem.dtype, "NHWC"),
            ]
        if problem.direction == "backward_data":
            return [y, x, Scratch((c, k, *problem.kernel_size), problem.dtype, "NHWC")]
        parts = _parts(problem, _tiles(problem)[setting])
        return [x, y, Scratch((parts, k, *problem.kernel_size, c), FLOAT32)]

    def forward(self, problem: ConvProblem, setting: int, x: Array, w: Array, y: Array) -> None:
        x_stage, y_stage, w_stage = workspace.borrow("cuda", self.scratch(problem, setting))
        result = y_stage if y_stage.size else y
        _launch(_convolve, problem, setting, 1, _staged(x, x_stage), _staged(w, w_stage), result)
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
        operands = _staged(x, x_stage), _staged(dy, dy_stage)
        _launch(_backward_weights, problem, setting, len(partials), *operands, partials)
        k, c = dw.shape[:2]
        add_up(partials[:, :k, :, :, :c], dw.transpose(0, 2, 3, 1))


def _whole_vectors(channels: int) -> int:
    return ceil_div(channels, _VECTOR) * _VECTOR


def _staged(array: Array, stage: Array) -> Array:
    """Copy the array into `stage`, padded with zeros. If `stage` is empty, return the array."""
    if not stage.size:
        return backend.aligned(array)
    if stage.shape == array.shape:
        return backend.assign(stage, array)
    _pad(ceil_div(stage.size // _VECTOR, THREADS), array, stage)
    return stage


def _product(problem: ConvProblem) -> tuple[int, int, int]:
    """The height and the width of the matrix product's result, and the k-tiles in each sum."""
    k, c = map(_whole_vectors, problem.weight_shape[:2])
    taps = math.prod(problem.kernel_size)
    inputs, outputs = (math.prod(s) // s[1] for s in (problem.input_shape, problem.output_shape))
    height, width, depth = {
        "forward": (outputs, k, taps * c),
        "backward_data": (inputs, c, taps * k),
        "backward_weights": (k, taps * c, outputs),
    }[problem.direction]
    return height, width, ceil_div(depth, _DEPTH)


def _tiles(problem: ConvProblem) -> list[_Tile]:
    """The tile of each setting."""
    height, width, _ = _product(problem)
    rows, columns = (128 if size > 64 else 64 for size in (height, width))
    if not has_warpgroups():
        return [_Tile(rows, columns, 128, 3, 0, False)]
    threads = 128 if problem.direction == "backward_weights" else 2 * rows
    # Two such blocks fit on a multiprocessor, so one can multiply while the other waits.
    tiles = [_Tile(rows, columns, threads, 3, 0, True)]
    # A larger tile fetches less for each product. It is alone, so it leaves a product unfinished.
    if rows == 128 and width >= 256:
        tiles.append(_Tile(128, 256, 256, 4, 1, True))
    elif height >= 256 and columns == 64:
        tiles.append(_Tile(256, 64, 256, 4, 1, True))
    return tiles


def _parts(problem: ConvProblem, tile: _Tile) -> int:
    """Split-K: the number of partial sums of the weight gradient that should be fastest."""
    height, width, k_tiles = _product(problem)
    tiles = tile.blocks(height, width)
    at_once = devices.multiprocessors() * max(min(220 * 2**10 // tile.shared_bytes(k_tiles), 4), 1)

    def cost(parts: int) -> float:
        """In the time of one k-tile: each wave of blocks, and writing and adding their results."""
        blocks = tiles * parts
        return ceil_div(blocks, at_once) * (ceil_div(k_tiles, parts) + 4) + 12 * blocks / at_once

    return min(range(1, max(min(k_tiles // 4, 3 * at_once // tiles), 1) + 1), key=cost)


def _launch(
    kernel: TemplateKernel, problem: ConvProblem, setting: int, parts: int, *arrays: Array
) -> None:
    tile, (height, width, k_tiles) = _tiles(problem)[setting], _product(problem)
    # With few channels, one k-tile holds several taps, and so reads each pixel several times.
    rereads = arrays[0].shape[1] < _DEPTH
    constants = tile._asdict() | sliding_constants(problem) | {"rereads": rereads}
    grid, nbytes = (tile.blocks(height, width), parts), tile.shared_bytes(ceil_div(k_tiles, parts))
    kernel(grid, *arrays, shared_bytes=nbytes, **constants)
