"""im2col: convolution as one matrix product, which needs extra memory.

Copy every window of the input into a column. Each pixel is then stored once for every tap that
reads it, nine times for a 3×3 kernel. The rest is a matrix product, which BLAS does very fast:

    y = W · columns          d columns = Wᵀ · dy          dW = dy · columnsᵀ

This is the method of ops/convolution.py, with reused scratch arrays and a few images at a time.
"""

import math

from dnnkit import backend
from dnnkit.backend import Array
from dnnkit.kernels.conv.algorithm import Chunked, as_matrices, matrix_layout
from dnnkit.kernels.conv.problem import ConvProblem
from dnnkit.kernels.products import matmul
from dnnkit.kernels.windows import pad_into, slide, unpad_into
from dnnkit.kernels.workspace import Scratch


def im2col(problem: ConvProblem, x: Array, padded: Array, columns: Array) -> Array:
    """Fill `columns`, of shape (N, C · taps, *output), with the windows of `x`."""
    windows = slide(problem.window, pad_into(problem.window, x, padded), columns.shape[2:])
    backend.assign(columns.reshape(windows.shape), windows)  # (N, C, *kernel, *output)
    return columns


def col2im(problem: ConvProblem, columns: Array, padded: Array, dx: Array) -> None:
    """The transpose of `im2col`. A pixel copied to several columns sums their gradients."""
    size = columns.shape[2:]
    windows = columns.reshape(*dx.shape[:2], *problem.kernel_size, *size)
    backend.clear(padded)
    for tap, region in problem.window.taps(size):
        backend.assign(padded[region], windows[:, :, *tap], accumulate=True)
    unpad_into(problem.window, padded, dx)


class Im2col(Chunked):
    name = "im2col"
    tensor_cores = True

    def scratch(self, problem: ConvProblem, setting: int) -> list[Scratch]:
        p = problem.with_batch(setting)
        wide, layout = backend.accumulator(p.dtype), matrix_layout(p)
        narrow = p.dtype if p.device == "cuda" else wide  # only the GPU multiplies half formats
        # The operands of the product may have a half format. Its result does not.
        x_side = wide if p.direction == "backward_data" else narrow
        y_side = wide if p.direction == "forward" else narrow
        n, _, *size = p.output_shape
        arrays = [
            Scratch(p.padded_shape, x_side, layout),
            Scratch((n, p.input_shape[1] * math.prod(p.kernel_size), *size), x_side, layout),
            Scratch(p.output_shape, y_side, layout),
        ]
        if p.direction == "backward_weights":
            arrays.append(Scratch(p.weight_shape, wide))  # one chunk's partial sum of dw
        return arrays

    def forward(self, problem: ConvProblem, setting: int, x: Array, w: Array, y: Array) -> None:
        for chunk, (padded, columns, product) in self.chunks(problem, setting):
            windows = as_matrices(problem, im2col(problem, x[chunk], padded, columns))
            matmul(_filters(problem, w), windows, as_matrices(problem, product))
            backend.assign(y[chunk], product)

    def backward_data(
        self, problem: ConvProblem, setting: int, dy: Array, w: Array, dx: Array
    ) -> None:
        transposed = _filters(problem, w).swapaxes(1, 2)
        for chunk, (padded, columns, product) in self.chunks(problem, setting):
            gradient = as_matrices(problem, backend.assign(product, dy[chunk]))
            matmul(transposed, gradient, as_matrices(problem, columns))
            col2im(problem, columns, padded, dx[chunk])

    def backward_weights(
        self, problem: ConvProblem, setting: int, x: Array, dy: Array, dw: Array
    ) -> None:
        for chunk, (padded, columns, product, partial) in self.chunks(problem, setting):
            windows = as_matrices(problem, im2col(problem, x[chunk], padded, columns))
            gradient = as_matrices(problem, backend.assign(product, dy[chunk]))
            matmul(gradient, windows.swapaxes(1, 2), _filters(problem, partial))
            backend.assign(dw, partial, accumulate=chunk.start > 0)


def _filters(problem: ConvProblem, w: Array) -> Array:
    """View the weights with a filter in each row: (G, K / G, C / G · taps)."""
    return w.reshape(problem.groups, problem.out_channels // problem.groups, -1)
