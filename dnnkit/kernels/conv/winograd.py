"""Winograd's minimal filtering: fewer multiplications, but larger rounding errors.

Convolving is multiplying polynomials, and polynomials multiply point by point. So evaluate a tile
d of the input and a 3×3 filter g at a few points, multiply there, and interpolate back:

    y = Aᵀ [ (G g Gᵀ) ⊙ (Bᵀ d B) ] A

An m×m tile of output then costs (m + 2)² multiplications instead of 9m²: 2.25 times fewer for
m = 2, and 4 times fewer for m = 4. The transforms cost time for each channel, and the saving
comes for each pair of channels, so this is fastest when there are many channels. A larger tile
needs points further from zero, and their powers magnify rounding errors. (Lavin and Gray, 2016.)
"""

import functools
from collections.abc import Callable
from dataclasses import replace

import numpy as np
from numpy.polynomial import polynomial

from dnnkit import backend
from dnnkit._util.units import ceil_div, format_shape
from dnnkit.backend import Array
from dnnkit.kernels import threads
from dnnkit.kernels.conv.algorithm import Chunked
from dnnkit.kernels.conv.problem import ConvProblem, flipped_weights, flipped_window
from dnnkit.kernels.products import matmul
from dnnkit.kernels.windows import pad_into, slide
from dnnkit.kernels.workspace import Scratch
from dnnkit.ops.window import Window

_POINTS = {2: (0, 1, -1), 4: (0, 1, -1, 2, -0.5)}  # and the point at infinity
_CACHE_BYTES = 4 * 2**20


