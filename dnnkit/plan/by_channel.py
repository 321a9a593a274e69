"""A CPU's fusion of batch norm with the ReLU and the pooling after it.

None of these layers mixes channels. So each core can take some of the channels through all of
them, and the threads need to wait for each other only once.
"""

import copy
import functools
from collections.abc import Callable, Sequence
from typing import Any

from dnnkit import backend, nn
from dnnkit.backend import Array, Shape
from dnnkit.kernels import threads
from dnnkit.nn.layer import collect
from dnnkit.nn.parameter import Counter
from dnnkit.plan.fused import Fused, PoolFirst


class ByChannel(Fused):
    """Each block of channels has its own copies of the parts, which share the parameters."""

    method = "by channel"

    def forward(self, x: Array) -> Array:
        scattered = self.layout == "NHWC" or x.ndim == 2  # a block of channels is not contiguous
        self.input_shape, self.size = x.shape, 0 if scattered else threads.FLOPS_A_BYTE * x.nbytes
        self.saved = [(b, self._parts_for(b)) for b in threads.split_range(x.shape[1], self.size)]
        return self._each_block(_forward, x, self.parts[-1].output_shape(x.shape))

    def backward(self, dy: Array) -> Array:
        return self._each_block(_backward, dy, self.input_shape)

    def _each_block(self, run: Callable[..., Array], source: Array, shape: Shape) -> Array:
        if len(self.saved) == 1:
            return run(self.saved[0][1], source)
        result = backend.empty(shape, source.dtype, "cpu", self.layout)

        def work(part: slice) -> None:
            for block, parts in self.saved[part]:
                result[:, block] = run(parts, source[:, block])

        threads.parallel_for(work, len(self.saved), self.size)
        return result

    def _parts_for(self, block: slice) -> list[Any]:
        norm, *rest = map(copy.copy, self.parts)
        norm.features = (block.stop - block.start, *norm.features[1:])
        for name, whole in collect(norm, nn.Buffer).items():
            vars(norm)[name] = part = copy.copy(whole)
            if isinstance(whole, nn.Parameter):
                part.rebind(whole.data[block], whole.grad[block])
            elif not isinstance(whole, Counter):
                part.rebind(whole.data[block])
            elif block.start:  # only the first block counts the batch
                part.rebind(whole.data.copy())
        return [norm, PoolFirst(*rest)] if len(rest) == 2 else [norm, *rest]


def _forward(parts: Sequence[Any], x: Array) -> Array:
    return functools.reduce(lambda x, part: part.forward(x), parts, x)


def _backward(parts: Sequence[Any], dy: Array) -> Array:
    return functools.reduce(lambda dy, part: part.backward(dy), reversed(parts), dy)
