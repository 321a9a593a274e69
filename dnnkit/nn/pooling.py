"""Pooling layers, in one, two or three dimensions."""

import math
from dataclasses import replace

from dnnkit.backend import Array, Shape
from dnnkit.nn.arguments import Padding, Size, axis_names, padding_pairs, per_axis
from dnnkit.nn.layer import Layer
from dnnkit.ops.pool import average, maximum
from dnnkit.ops.window import Window


class Pool(Layer):
    """What both kinds share: the window. The stride defaults to the kernel's size."""

    ndim: int

    def __init__(
        self,
        kernel_size: Size,
        stride: Size | None,
        padding: Padding,
        dilation: Size,
        ceil_mode: bool,
    ) -> None:
        self.kernel_size = per_axis("kernel_size", kernel_size, self.ndim)
        self.stride = per_axis("stride", kernel_size if stride is None else stride, self.ndim)
        self.dilation = per_axis("dilation", dilation, self.ndim)
        self.padding, self.ceil_mode = padding, ceil_mode
        window = Window(self.kernel_size, self.stride, self.dilation, ())
        self.window = replace(window, padding=padding_pairs(padding, window.span, self.stride))
        axes = zip(self.window.padding, window.span, strict=True)
        if any(max(pair) > span // 2 for pair, span in axes):
            raise ValueError(f"{padding=} must be at most half of the window, {window.span}")

    def _window_for(self, shape: Shape) -> Window:
        """`ceil_mode` adds a last window that overhangs the edge, if it starts in the input."""
        if not self.ceil_mode:
            return self.window
        padding = []
        axes = zip(shape[2:], self.window.span, self.stride, self.window.padding, strict=True)
        for size, span, stride, (before, after) in axes:
            overhang = (span - (before + size + after)) % stride
            last_start = size + after + overhang - span
            padding.append((before, after + overhang if last_start < size else after))
        return replace(self.window, padding=tuple(padding))

    def output_shape(self, *input_shapes: Shape) -> Shape:
        shape = self._only(input_shapes)
        if len(shape) != self.ndim + 2:
            raise self._mismatch(shape, f"shape (N, C, {axis_names(self.ndim)})")
        size = self._window_for(shape).output_size(shape[2:])
        if any(length < 1 for length in size):
            raise self._mismatch(shape, f"an input no smaller than its window, {self.window.span}")
        return (*shape[:2], *size)

    def flops(self, *input_shapes: Shape) -> int:
        return math.prod(self.output_shape(*input_shapes)) * math.prod(self.kernel_size)


class MaxPool(Pool):
    """The largest value in each window. Only that value's place gets the gradient."""

    _saves = ("input_shape", "winners")

    def __init__(
        self,
        kernel_size: Size,
        stride: Size | None = None,
        padding: Padding = 0,
        dilation: Size = 1,
        *,
        ceil_mode: bool = False,
    ) -> None:
        super().__init__(kernel_size, stride, padding, dilation, ceil_mode)

    def forward(self, x: Array) -> Array:
        self._check(x)
        self.input_shape = x.shape
        y, self.winners = maximum.forward(self._window_for(x.shape), x, self.layout)
        return self._store(y, x)

    def backward(self, dy: Array) -> Array:
        self._check_gradient(dy)
        window = self._window_for(self.input_shape)
        dx = maximum.backward(window, dy, self.winners, self.input_shape, self.layout)
        return self._store(dx, dy)

    @property
    def indices(self) -> Array:
        """Where the last forward pass found each maximum, counted along its flattened channel."""
        window = self._window_for(self.input_shape)
        return maximum.flat_indices(window, self.winners, self.input_shape[2:])


class AvgPool(Pool):
    """The mean of each window. With `count_include_pad`, padding counts as zeros in that mean."""

    _saves = ("input_shape", "divisor")

    def __init__(
        self,
        kernel_size: Size,
        stride: Size | None = None,
        padding: Padding = 0,
        ceil_mode: bool = False,
        count_include_pad: bool = True,
    ) -> None:
        super().__init__(kernel_size, stride, padding, 1, ceil_mode)
        self.count_include_pad = count_include_pad

    def forward(self, x: Array) -> Array:
        self._check(x)
        self.input_shape, window = x.shape, self._window_for(x.shape)
        counted = self.window.padding if self.count_include_pad else ((0, 0),) * self.ndim
        self.divisor = average.counts(window, x.shape[2:], counted, x)
        return self._store(average.forward(window, x, self.divisor, self.layout), x)

    def backward(self, dy: Array) -> Array:
        self._check_gradient(dy)
        window = self._window_for(self.input_shape)
        dx = average.backward(window, dy, self.divisor, self.input_shape, self.layout)
        return self._store(dx, dy)


class MaxPool1d(MaxPool):
    """Max pooling over (N, C, L). See `MaxPool`."""

    ndim = 1


class MaxPool2d(MaxPool):
    """Max pooling over (N, C, H, W). See `MaxPool`."""

    ndim = 2


class MaxPool3d(MaxPool):
    """Max pooling over (N, C, D, H, W). See `MaxPool`."""

    ndim = 3


class AvgPool1d(AvgPool):
    """Average pooling over (N, C, L). See `AvgPool`."""

    ndim = 1


class AvgPool2d(AvgPool):
    """Average pooling over (N, C, H, W). See `AvgPool`."""

    ndim = 2


class AvgPool3d(AvgPool):
    """Average pooling over (N, C, D, H, W). See `AvgPool`."""

    ndim = 3
