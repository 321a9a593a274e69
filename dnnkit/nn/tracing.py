"""The products that were added to give one element of a layer's result.

Every element that a convolution, a pooling or a linear layer computes, forward or backward, is a
sum of products of two factors. A trace lists those products from the definition, and keeps what
the layer itself computed beside them, so that the two can be compared.
"""

import copy
from dataclasses import dataclass
from typing import Any

import numpy as np

from dnnkit import backend
from dnnkit.backend import Array, Shape
from dnnkit.nn.conv import Conv, ConvTranspose
from dnnkit.nn.layer import Layer, replica
from dnnkit.nn.linear import Linear
from dnnkit.nn.pooling import AvgPool, MaxPool
from dnnkit.nn.resizing import AdaptiveAvgPool
from dnnkit.ops import pool
from dnnkit.ops.window import Window

TRACEABLE = (Conv, Linear, MaxPool, AvgPool, AdaptiveAvgPool)
Places = tuple[Any, ...]  # for each axis, a position or an array of them


@dataclass(frozen=True)
class Factor:
    """One side of every product: `values` are `arrays[name][index]`. Pooling's has no index."""

    name: str
    index: tuple[np.ndarray, ...]
    values: np.ndarray


@dataclass(frozen=True)
class Terms:
    """The products of one element, in arrays of shape (parts, *window).

    A part is a channel, or for a weight gradient an image. `present` is false where the window
    meets padding, or falls between two strides; the left factor is zero there.
    """

    left: Factor
    right: Factor
    present: np.ndarray
    bias: float | None
    value: float  # what the layer computed

    @property
    def products(self) -> np.ndarray:
        return self.left.values.astype(np.float64) * self.right.values

    @property
    def subtotals(self) -> np.ndarray:
        return self.products.reshape(len(self.present), -1).sum(axis=1)

    @property
    def total(self) -> float:
        return float(self.products.sum()) + (self.bias or 0.0)

    @property
    def agrees(self) -> bool:
        """Whether the layer's value is the total, apart from rounding."""
        size = np.abs(self.products).sum() + abs(self.bias or 0.0)
        return bool(np.isclose(self.total, self.value, 0, 1e-4 * size, equal_nan=True))


