"""Launches the kernels of epilogue.cu, which do all that follows a convolution in few passes.

    y = max_pool(relu((x − mean) · invstd · γ + β + residual))

Any of the parts may be left out. A bias is a β with no mean, invstd or γ. Without pooling, the
residual can also be added after the ReLU.
"""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from dnnkit import backend
from dnnkit._util.units import ceil_div
from dnnkit.backend import Array
from dnnkit.backend.cuda.capture import side_branch
from dnnkit.backend.cuda.loader import THREADS, TemplateKernel, lanes_for
from dnnkit.kernels.partial_sums import add_up

_sum_moments = TemplateKernel(__file__, "statistics.cu", "sum_moments")
_finish_statistics = TemplateKernel(__file__, "statistics.cu", "finish_statistics")
_forward = TemplateKernel(__file__, "epilogue.cu", "forward")
_backward = TemplateKernel(__file__, "epilogue.cu", "backward")

# Blocks come in multiples of this: an H100's multiprocessors. It is the same on every GPU, so that
# sums round the same way on all of them.
_WAVE = 132


@dataclass
class Epilogue:
    """One pass's operands. Images are (N, C, H, W) and are contiguous in `layout`."""

    x: Array
    layout: str
    residual: Array | None = None
    mean: Array | None = None
    invstd: Array | None = None
    gamma: Array | None = None
    beta: Array | None = None
    relu: bool = False
    gelu: bool = False  # in place of the ReLU
    pool: tuple[int, int] = (1, 1)
    adds_last: bool = False  # the residual is added after the ReLU
    selected: Array | None = None  # the x that wins each window, if `measure` has found it

    def measure(self, running: Sequence[Array], momentum: float, eps: float) -> None:
        """Fill `mean` and `invstd` from the batch; advance the running mean, variance and count."""
        if self.residual is None and self.pool != (1, 1):
            self.selected = self._empty_output()
        grid, walk = self._walk((1, 1) if self.selected is None else self.pool)
        partial_sums = self._partial_sums(grid, 2)
        gamma = None if self.selected is None else self.gamma
        _sum_moments(grid, self.x, gamma, partial_sums, self.selected, backwards=True, **walk)
        channels, arrays = self.x.shape[1], (self.x, partial_sums, self.mean, self.invstd, *running)
        _finish_statistics(channels, *arrays, threads=32, momentum=float(momentum), eps=float(eps))

    def forward(self) -> Array:
        y, source = self._empty_output(), self._after_selection()
        grid, walk = source._walk(source.pool)
        _forward(
            grid, *source._operands(), y, backwards=False, last_use=True, **self._parts(), **walk
        )
        return y

    def backward(
        self, dy: Array, dgamma: Array | None, dbeta: Array | None
    ) -> tuple[Array, Array | None]:
        """Fill dγ and dβ, and return the gradients of x and of the residual."""
        if self.adds_last:  # then the residual's gradient is dy itself
            return replace(self, residual=None, adds_last=False).backward(dy, dgamma, dbeta)[0], dy
        dx = backend.empty(self.x.shape, self.x.dtype, "cuda", self.layout)
        if self.mean is None:  # one pass is enough
            rows, columns = (
                size - size % p for size, p in zip(dx.shape[2:], self.pool, strict=True)
            )
            for edge in (dx[:, :, rows:], dx[:, :, :, columns:]):  # the pixels in no window
                if edge.size:
                    edge[...] = 0
            partial_sums = (
                None
                if dbeta is None
                else self._partial_sums(self._walk(self.pool, backward=True)[0], 1)
            )
            self._pass_back(dy, partial_sums, None, dx, None, None, None)
            if partial_sums is not None:
                with side_branch(partial_sums):
                    add_up(partial_sums[:, 0], dbeta)
            return dx, dx

        # Batch norm's dx needs two sums over the whole batch, so they take a pass of their own.
        summed = self._after_selection()
        partial_sums = self._partial_sums(summed._walk(summed.pool, backward=True)[0], 2)
        summed._pass_back(dy, partial_sums, None, None, None, None, None, backwards=True)
        sums = backend.empty(partial_sums.shape[1:], partial_sums.dtype, "cuda")
        add_up(partial_sums, sums)
        dresidual = None if self.residual is None else backend.namespace(dx).empty_like(dx)
        self._pass_back(dy, None, sums, dx, dresidual, dgamma, dbeta)
        return dx, dresidual

    def _pass_back(self, *arrays: Array | None, backwards: bool = False) -> None:
        grid, walk = self._walk(self.pool, backward=True)
        order = {"backwards": backwards, "last_use": not backwards}
        _backward(grid, *self._operands(), *arrays, **order, **self._parts(), **walk)

    def _parts(self) -> dict[str, bool]:
        return {"relu": self.relu, "gelu": self.gelu, "adds_last": self.adds_last}

    def _after_selection(self) -> "Epilogue":
        """The work that is left once each window's winner is known. It reads a smaller array."""
        return self if self.selected is None else replace(self, x=self.selected, pool=(1, 1))

    def _empty_output(self) -> Array:
        n, c, h, w = self.x.shape
        shape = (n, c, h // self.pool[0], w // self.pool[1])
        return backend.empty(shape, self.x.dtype, "cuda", self.layout)

    def _operands(self) -> tuple[Array | None, ...]:
        return self.x, self.residual, self.mean, self.invstd, self.gamma, self.beta

    def _partial_sums(self, grid: tuple[int, int], sums: int) -> Array:
        shape = (grid[0], sums, self.x.shape[1])
        return backend.empty(shape, backend.accumulator(self.x.dtype), "cuda")

    def _walk(
        self, pool: tuple[int, int], backward: bool = False
    ) -> tuple[tuple[int, int], dict[str, int]]:
        """The grid and the constants of walk.cuh, so that neighbouring threads read neighbours."""
        channels, lanes, columns = self.x.shape[1], 1, 1
        if self.layout == "NHWC":
            lanes = lanes_for(channels, *self._operands())
            columns = min(1 << (channels // lanes - 1).bit_length(), 32)
        across = ceil_div(channels // lanes, columns)
        windows = self.x.size // (channels * pool[0] * pool[1])
        # As many blocks as can be resident. That is two on each multiprocessor if a thread needs
        # many registers, or if the batch is so small that starting a block is most of its time.
        pooled = pool != (1, 1)
        blocks = _WAVE * (2 if backward or self.x.size < 2**23 else 3 if pooled else 4)
        down = min(ceil_div(windows, THREADS // columns), ceil_div(blocks, across))
        return (down, across), {
            "lanes": lanes,
            "columns": columns,
            "batch_last": self.layout == "CHWN",
            "blocks_down": down,
            "unroll": 1 if pooled else 4,
            "pool_h": pool[0],
            "pool_w": pool[1],
        }
