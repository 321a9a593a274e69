"""Launching the kernels of tail.cu: all that follows a convolution, in as few passes as can be.

    y = max_pool(relu((x − mean) · invstd · γ + β + residual))

Any of the parts may be left out. A bias is a β with no mean, invstd or γ.
"""

from collections.abc import Sequence
from dataclasses import dataclass

from dnnkit import backend
from dnnkit.backend import Array, Kernel, blocks_for
from dnnkit.backend.kernels import THREADS, lanes_for
from dnnkit.ops.shares import add_up

_sum_moments = Kernel(__file__, "statistics.cu", "sum_moments")
_finish_statistics = Kernel(__file__, "statistics.cu", "finish_statistics")
_forward = Kernel(__file__, "tail.cu", "forward")
_backward = Kernel(__file__, "tail.cu", "backward")

_BLOCKS = 528  # enough to fill any GPU. A fixed number, so that sums round alike on all of them.


@dataclass(frozen=True)
class Tail:
    """One pass's operands. Images are (N, C, H, W) and fill their memory in `layout`."""

    x: Array
    layout: str
    residual: Array | None = None
    mean: Array | None = None
    invstd: Array | None = None
    gamma: Array | None = None
    beta: Array | None = None
    relu: bool = False
    pool: tuple[int, int] = (1, 1)

    def measure(self, running: Sequence[Array], momentum: float, eps: float) -> None:
        """Fill `mean` and `invstd` from the batch, and advance the running mean, variance and count."""
        grid, walk = self._walk((1, 1))
        shares = self._shares(grid, 2)
        _sum_moments(grid, self.x, shares, **walk)
        outputs = (self.mean, self.invstd, *running)
        blocks = blocks_for(self.x.shape[1] * 32)
        _finish_statistics(
            blocks, self.x, shares, *outputs, momentum=float(momentum), eps=float(eps)
        )

    def forward(self) -> Array:
        n, c, h, w = self.x.shape
        shape = (n, c, h // self.pool[0], w // self.pool[1])
        y = backend.empty(shape, self.x.dtype, "cuda", self.layout)
        grid, walk = self._walk(self.pool)
        _forward(grid, *self._operands(), y, relu=self.relu, **walk)
        return y

    def backward(
        self, dy: Array, dgamma: Array | None, dbeta: Array | None
    ) -> tuple[Array, Array | None]:
        """Fill dγ and dβ, and return the gradients of x and of the residual."""
        grid, walk = self._walk(self.pool)
        dx = backend.empty(self.x.shape, self.x.dtype, "cuda", self.layout)
        operands = (*self._operands(), backend.aligned(dy))

        def launch(*results: Array | None) -> None:
            _backward(grid, *operands, *results, relu=self.relu, **walk)

        if self.mean is None:  # one pass is enough
            shares = None if dbeta is None else self._shares(grid, 1)
            launch(shares, None, dx, None)
            if shares is not None:
                add_up(shares[:, 0], dbeta)
            return dx, dx

        # Batch norm's dx needs two sums over the whole batch, so they take a pass of their own.
        shares = self._shares(grid, 2)
        launch(shares, None, None, None)
        sums = backend.empty(shares.shape[1:], shares.dtype, "cuda")
        add_up(shares, sums)
        dresidual = None if self.residual is None else backend.namespace(dx).empty_like(dx)
        launch(None, sums, dx, dresidual)
        for gradient, total in zip((dbeta, dgamma), sums, strict=True):
            if gradient is not None:
                backend.assign(gradient, total)
        return dx, dresidual

    def _operands(self) -> tuple[Array | None, ...]:
        return self.x, self.residual, self.mean, self.invstd, self.gamma, self.beta

    def _shares(self, grid: tuple[int, int], sums: int) -> Array:
        shape = (grid[0], sums, self.x.shape[1])
        return backend.empty(shape, backend.accumulator(self.x.dtype), "cuda")

    def _walk(self, pool: tuple[int, int]) -> tuple[tuple[int, int], dict[str, int]]:
        """The grid and the constants of walk.cuh, so that neighbouring threads read neighbours."""
        channels, lanes, columns = self.x.shape[1], 1, 1
        if self.layout == "NHWC":
            lanes = lanes_for(channels, self.x, self.residual)
            columns = min(1 << (channels // lanes - 1).bit_length(), 32)
        across = blocks_for(channels // lanes, columns)
        windows = self.x.size // (channels * pool[0] * pool[1])
        down = min(blocks_for(windows, THREADS // columns), blocks_for(_BLOCKS, across))
        return (down, across), {
            "lanes": lanes,
            "columns": columns,
            "batch_last": self.layout == "CHWN",
            "pool_h": pool[0],
            "pool_w": pool[1],
        }
