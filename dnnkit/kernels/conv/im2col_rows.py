"""im2col along the rows only: the same product, with much less copying.

Unfold each row of the input into a *strip* of shape (C · S, Q · N), and stack the strips. The R
strips that an output row needs are then adjacent in memory, and form its im2col matrix.
So a pixel is copied S times instead of R · S, and each product is small enough to stay in the
cache. This is fast on a CPU when there are few channels. (Cho and Brand, 2017.)

Each core takes a *band* of the image, and does both the copying and the products for it.
"""

import numpy as np
from numpy.lib.stride_tricks import as_strided, sliding_window_view

from dnnkit import backend
from dnnkit.kernels import threads, workspace
from dnnkit.kernels.conv.algorithm import Algorithm
from dnnkit.kernels.conv.problem import ConvProblem
from dnnkit.kernels.products import matmul
from dnnkit.kernels.windows import pad_into, unpad_into
from dnnkit.kernels.workspace import Scratch


class Im2colRows(Algorithm):
    """Its setting is the size of one product: 0 for a row of the output, 1 for a single pixel."""

    name = "im2col_rows"

    def refuses(self, problem: ConvProblem) -> str | None:
        if problem.device != "cpu":
            return "runs only on the CPU"
        if len(problem.kernel_size) != 2 or problem.groups != 1 or max(problem.dilation) > 1:
            return "needs two spatial axes, one group and no dilation"
        if problem.layout != "CHWN" or backend.is_half(problem.dtype):
            return f"needs float32 or float64 in CHWN; this is {problem.dtype} in {problem.layout}"
        return None

    def settings(self, problem: ConvProblem) -> list[int]:
        return [0, 1]

    def scratch(self, problem: ConvProblem, setting: int) -> list[Scratch]:
        (n, c, height, _), (_, k, _, q) = problem.padded_shape, problem.output_shape
        r, s = problem.kernel_size
        third = {
            "forward": (0,),
            "backward_data": (
                height + r - 1,
                k,
                q,
                n,
            ),  # dy, with zeros between and around its rows
            "backward_weights": (q, r * c * s, k),  # partial sums of dw, one for each product
        }[problem.direction]
        return [
            Scratch(problem.padded_shape, problem.dtype, "CHWN"),
            Scratch((height, c * s, q, n), problem.dtype),  # the strips
            Scratch(third, problem.dtype),
        ]

    def forward(
        self, problem: ConvProblem, setting: int, x: np.ndarray, w: np.ndarray, y: np.ndarray
    ) -> None:
        padded, strips, _ = workspace.borrow("cpu", self.scratch(problem, setting))
        padded = pad_into(problem.window, x, padded) if problem.window.pads else x
        filters = w.transpose(0, 2, 1, 3).reshape(len(w), -1)  # (K, R · C · S)

        def convolve(band: slice) -> None:
            columns = _split(_unfold(problem, padded, strips, band), setting)
            matmul(filters, columns, _split(_by_row(y)[:, :, band], setting))

        threads.parallel_for(convolve, y.shape[3], problem.flops)

    def backward_data(
        self, problem: ConvProblem, setting: int, dy: np.ndarray, w: np.ndarray, dx: np.ndarray
    ) -> None:
        """A strip's gradient comes from the R rows of dy that read it, in reverse order."""
        padded, strips, rows = workspace.borrow("cpu", self.scratch(problem, setting))
        (k, c, r, s), (down, across) = w.shape, problem.stride
        backend.clear(rows)[r - 1 :: down][: dy.shape[2]] = _by_row(dy)
        filters = w[:, :, ::-1].transpose(1, 3, 2, 0).reshape(c * s, r * k)
        gradients = _split(_stacked(rows, r, 1, len(strips)), setting)

        def fold(band: slice) -> None:
            matmul(filters, gradients[band], _split(strips[band], setting))
            sums = backend.clear(_by_row(padded)[band])
            for tap in range(s):
                sums[:, :, tap::across][:, :, : dy.shape[3]] += strips[band, tap::s]

        threads.parallel_for(fold, len(strips), problem.flops)
        unpad_into(problem.window, padded, dx)

    def backward_weights(
        self, problem: ConvProblem, setting: int, x: np.ndarray, dy: np.ndarray, dw: np.ndarray
    ) -> None:
        padded, strips, partials = workspace.borrow("cpu", self.scratch(problem, setting))
        padded = pad_into(problem.window, x, padded) if problem.window.pads else x
        k, c, r, s = dw.shape

        def correlate(band: slice) -> np.ndarray:
            columns = _split(_unfold(problem, padded, strips, band), setting)
            gradients = _split(_by_row(dy)[:, :, band], setting).swapaxes(2, 3)
            # Multiply as many rows as fit in one call: between calls, threads wait for the GIL.
            products = partials[band].reshape(-1, columns.shape[1], *partials.shape[1:])
            total = np.zeros_like(partials[0])
            for row in range(0, len(columns), len(products)):
                a, b = columns[row : row + len(products)], gradients[row : row + len(products)]
                total += np.matmul(a, b, out=products[: len(a)]).sum(axis=(0, 1))
            return total

        total = np.sum(threads.parallel_for(correlate, dy.shape[3], problem.flops), axis=0)
        dw[...] = total.reshape(r, c, s, k).transpose(3, 1, 0, 2)


def _by_row(images: np.ndarray) -> np.ndarray:
    """View (N, C, H, W) as (H, C, W, N)."""
    return images.transpose(2, 1, 3, 0)


def _unfold(
    problem: ConvProblem, padded: np.ndarray, strips: np.ndarray, band: slice
) -> np.ndarray:
    """Fill a band of the strips, and view it as each output row's matrix: (P, R · C · S, Q, N)."""
    (r, s), (down, across), p = problem.kernel_size, problem.stride, problem.output_shape[2]
    windows = sliding_window_view(_by_row(padded), s, axis=2)[:, :, ::across]  # (H, C, Q, N, S)
    taps = strips.reshape(len(strips), -1, s, *strips.shape[2:])  # (H, C, S, Q, N)
    taps[:, :, :, band] = np.moveaxis(windows[:, :, band], 4, 2)
    return _stacked(strips[:, :, band], r, down, p)


def _stacked(rows: np.ndarray, together: int, step: int, count: int) -> np.ndarray:
    """View `count` overlapping groups of rows, each as one taller row."""
    shape = (count, together * rows.shape[1], *rows.shape[2:])
    return as_strided(rows, shape, (step * rows.strides[0], *rows.strides[1:]))


def _split(rows: np.ndarray, by_pixel: int) -> np.ndarray:
    """View (P, M, Q, N) as matrices: (P, Q, M, N), or (P, 1, M, Q · N)."""
    return rows.swapaxes(1, 2) if by_pixel else rows.reshape(len(rows), 1, rows.shape[1], -1)