def matrices(tile: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Aᵀ, G and Bᵀ for one axis."""

    def evaluation(terms: int) -> np.ndarray:
        """Coefficients → values. A polynomial's value "at infinity" is its last coefficient."""
        return np.vstack([polynomial.polyvander(_POINTS[tile], terms - 1), np.eye(terms)[-1]])

    return evaluation(tile).T, evaluation(3), np.linalg.inv(evaluation(tile + 2)).T


@functools.cache
def _transforms(tile: int, dtype: np.dtype, device: str) -> list[Array]:
    """The matrices for flattened tiles: M d Mᵀ is one product with the Kronecker square of M."""
    return [backend.to_device(np.kron(m, m).astype(dtype), device) for m in matrices(tile)]


class Winograd(Chunked):
    """F(m×m, 3×3), where `tile` is m: 2 or 4."""

    def __init__(self, tile: int) -> None:
        self.tile = tile
        self.name = f"winograd{tile}"

    def refuses(self, problem: ConvProblem) -> str | None:
        if problem.kernel_size != (3, 3) or problem.stride != (1, 1):
            kernel, stride = format_shape(problem.kernel_size), format_shape(problem.stride)
            return f"needs a 3×3 kernel at stride 1; this is {kernel} at stride {stride}"
        if problem.dilation != (1, 1):
            return f"needs dilation 1; this is {format_shape(problem.dilation)}"
        if problem.groups != 1:
            return f"needs one group; this has {problem.groups}"
        return None

    def flops(self, problem: ConvProblem) -> float:
        return problem.flops * (self.tile + 2) ** 2 / (9 * self.tile**2)

    def scratch(self, problem: ConvProblem, setting: int) -> list[Scratch]:
        p = _as_forward(problem) if problem.direction == "backward_data" else problem
        n, c, k, m = setting, p.input_shape[1], p.out_channels, self.tile
        rows, columns = (ceil_div(size, m) for size in p.output_shape[2:])
        wide, points, tiles = backend.accumulator(p.dtype), (m + 2) ** 2, rows * columns * n
        return [
            Scratch((9, k, c), wide),  # g
            Scratch((points, k, c), wide),  # u = G g Gᵀ
            Scratch((n, c, rows * m + 2, columns * m + 2), wide, "CHWN"),  # padded input
            Scratch((points, c, tiles), wide),  # d: overlapping input tiles
            Scratch((points, c, tiles), wide),  # v = Bᵀ d B
            Scratch((points, k, tiles), wide),  # u ⊙ v, summed over the input channels
            Scratch((m * m, k, tiles), wide),  # output tiles
            Scratch((n, k, rows * m, columns * m), wide, "CHWN"),  # the tiles laid side by side
        ]

    def forward(self, problem: ConvProblem, setting: int, x: Array, w: Array, y: Array) -> None:
        for chunk, (g, u, padded, d, v, uv, tiles, whole) in self.chunks(problem, setting):
            if chunk.start == 0:  # g and u are first in the workspace, so later chunks reuse them
                _by_channel(self._transform_filters, problem, w.swapaxes(0, 1), g, u)
            _by_channel(self._transform_input, problem, x[chunk], padded, d, v)
            matmul(u, v, uv)  # at each point, (K, C) @ (C, tiles)
            _by_channel(self._transform_output, problem, uv, tiles, whole, y[chunk])

    def backward_data(
        self, problem: ConvProblem, setting: int, dy: Array, w: Array, dx: Array
    ) -> None:
        self.forward(_as_forward(problem), setting, dy, flipped_weights(w), dx)

    def backward_weights(
        self, problem: ConvProblem, setting: int, x: Array, dy: Array, dw: Array
    ) -> None:
        """Forward is a chain of linear maps from g to y. Apply their transposes in reverse."""
        for chunk, (dg, du, padded, d, v, duv, tiles, whole) in self.chunks(problem, setting):
            _by_channel(self._transform_input, problem, x[chunk], padded, d, v)
            _by_channel(self._transform_gradient, problem, dy[chunk], whole, tiles, duv)
            matmul(duv, v.swapaxes(1, 2), du)  # at each point, (K, tiles) @ (tiles, C)
            _transform(self._matrices(problem)[1].T, du, dg)
            partial = dg.reshape(3, 3, *dw.shape[:2]).transpose(2, 3, 0, 1)
            backend.assign(dw, partial, accumulate=chunk.start > 0)

    def _matrices(self, problem: ConvProblem) -> list[Array]:
        return _transforms(self.tile, backend.accumulator(problem.dtype), problem.device)

    def _transform_filters(self, problem: ConvProblem, w: Array, g: Array, u: Array) -> None:
        backend.assign(g.reshape(3, 3, *g.shape[1:]), w.transpose(2, 3, 1, 0))
        _transform(self._matrices(problem)[1], g, u)

    def _transform_input(
        self, problem: ConvProblem, x: Array, padded: Array, d: Array, v: Array
    ) -> None:
        tiles = self._tiles_of(pad_into(problem.window, x, padded), self.tile + 2)
        backend.assign(d.reshape(tiles.shape), tiles)
        _transform(self._matrices(problem)[2], d, v)

    def _transform_output(
        self, problem: ConvProblem, uv: Array, tiles: Array, whole: Array, y: Array
    ) -> None:
        _transform(self._matrices(problem)[0], uv, tiles)
        places = self._tiles_of(whole, self.tile)
        backend.assign(places, tiles.reshape(places.shape))
        backend.assign(y, whole[:, :, : y.shape[2], : y.shape[3]])

    def _transform_gradient(
        self, problem: ConvProblem, dy: Array, whole: Array, tiles: Array, duv: Array
    ) -> None:
        backend.assign(backend.clear(whole)[:, :, : dy.shape[2], : dy.shape[3]], dy)
        places = self._tiles_of(whole, self.tile)
        backend.assign(tiles.reshape(places.shape), places)
        _transform(self._matrices(problem)[0].T, tiles, duv)

    def _tiles_of(self, images: Array, side: int) -> Array:
        """View (N, C, H, W) as tiles, one every m pixels: (side, side, C, rows, columns, N)."""
        window = Window((side, side), (self.tile, self.tile), (1, 1), ((0, 0), (0, 0)))
        tiles = slide(window, images, window.output_size(images.shape[2:]))
        return tiles.transpose(2, 3, 1, 4, 5, 0)


def _by_channel(transform: Callable[..., None], problem: ConvProblem, *arrays: Array) -> None:
    """A transform treats each channel, on axis 1 of every array, separately from the others.

    So a CPU's threads divide the channels, and each takes only as many as fit in the cache.
    """
    channels, nbytes = arrays[0].shape[1], sum(array.nbytes for array in arrays)
    step = ceil_div(channels * _CACHE_BYTES, nbytes)

    def work(part: slice) -> None:
        for c in range(part.start, part.stop, step):
            transform(problem, *(array[:, c : min(c + step, part.stop)] for array in arrays))

    if problem.device == "cuda":
        transform(problem, *arrays)
    else:
        threads.parallel_for(work, channels, threads.FLOPS_A_BYTE * nbytes)


def _transform(matrix: Array, source: Array, target: Array) -> None:
    """Apply a transform to every tile at once."""
    rows, columns = matrix.shape
    matmul(matrix, source.reshape(columns, -1), target.reshape(rows, -1))


def _as_forward(problem: ConvProblem) -> ConvProblem:
    """Backward-data at stride 1, as the forward convolution from dy to dx."""
    return replace(
        problem,
        direction="forward",
        input_shape=problem.output_shape,
        out_channels=problem.input_shape[1],
        window=flipped_window(problem.window),
    )
