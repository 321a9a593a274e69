"""The epilogue on a CPU, as loops that Numba compiles: bias or batch norm, ReLU and max pooling.

Arrays are (C, H, W, N), so each innermost loop goes along the batch, and Numba vectorises it. One
call does all the work for some channels, while each channel is in the cache.
"""

from numba import float32, uint8

from dnnkit.kernels.compiled.build import inline, kernel
from dnnkit.kernels.compiled.simd import Bytes, Floats

OFF = 255  # in `argmax`: the ReLU blocks this output's gradient
RUN = 1024  # so many numbers are summed in float32, before the sum goes into a float64


@inline
def _place(i: int, j: int, tap: int, width: int, rows: int, columns: int) -> int:
    """The number of a pixel in the window of output (i, j). `width` counts outputs."""
    return ((i * rows + tap // columns) * width + j) * columns + tap % columns


@kernel
def statistics(x: Floats, mean: Floats, variance: Floats, size: int, start: int, stop: int) -> None:
    """Two passes, because E[x²] − E[x]² would subtract two large and nearly equal numbers."""
    for c in range(start, stop):
        first = second = 0.0
        for begin in range(c * size, (c + 1) * size, RUN):
            part = float32(0)
            for i in range(begin, min(begin + RUN, (c + 1) * size)):
                part += x[i]
            first += part
        centre = mean[c] = float32(first / size)
        for begin in range(c * size, (c + 1) * size, RUN):
            part = float32(0)
            for i in range(begin, min(begin + RUN, (c + 1) * size)):
                part += (x[i] - centre) * (x[i] - centre)
            second += part
        variance[c] = second / size


@kernel
def epilogue_forward(
    x: Floats, mean: Floats, scale: Floats, shift: Floats, y: Floats, argmax: Bytes, relu: int,
    height: int, width: int, batch: int, rows: int, columns: int, start: int, stop: int,
) -> None:  # fmt: skip
    """y = the largest (x − mean) · scale + shift in each window of `rows` × `columns`."""
    # A ReLU is one more value in the window: 0.
    lowest, nobody = (float32(0), uint8(OFF)) if relu else (float32(-1e999), uint8(0))
    for c in range(start, stop):
        m, a, b = mean[c], scale[c], shift[c]
        for i in range(c * height, (c + 1) * height):
            for j in range(width):
                to = (i * width + j) * batch
                for n in range(to, to + batch):
                    y[n], argmax[n] = lowest, nobody
                for tap in range(rows * columns):
                    at = _place(i, j, tap, width, rows, columns) * batch
                    for n in range(batch):
                        value, best, winner = (x[at + n] - m) * a + b, y[to + n], argmax[to + n]
                        wins = (value > best) | (value != value)
                        # Without the + 0, this would be a masked store, which is slow on AMD.
                        y[to + n] = (value if wins else best) + float32(0)
                        argmax[to + n] = uint8(tap) if wins else winner


@kernel
def epilogue_backward(
    dy: Floats, argmax: Bytes, x: Floats, mean: Floats, invstd: Floats, scale: Floats,
    dx: Floats, dgamma: Floats, dbeta: Floats, has_norm: int, from_batch: int,
    height: int, width: int, batch: int, rows: int, columns: int, start: int, stop: int,
) -> None:  # fmt: skip
    """The formula is that of `batch_norm_backward` in ops/normalisation.py."""
    size = height * rows * width * columns * batch
    for c in range(start, stop):
        m, a, sum_dy, sum_product = mean[c], scale[c], 0.0, 0.0
        for i in range(c * height, (c + 1) * height):
            for j in range(width):
                to = (i * width + j) * batch
                for tap in range(rows * columns):
                    at = _place(i, j, tap, width, rows, columns) * batch
                    first = second = float32(0)
                    for n in range(batch):
                        gradient = dy[to + n]
                        gradient = gradient if argmax[to + n] == uint8(tap) else float32(0)
                        first += gradient
                        if has_norm:  # a bias needs no x, which saves reading it
                            second += gradient * (x[at + n] - m)
                        dx[at + n] = gradient * a
                    sum_dy, sum_product = sum_dy + first, sum_product + second
        dbeta[c], dgamma[c] = sum_dy, sum_product * invstd[c]
        if from_batch:  # x also changed the mean and the variance
            offset, slope = float32(a * sum_dy / size), float32(a * invstd[c] * dgamma[c] / size)
            for i in range(c * size, (c + 1) * size):
                dx[i] -= offset + slope * (x[i] - m)
