"""Direct convolution on a CPU, with a tile of sums in vector registers. See its loops' file.

The lanes of a vector hold different images, as the threads of a GPU's warp could. All lanes then do
the same work for any filter, stride or number of channels.
"""

import functools
import itertools
import math
from pathlib import Path

import numpy as np

from dnnkit._util.units import ceil_div
from dnnkit.backend import Shape, dtypes, layouts
from dnnkit.kernels import compiled, threads, workspace
from dnnkit.kernels.compiled import calls
from dnnkit.kernels.conv.algorithm import Algorithm
from dnnkit.kernels.conv.problem import ConvProblem
from dnnkit.kernels.workspace import Scratch

Part = tuple[int | bytes, ...]  # the arguments of the loops that belong to one thread


class DirectSimd(Algorithm):
    name = "direct_simd"

    def refuses(self, problem: ConvProblem) -> str | None:
        if problem.device != "cpu":
            return "runs only on the CPU"
        if problem.groups != 1 or problem.dtype != dtypes.FLOAT32:
            return "needs float32 and one group"
        return (reason := compiled.wait()) and f"could not be compiled: {reason}"

    def scratch(self, problem: ConvProblem, setting: int) -> list[Scratch]:
        """For each thread: a block of x, a block of y, and partial sums of the weight gradient."""
        count, sizes = len(_parts(problem)), [_size(problem, "x") + _size(problem, "y")]
        sizes += [math.prod(problem.weight_shape)] * (problem.direction == "backward_weights")
        return [Scratch((count, size), problem.dtype) for size in sizes]

    def source(self) -> dict[str, str]:
        loops = Path(__file__).with_name("direct_simd_loops.py")
        return {loops.name: loops.read_text(encoding="utf-8")} | super().source()

    def forward(
        self, problem: ConvProblem, _: int, x: np.ndarray, w: np.ndarray, y: np.ndarray
    ) -> None:
        (packed,) = workspace.borrow("cpu", self.scratch(problem, 0))
        calls.call("product", _parts(problem), x, w, y, packed)

    def backward_data(
        self, problem: ConvProblem, _: int, dy: np.ndarray, w: np.ndarray, dx: np.ndarray
    ) -> None:
        """The same loops with other tables, and a row of weights for each channel and tap."""
        self.forward(problem, 0, dy, w.reshape(len(w), -1).T.copy(), dx)

    def backward_weights(
        self, problem: ConvProblem, _: int, x: np.ndarray, dy: np.ndarray, dw: np.ndarray
    ) -> None:
        packed, sums = workspace.borrow("cpu", self.scratch(problem, 0))
        sums.fill(0)
        calls.call("weight_gradient", _parts(problem), x, dy, sums, packed)
        dw[...] = sums.sum(axis=0).reshape(dw.shape)


def _block() -> int:
    return 2 * compiled.lanes()


def _parts(problem: ConvProblem) -> list[Part]:
    return _parts_for(problem, threads.count_for(calls.CHEAPER * problem.flops))


@functools.lru_cache(maxsize=256)
def _parts_for(problem: ConvProblem, count: int) -> list[Part]:
    """Each of at most `count` threads takes some blocks of images, and some channels of the result.

    Channels are divided only if there are too few blocks, because a block is then packed twice.
    """
    filters, channels, *kernel = problem.weight_shape
    taps, windows = math.prod(kernel), math.prod(problem.output_shape[2:])
    blocks = ceil_div(problem.input_shape[0], _block())
    by_block = threads.even_slices(blocks, min(count, blocks))
    divided = channels if problem.direction == "backward_data" else filters
    by_channel = threads.even_slices(divided, min(count // len(by_block), divided))

    parts, length = [], channels * taps  # of one filter
    for thread, (block, own) in enumerate(itertools.product(by_block, by_channel)):
        x_start = thread * (_size(problem, "x") + _size(problem, "y"))
        y_start, size = x_start + _size(problem, "x"), own.stop - own.start
        if problem.direction == "backward_data":
            tables = _tables(problem, "y", y_start) + _tables(problem, "x", x_start, own)
        else:
            tables = _tables(problem, "x", x_start) + _tables(problem, "y", y_start, own)
        matrix = {
            "forward": [own.start * length, size, length, True],
            "backward_data": [own.start * taps * filters, size * taps, filters, False],
            # Each thread has its own sums.
            "backward_weights": [(thread * filters + own.start) * length, size, length],
        }[problem.direction]
        parts.append((*matrix, windows, *tables, block.start, block.stop))
    return parts


def _packed_shape(problem: ConvProblem, side: str) -> Shape:
    return (problem.padded_shape if side == "x" else problem.output_shape)[1:]


def _size(problem: ConvProblem, side: str) -> int:
    """The numbers in a packed block. An odd length puts the channels in different cache sets."""
    channels, *size = _packed_shape(problem, side)
    return channels * (math.prod(size) | 1) * _block()


def _tables(problem: ConvProblem, side: str, start: int, own: slice = slice(None)) -> list[bytes]:
    """Where the loops find these channels of "x" or of "y", in a packed block at `start`.

    The three tables are what `copy` needs, the origin of each window, and each tap's place from it.
    """
    shape = problem.input_shape if side == "x" else problem.output_shape
    channels, size = range(shape[1])[own], _packed_shape(problem, side)[1:]
    step = _size(problem, side) // shape[1]  # from one packed channel to the next
    inside = places = _block() * np.arange(math.prod(size)).reshape(1, 1, *size)  # in one channel
    seen = [places]  # by each tap
    if side == "x":
        seen = [places[region] for _, region in problem.window.taps(problem.output_shape[2:])]
        inside = problem.window.cropped(places, shape)
    sizes, order = (*shape[:2], math.prod(shape[2:])), layouts.axis_order(problem.layout, 3)
    strides = [math.prod(sizes[a] for a in order[order.index(axis) + 1 :]) for axis in range(3)]
    packing = [start, step, len(channels), sizes[2], sizes[0], channels[0], *strides, *inside.flat]
    taps = [c * step + each.item(0) for c in range(len(channels)) for each in seen]
    taps += [0] * 3  # the weight gradient's last tile can pass the end
    return [np.array(table, np.int64).tobytes() for table in (packing, start + seen[0], taps)]
