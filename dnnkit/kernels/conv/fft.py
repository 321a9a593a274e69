"""FFT convolution: in the frequency domain, a convolution is a product at each frequency.

With capitals for spectra and * for the complex conjugate, at each frequency

    Y = X · W*          dX = dY · W          dW = X · dY*

Each is a small matrix product over channels or images. The cost does not depend on the kernel's
size, so this is fastest for large kernels. It needs much memory, because every filter is padded to
the size of an image. A stride saves nothing: all positions are computed, and most are discarded.
"""

import itertools
import math

import numpy as np

from dnnkit import backend
from dnnkit.backend import Array, Shape
from dnnkit.backend.cuda.capture import keep_alive
from dnnkit.kernels.conv.algorithm import Chunked
from dnnkit.kernels.conv.problem import ConvProblem
from dnnkit.kernels.products import matmul
from dnnkit.kernels.windows import pad_into, unpad_into
from dnnkit.kernels.workspace import Scratch


class Fft(Chunked):
    name = "fft"

    def flops(self, problem: ConvProblem) -> float:
        pairs = problem.input_shape[0] * math.prod(problem.weight_shape[:2])
        return 8 * pairs * _frequencies(problem)  # a complex product and sum is 8 operations

    def scratch(self, problem: ConvProblem, setting: int) -> list[Scratch]:
        real = backend.accumulator(problem.dtype)
        spectral = np.promote_types(real, np.complex64)
        stack = _frequencies(problem) * problem.groups
        k, c = problem.out_channels // problem.groups, problem.weight_shape[1]
        return [
            Scratch((stack, k, c), spectral),  # W
            Scratch((stack, setting, c), spectral),  # X
            Scratch((stack, setting, k), spectral),  # Y
        ]

    def workspace(self, problem: ConvProblem, setting: int) -> int:
        """The FFT library makes arrays of its own: a transform's input, middle stage and output."""
        largest = max(scratch.nbytes for scratch in self.scratch(problem, setting))
        return super().workspace(problem, setting) + 3 * largest

    def forward(self, problem: ConvProblem, setting: int, x: Array, w: Array, y: Array) -> None:
        for chunk, (ws, xs, ys) in self.chunks(problem, setting):
            if chunk.start == 0:  # ws is first in the workspace, so later chunks reuse it
                _transform_filters(problem, w, ws)
                backend.namespace(ws).conjugate(ws, out=ws)
            _transform_input(problem, x[chunk], xs)
            matmul(xs, ws.swapaxes(1, 2), ys)  # (N, C) @ (C, K)
            grid = _inverse(problem, _as_images(problem, ys))
            backend.assign(y[chunk], _every(problem.stride, _join_groups(grid), y.shape))
            del grid

    def backward_data(
        self, problem: ConvProblem, setting: int, dy: Array, w: Array, dx: Array
    ) -> None:
        for chunk, (ws, xs, ys) in self.chunks(problem, setting):
            if chunk.start == 0:
                _transform_filters(problem, w, ws)
            _transform(
                problem, _spread(problem, dy[chunk], problem.stride), _as_images(problem, ys)
            )
            matmul(ys, ws, xs)  # (N, K) @ (K, C)
            unpad_into(
                problem.window, _join_groups(_inverse(problem, _as_images(problem, xs))), dx[chunk]
            )

    def backward_weights(
        self, problem: ConvProblem, setting: int, x: Array, dy: Array, dw: Array
    ) -> None:
        for chunk, (ws, xs, ys) in self.chunks(problem, setting):
            _transform_input(problem, x[chunk], xs)
            _transform(
                problem, _spread(problem, dy[chunk], problem.stride), _as_images(problem, ys)
            )
            backend.namespace(ys).conjugate(ys, out=ys)
            matmul(ys.swapaxes(1, 2), xs, ws)  # (K, N) @ (N, C)
            grid = _inverse(problem, _as_filters(problem, ws))
            grid = grid.reshape(*dw.shape[:2], *grid.shape[3:])
            backend.assign(dw, _every(problem.dilation, grid, dw.shape), accumulate=chunk.start > 0)
            del grid


def _fft_size(problem: ConvProblem) -> Shape:
    """The size of the transforms: at least the padded image's, with only the factors 2, 3 and 5."""

    def has_small_factors(length: int) -> bool:
        return pow(2 * 3 * 5, length, length) == 0

    sizes = problem.padded_shape[2:]
    return tuple(next(filter(has_small_factors, itertools.count(size))) for size in sizes)


def _frequencies(problem: ConvProblem) -> int:
    """Half of a real signal's spectrum mirrors the other half, and is left out."""
    *others, last = _fft_size(problem)
    return math.prod(others) * (last // 2 + 1)


def _zeros(problem: ConvProblem, like: Array) -> Array:
    shape = (*like.shape[:2], *_fft_size(problem))
    return backend.zeros(shape, backend.accumulator(problem.dtype), problem.device)


def _every(step: Shape, grid: Array, shape: Shape) -> Array:
    """A view of the given shape that takes every step-th position of the grid."""
    return grid[:, :, *(slice(0, n * s, s) for n, s in zip(shape[2:], step, strict=True))]


def _spread(problem: ConvProblem, array: Array, step: Shape) -> Array:
    """The array in a grid of zeros, with its elements `step` apart."""
    grid = _zeros(problem, array)
    backend.assign(_every(step, grid, array.shape), array)
    return grid


def _as_filters(problem: ConvProblem, stack: Array) -> Array:
    """View a stack of matrices (F · G, A, B) as (G, A, B, F)."""
    return stack.reshape(-1, problem.groups, *stack.shape[1:]).transpose(1, 2, 3, 0)


def _as_images(problem: ConvProblem, stack: Array) -> Array:
    """View a stack of matrices (F · G, N, C / G) as (N, G, C / G, F)."""
    return _as_filters(problem, stack).swapaxes(0, 1)


def _join_groups(grid: Array) -> Array:
    """(N, G, C / G, *size) → (N, C, *size)."""
    return grid.reshape(len(grid), -1, *grid.shape[3:])


def _transform_input(problem: ConvProblem, x: Array, xs: Array) -> None:
    _transform(problem, pad_into(problem.window, x, _zeros(problem, x)), _as_images(problem, xs))


def _transform_filters(problem: ConvProblem, w: Array, ws: Array) -> None:
    _transform(problem, _spread(problem, w, problem.dilation), _as_filters(problem, ws))


def _transform(problem: ConvProblem, grid: Array, spectrum: Array) -> None:
    # Three orthonormal transforms leave the result √size too small. Each operand gets size^(1/4).
    result = _library_fft(problem, "rfftn", grid).reshape(spectrum.shape)
    backend.namespace(result).multiply(result, math.prod(_fft_size(problem)) ** 0.25, spectrum)


def _inverse(problem: ConvProblem, spectrum: Array) -> Array:
    unflattened = spectrum.reshape(*spectrum.shape[:3], *_fft_size(problem)[:-1], -1)
    return _library_fft(problem, "irfftn", backend.convert(unflattened, layout="NCHW"))


def _library_fft(problem: ConvProblem, function: str, array: Array) -> Array:
    """Orthonormal, because with any other scaling NumPy converts float32 to float64 and back."""
    fft, size = backend.namespace(array).fft, _fft_size(problem)
    axes = tuple(range(array.ndim))[-len(size) :]
    result = getattr(fft, function)(array, size, axes, norm="ortho")
    if problem.device == "cuda":  # CuPy may drop a cuFFT plan that a CUDA graph still uses
        keep_alive(*(node.plan for _, node in fft.config.get_plan_cache()))
    return result
