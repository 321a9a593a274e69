"""Direct convolution in array code: the definition, one tap at a time.

Each tap of the kernel reads a shifted slice of the input, and multiplies its channels by one small
matrix. This needs little memory, but passes over the whole result once for every tap. Find runs it
in float64 as the reference for the other algorithms.
"""

from dnnkit import backend
from dnnkit.backend import Array, Shape
from dnnkit.kernels.conv.algorithm import Chunked, as_matrices, matrix_layout
from dnnkit.kernels.conv.problem import ConvProblem
from dnnkit.kernels.products import matmul
from dnnkit.kernels.windows import pad_into, unpad_into
from dnnkit.kernels.workspace import Scratch


class Direct(Chunked):
    name = "direct"

    def scratch(self, problem: ConvProblem, setting: int) -> list[Scratch]:
        p = problem.with_batch(setting)
        wide, layout = backend.accumulator(p.dtype), matrix_layout(p)
        n, k, *size = p.output_shape
        return [
            Scratch(p.padded_shape, wide, layout),  # padded
            Scratch((n, p.input_shape[1], *size), wide, layout),  # shifted: what one tap reads
            Scratch(p.output_shape, wide, layout),  # product
            Scratch(p.output_shape, wide, layout),  # total
            Scratch((p.groups, k // p.groups, p.weight_shape[1]), wide),  # w_tap: one tap's weights
        ]

    def forward(self, problem: ConvProblem, setting: int, x: Array, w: Array, y: Array) -> None:
        for chunk, (padded, shifted, product, total, w_tap) in self.chunks(problem, setting):
            pad_into(problem.window, x[chunk], padded)
            backend.clear(total)
            for tap, region in problem.window.taps(y.shape[2:]):
                backend.assign(shifted, padded[region])
                backend.assign(w_tap, _at_tap(problem, w, tap))
                matmul(w_tap, as_matrices(problem, shifted), as_matrices(problem, product))
                backend.assign(total, product, accumulate=True)
            backend.assign(y[chunk], total)

    def backward_data(
        self, problem: ConvProblem, setting: int, dy: Array, w: Array, dx: Array
    ) -> None:
        for chunk, (padded, shifted, product, _, w_tap) in self.chunks(problem, setting):
            gradient = as_matrices(problem, backend.assign(product, dy[chunk]))
            backend.clear(padded)
            for tap, region in problem.window.taps(dy.shape[2:]):
                backend.assign(w_tap, _at_tap(problem, w, tap))
                matmul(w_tap.swapaxes(1, 2), gradient, as_matrices(problem, shifted))
                backend.assign(padded[region], shifted, accumulate=True)
            unpad_into(problem.window, padded, dx[chunk])

    def backward_weights(
        self, problem: ConvProblem, setting: int, x: Array, dy: Array, dw: Array
    ) -> None:
        for chunk, (padded, shifted, product, _, w_tap) in self.chunks(problem, setting):
            pad_into(problem.window, x[chunk], padded)
            gradient = as_matrices(problem, backend.assign(product, dy[chunk]))
            for tap, region in problem.window.taps(dy.shape[2:]):
                backend.assign(shifted, padded[region])
                matmul(gradient, as_matrices(problem, shifted).swapaxes(1, 2), w_tap)
                backend.assign(_at_tap(problem, dw, tap), w_tap, accumulate=chunk.start > 0)


def _at_tap(problem: ConvProblem, w: Array, tap: Shape) -> Array:
    """A view of the weights at one tap: (G, K / G, C / G)."""
    return w.reshape(problem.groups, -1, *w.shape[1:])[(..., *tap)]