class Trace:
    """One forward and backward pass through a copy of a layer, on the CPU.

    `arrays` holds "x", "y", "dy" and "dx", and "w" and "dw" if the layer has weights. Without a
    `dy`, the loss is ½ Σ y², whose gradient is y. Half formats are traced in float32.

    >>> import numpy as np
    >>> from dnnkit import nn
    >>> terms = nn.Trace(nn.Conv2d(3, 8, 5), np.ones((1, 3, 9, 9))).terms("y", (0, 7, 2, 2))
    >>> terms.products.shape, terms.agrees
    ((3, 5, 5), True)
    """

    def __init__(self, layer: Layer, x: Array, dy: Array | None = None) -> None:
        if not isinstance(layer, TRACEABLE):
            raise TypeError(
                f"only convolution, pooling and linear layers are traced, not {layer!r}"
            )
        dtype = backend.accumulator(layer.dtype)
        with backend.lock:
            own = copy.deepcopy(replica(layer).to("cpu", dtype, "NCHW")).freeze(False)
        own.fast_version = None
        self._layer = own
        x = np.array(backend.to_numpy(x), dtype)
        kind, built_in = type(own), own.built_in_class
        if kind.forward is not built_in.forward and kind.backward is built_in.backward:
            built_in.forward(own, x)  # The library's backward needs what its forward saves.
        y = own.forward(x)
        dy = np.array(y if dy is None else backend.to_numpy(dy), dtype)
        self.arrays = {"x": x, "y": y, "dy": dy, "dx": own.backward(dy)}
        if isinstance(own, Linear):  # All leading axes are merged into rows.
            self.arrays = {name: a.reshape(-1, a.shape[-1]) for name, a in self.arrays.items()}
        if isinstance(own, Conv | Linear):
            self.arrays |= {"w": own.weight.data, "dw": own.weight.grad}

    @property
    def results(self) -> list[str]:
        """The arrays whose elements have terms."""
        return [name for name in ("y", "dx", "dw") if name in self.arrays]

    def terms(self, result: str, index: Shape) -> Terms:
        """The terms of `arrays[result][index]`."""
        if result not in self.results:
            raise ValueError(f"result must be one of {', '.join(self.results)}, not {result!r}")
        shape = self.arrays[result].shape
        if len(index) != len(shape) or not all(
            0 <= i < n for i, n in zip(index, shape, strict=True)
        ):
            raise IndexError(f"{result} has shape {shape}, and no element {tuple(index)}")
        layer = self._layer
        if isinstance(layer, Linear):
            left, right, present = self._linear(result, *index)
        elif isinstance(layer, Conv):
            left, right, present = self._convolution(layer, result, *index)
        elif isinstance(layer, AdaptiveAvgPool):
            left, right, present = self._adaptive_pooling(result, *index)
        else:
            left, right, present = self._pooling(layer, result, *index)
        biases = getattr(layer, "bias", None) if result == "y" else None
        bias = None if biases is None else float(biases.data[index[1]])
        return Terms(left, right, present, bias, float(self.arrays[result][tuple(index)]))

    def _linear(self, result: str, row: int, column: int) -> tuple[Factor, Factor, np.ndarray]:
        """y = x · Wᵀ,  dx = dy · W,  dW = dyᵀ · x."""
        out_features, in_features = self.arrays["w"].shape
        length = {"y": in_features, "dx": out_features, "dw": len(self.arrays["x"])}[result]
        every, present = np.arange(length)[None], np.ones((1, length), bool)
        left, right = {
            "y": (("x", row, every), ("w", column, every)),
            "dx": (("dy", row, every), ("w", every, column)),
            "dw": (("x", every, column), ("dy", every, row)),
        }[result]
        return self._factor(present, *left), self._factor(present, *right), present

    def _convolution(
        self, layer: Conv, result: str, first: int, second: int, *place: int
    ) -> tuple[Factor, Factor, np.ndarray]:
        """The three sums of kernels/conv/problem.py.

        The window slides over the array `wide`, and each of its positions is one element of the
        array `narrow`. For a transposed convolution, the two arrays are exchanged.
        """
        transposed = isinstance(layer, ConvTranspose)
        wide, narrow = ("dy", "x") if transposed else ("x", "dy")
        filters, width = self.arrays["w"].shape[:2]
        per_group = filters // layer.groups

        def parts(count: int) -> np.ndarray:
            return np.arange(count).reshape(-1, *[1] * layer.ndim)

        left: Places
        right: Places
        if result == "dw":  # one tap, over every image and every window
            images, _, *size = self.arrays[narrow].shape
            outputs, channel = _grid(size), first // per_group * width + second
            read, present = _reads(layer.window, outputs, place, self.arrays[wide].shape)
            left, right = (
                (wide, parts(images), channel, *read),
                (narrow, parts(images), first, *outputs),
            )
        elif (result == "y") != transposed:  # one window, over its channels and taps
            taps, channels = _grid(layer.kernel_size), second // per_group * width + parts(width)
            read, present = _reads(layer.window, place, taps, self.arrays[wide].shape)
            left, right = (wide, first, channels, *read), ("w", second, parts(width), *taps)
        else:  # one pixel, over the filters and taps that read it
            taps, own = _grid(layer.kernel_size), second // width * per_group + parts(per_group)
            outputs, present = _readers(layer.window, place, taps, self.arrays[narrow].shape)
            left, right = (narrow, first, own, *outputs), ("w", own, second % width, *taps)
        weights = self._factor(np.True_, *right)
        present = np.broadcast_to(present, weights.values.shape)
        return self._factor(present, *left), weights, present

    def _pooling(
        self, layer: MaxPool | AvgPool, result: str, image: int, channel: int, *place: Any
    ) -> tuple[Factor, Factor, np.ndarray]:
        """A tap's factor is its weight in its window: 1 for the maximum, or 1 / n in a mean."""
        x = self.arrays["x"][image : image + 1, channel : channel + 1]
        window, taps = layer.window_for(x.shape), _grid(layer.kernel_size)
        if result == "y":
            read, present = _reads(window, place, taps, x.shape)
            outputs, left = place, self._factor(present, "x", image, channel, *read)
        else:
            outputs, present = _readers(window, place, taps, self.arrays["y"].shape)
            left = self._factor(present, "dy", image, channel, *outputs)
        if isinstance(layer, MaxPool):
            winners = pool.max_pool(x, window)[1][0, 0, *outputs]
            name, weight = "won", winners == np.ravel_multi_index(taps, layer.kernel_size)
        else:
            name, weight = (
                "mean",
                1 / pool.avg_pool_divisor(x, window, layer.counted_padding)[*outputs],
            )
        return left, Factor(name, (), np.where(present, weight, 0.0)), present

    def _adaptive_pooling(
        self, result: str, image: int, channel: int, *place: int
    ) -> tuple[Factor, Factor, np.ndarray]:
        """On each axis, output i is the mean of inputs ⌊i · old / new⌋ to ⌈(i + 1) · old / new⌉."""
        positions, weights = [], np.ones(1)
        sizes = self.arrays["x"].shape[2:], self.arrays["y"].shape[2:]
        for at, old, new in zip(place, *sizes, strict=True):
            outputs = np.arange(new)
            starts, ends = outputs * old // new, -(-(outputs + 1) * old // new)
            if result == "y":  # the inputs in this window
                positions.append(np.arange(starts[at], ends[at]))
                lengths = np.full(len(positions[-1]), ends[at] - starts[at])
            else:  # the outputs whose windows hold this input
                positions.append(outputs[(starts <= at) & (at < ends)])
                lengths = (ends - starts)[positions[-1]]
            weights = weights[..., None] / lengths
        present, name = np.ones(weights.shape, bool), "x" if result == "y" else "dy"
        left = self._factor(present, name, image, channel, *np.ix_(*positions))
        return left, Factor("mean", (), weights), present

    def _factor(self, present: np.ndarray | np.bool_, name: str, *index: object) -> Factor:
        *spread, present = np.broadcast_arrays(*map(np.asarray, index), present)
        return Factor(name, tuple(spread), np.where(present, self.arrays[name][*spread], 0))


def _grid(size: Shape | list[int]) -> Places:
    """Every position in a block of this size, with an axis for the parts in front."""
    return tuple(np.indices(size)[:, None])


def _reads(
    window: Window, outputs: Places, taps: Places, shape: Shape
) -> tuple[Places, np.ndarray]:
    """The positions that these taps of these windows read, and whether they are in the array."""
    axes = zip(outputs, taps, window.stride, window.dilation, window.padding, strict=True)
    return _inside([p * s + t * d - before for p, t, s, d, (before, _) in axes], shape)


def _readers(window: Window, place: Shape, taps: Places, shape: Shape) -> tuple[Places, np.ndarray]:
    """The window in which each tap reads this position, and whether that window exists."""
    axes = zip(place, taps, window.stride, window.dilation, window.padding, strict=True)
    steps = [np.divmod(i + before - t * d, s) for i, t, s, d, (before, _) in axes]
    return _inside([np.where(remainder, -1, output) for output, remainder in steps], shape)


def _inside(places: list[Array], shape: Shape) -> tuple[Places, Array]:
    within = tuple(np.clip(p, 0, n - 1) for p, n in zip(places, shape[2:], strict=True))
    return within, np.equal(within, places).all(axis=0)
