"""Launching the two direct CUDA algorithms. Their .cu files explain how they work."""

import math

from dnnkit import backend
from dnnkit._util.units import ceil_div, format_shape
from dnnkit.backend import Array
from dnnkit.backend.cuda.loader import THREADS, TemplateKernel
from dnnkit.kernels import workspace
from dnnkit.kernels.conv.algorithm import Algorithm, needs_2d_on_gpu
from dnnkit.kernels.conv.problem import DIRECTIONS, ConvProblem, flipped_weights, sliding_constants
from dnnkit.kernels.partial_sums import add_up
from dnnkit.kernels.windows import window_constants
from dnnkit.kernels.workspace import Scratch

_thread_kernels = {name: TemplateKernel(__file__, "direct_thread.cu", name) for name in DIRECTIONS}
_convolve = TemplateKernel(__file__, "direct_tiled.cu", "convolve")
_backward_weights = TemplateKernel(__file__, "direct_tiled.cu", "backward_weights")


class DirectThread(Algorithm):
    name = "direct_thread"
    kernel_files = ("direct_thread.cu",)

    def refuses(self, problem: ConvProblem) -> str | None:
        return needs_2d_on_gpu(problem)

    def forward(self, problem: ConvProblem, setting: int, a: Array, b: Array, out: Array) -> None:
        kernel, window = _thread_kernels[problem.direction], window_constants(problem.window)
        kernel(ceil_div(out.size, THREADS), a, b, out, groups=problem.groups, **window)

    backward_data = backward_weights = forward  # the launch is the same; the kernel differs


class DirectTiled(Algorithm):
    """Its setting chooses the work per thread. More work gives more reuse, but fewer threads."""

    name = "direct_tiled"
    kernel_files = ("direct_tiled.cu",)

    _THREADS = 128
    _MOST_TAPS = 128  # the weight gradient keeps a sum for each in registers
    _TILES = ((4, 2), (8, 4))  # filters × pixels
    _POSITIONS = (8, 32)  # that a thread sums for the weight gradient

    def refuses(self, problem: ConvProblem) -> str | None:
        if reason := needs_2d_on_gpu(problem):
            return reason
        if math.prod(problem.kernel_size) > self._MOST_TAPS:
            kernel = format_shape(problem.kernel_size)
            return f"needs a kernel of at most {self._MOST_TAPS} taps; this is {kernel}"
        return None

    def settings(self, problem: ConvProblem) -> list[int]:
        return [0, 1]

    def scratch(self, problem: ConvProblem, setting: int) -> list[Scratch]:
        if problem.direction != "backward_weights":
            return []
        n, k, rows, columns = problem.output_shape
        wanted = ceil_div(n * rows * columns, self._THREADS * self._POSITIONS[setting])
        count = min(wanted, ceil_div(2048, k * problem.weight_shape[1] // 4 + 1))
        shape = (count, problem.groups, k // problem.groups, *problem.weight_shape[1:])
        return [Scratch(shape, backend.accumulator(problem.dtype))]

    def forward(self, problem: ConvProblem, setting: int, x: Array, w: Array, y: Array) -> None:
        self._convolve(problem, setting, x, w.reshape(problem.groups, -1, *w.shape[1:]), y)

    def backward_data(
        self, problem: ConvProblem, setting: int, dy: Array, w: Array, dx: Array
    ) -> None:
        flipped = flipped_weights(w.reshape(problem.groups, -1, *w.shape[1:]))
        self._convolve(problem, setting, dy, flipped, dx)

    def backward_weights(
        self, problem: ConvProblem, setting: int, x: Array, dy: Array, dw: Array
    ) -> None:
        (partials,) = workspace.borrow("cuda", self.scratch(problem, setting))
        count, groups, k, c, *kernel = partials.shape
        filters = _even_tile(k, max(80 // math.prod(kernel), 1))
        grid = (ceil_div(k, filters) * c, count, groups)
        window = window_constants(problem.window)
        _backward_weights(grid, x, dy, partials, threads=self._THREADS, filters=filters, **window)
        add_up(partials.reshape(count, *dw.shape), dw)

    def _convolve(self, problem: ConvProblem, setting: int, x: Array, w: Array, y: Array) -> None:
        groups, k = w.shape[:2]
        n, _, rows, columns = y.shape
        filters, pixels = map(_even_tile, (k, columns), self._TILES[setting])
        tiles = n * rows * ceil_div(columns, pixels)
        grid = (ceil_div(tiles, self._THREADS), ceil_div(k, filters), groups)
        constants = sliding_constants(problem) | {"filters": filters, "pixels": pixels}
        _convolve(grid, x, w, y, threads=self._THREADS, **constants)


def _even_tile(size: int, most: int) -> int:
    """The tile length up to `most` that wastes least. For 6 filters it is 3, and not 4."""
    return ceil_div(size, ceil_div(size, most))
