"""A CPU's fusion of batch norm with the ReLU and the pooling after it.

None of these layers mixes channels. So each core can take some of the channels through all of
them, and the cores need to meet only once.
"""

import copy
import functools
from collections.abc import Callable, Sequence

from dnnkit import backend, nn
from dnnkit.backend import Array, Shape
from dnnkit.kernels import threads
from dnnkit.nn.parameter import Counter
from dnnkit.plan.fused import Fused, PoolFirst

_FLOPS_A_BYTE = 10  # the threads take turns between passes, so they gain only on long ones


class ByChannel(Fused):
    """Each block of channels has its own copies of the parts, which share the parameters."""

    method = "by channel"
    _saves = ("blocks", "input_shape", "size")

    def forward(self, x: Array) -> Array:
        scattered = self.layout == "NHWC" or x.ndim == 2  # a block would be a bit of every run
        self.input_shape, self.size = x.shape, 0 if scattered else _FLOPS_A_BYTE * x.nbytes
        self.blocks = [(b, self._parts_for(b)) for b in threads.shares(x.shape[1], self.size)]
        return self._each_block(_forward, x, self.parts[-1].output_shape(x.shape))

    def backward(self, dy: Array) -> Array:
        return self._each_block(_backward, dy, self.input_shape)

    def _each_block(self, run: Callable[..., Array], source: Array, shape: Shape) -> Array:
        if len(self.blocks) == 1:
            return run(self.blocks[0][1], source)
        result = backend.empty(shape, source.dtype, "cpu", self.layout)

        def work(share: slice) -> None:
            for block, parts in self.blocks[share]:
                result[:, block] = run(parts, source[:, block])

        threads.share_out(work, len(self.blocks), self.size)
        return result

    def _parts_for(self, block: slice) -> list[nn.Layer]:
        norm, *rest = map(copy.copy, self.parts)
        norm._features = (block.stop - block.start, *norm._features[1:])
        for name, state in norm._held(nn.Buffer).items():
            if not isinstance(state, Counter):
                setattr(norm, name, state._view(block))
            elif block.start:  # only the first block counts the batch
                setattr(norm, name, Counter(state.data))
        return [norm, PoolFirst(*rest)] if len(rest) == 2 else [norm, *rest]


def _forward(parts: Sequence[nn.Layer], x: Array) -> Array:
    return functools.reduce(lambda x, part: part.forward(x), parts, x)


def _backward(parts: Sequence[nn.Layer], dy: Array) -> Array:
    return functools.reduce(lambda dy, part: part.backward(dy), reversed(parts), dy)
