"""im2col along the rows only: the same product, for a fraction of the copying.

Unfold each row of the input into a *strip* of shape (C · S, Q · N), and stack the strips. The R
strips that an output row needs then lie one after another, and are its im2col matrix as they stand.
So a pixel is copied S times instead of R · S, and each product is small enough to stay in the
cache. That pays on a CPU when channels are few. (Cho and Brand, 2017.)
"""

import numpy as np
from numpy.lib.stride_tricks import as_strided

from dnnkit import backend
from dnnkit.backend import workspace
from dnnkit.backend.workspace import Scratch
from dnnkit.ops.conv.algorithm import Algorithm
from dnnkit.ops.conv.problem import ConvProblem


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
            "backward_data": (height + r - 1, k, q, n),  # dy, spread out and padded
            "backward_weights": (q if setting else 1, k, r * c * s),  # one row's shares of dw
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
        columns = _unfold(problem, x, padded, strips)
        filters = w.transpose(0, 2, 1, 3).reshape(len(w), -1)  # (K, R · C · S)
        backend.matmul(filters, _split(columns, setting), _split(_by_row(y), setting))

    def backward_data(
        self, problem: ConvProblem, setting: int, dy: np.ndarray, w: np.ndarray, dx: np.ndarray
    ) -> None:
        """A strip's gradient comes from the R rows of dy that read it, the last of them first."""
        padded, strips, rows = workspace.borrow("cpu", self.scratch(problem, setting))
        (k, c, r, s), (down, across) = w.shape, problem.stride
        backend.clear(rows)[r - 1 :: down][: dy.shape[2]] = _by_row(dy)
        filters = w[:, :, ::-1].transpose(1, 3, 2, 0).reshape(c * s, r * k)
        gradients = _stacked(rows, r, 1, len(strips))
        backend.matmul(filters, _split(gradients, setting), _split(strips, setting))
        backend.clear(padded)
        for tap in range(s):
            _by_row(padded)[:, :, tap::across][:, :, : dy.shape[3]] += strips[:, tap::s]
        problem.window.unpad(padded, dx)

    def backward_weights(
        self, problem: ConvProblem, setting: int, x: np.ndarray, dy: np.ndarray, dw: np.ndarray
    ) -> None:
        padded, strips, shares = workspace.borrow("cpu", self.scratch(problem, setting))
        columns, (k, c, r, s) = _unfold(problem, x, padded, strips), dw.shape
        dw.fill(0)
        for a, b in zip(_split(_by_row(dy), setting), _split(columns, setting), strict=True):
            backend.matmul(a, b.swapaxes(1, 2), shares)
            dw += shares.sum(axis=0).reshape(k, r, c, s).transpose(0, 2, 1, 3)


def _by_row(images: np.ndarray) -> np.ndarray:
    """View (N, C, H, W) as (H, C, W, N)."""
    return images.transpose(2, 1, 3, 0)


def _unfold(
    problem: ConvProblem, x: np.ndarray, padded: np.ndarray, strips: np.ndarray
) -> np.ndarray:
    """Fill the strips, and view them as each output row's im2col matrix: (P, R · C · S, Q, N)."""
    (r, s), (down, across), (p, q) = problem.kernel_size, problem.stride, problem.output_shape[2:]
    rows = _by_row(problem.window.pad(x, padded))
    for tap in range(s):
        strips[:, tap::s] = rows[:, :, tap::across][:, :, :q]
    return _stacked(strips, r, down, p)


def _stacked(rows: np.ndarray, together: int, step: int, count: int) -> np.ndarray:
    """View `count` overlapping runs of rows, each as one taller row."""
    shape = (count, together * rows.shape[1], *rows.shape[2:])
    return as_strided(rows, shape, (step * rows.strides[0], *rows.strides[1:]))


def _split(rows: np.ndarray, by_pixel: int) -> np.ndarray:
    """View (P, M, Q, N) as matrices: (P, Q, M, N), or (P, 1, M, Q · N)."""
    return rows.swapaxes(1, 2) if by_pixel else rows.reshape(len(rows), 1, rows.shape[1], -1)
