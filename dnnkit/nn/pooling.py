"""Pooling layers, in one, two or three dimensions. See ops/pool.py."""

import math
from dataclasses import replace
from typing import ClassVar

from dnnkit.backend import Array, Shape
from dnnkit.nn.arguments import Padding, Size, axis_names, make_window, per_axis
from dnnkit.nn.layer import Layer, one_shape, wrong_shape
from dnnkit.ops import pool
from dnnkit.ops.window import Window


class Pool(Layer, built_in=True):
    """The base class of both kinds of pooling. The stride defaults to the kernel's size."""

    ndim: ClassVar[int]
    window: Window
    input_shape: Shape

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
        self.window = window = make_window(self.kernel_size, self.stride, self.dilation, padding)
        axes = zip(window.padding, window.span, strict=True)
        if any(max(pair) > span // 2 for pair, span in axes):
            raise ValueError(f"{padding=} must be at most half of the window, {window.span}")

    def window_for(self, shape: Shape) -> Window:
        """The window for an input shape. `ceil_mode` adds padding for a last, partial window."""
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
        shape = one_shape(self, *input_shapes)
        if len(shape) != self.ndim + 2:
            raise wrong_shape(self, f"shape (N, C, {axis_names(self.ndim)})", shape)
        size = self.window_for(shape).output_size(shape[2:])
        if any(length < 1 for length in size):
            raise wrong_shape(
                self, f"an input no smaller than its window, {self.window.span}", shape
            )
        return (*shape[:2], *size)

    def flops(self, *input_shapes: Shape) -> int:
        return math.prod(self.output_shape(*input_shapes)) * math.prod(self.kernel_size)


class MaxPool(Pool, built_in=True):
    """The largest value in each window. Only the pixel that held it gets the gradient."""

    winners: Array  # for each output, the tap that held the maximum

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
        self.input_shape = x.shape
        y, self.winners = pool.max_pool(x, self.window_for(x.shape))
        return y

    def backward(self, dy: Array) -> Array:
        window = self.window_for(self.input_shape)
        return pool.max_pool_backward(dy, self.winners, self.input_shape, window)

    @property
    def indices(self) -> Array:
        """Where the last forward pass found each maximum, counted along its flattened channel."""
        if "indices" in vars(self):  # a subclass's forward has saved its own
            return vars(self)["indices"]
        window = self.window_for(self.input_shape)
        return pool.max_pool_indices(self.winners, self.input_shape, window)

    @indices.setter
    def indices(self, value: Array) -> None:
        vars(self)["indices"] = value


class AvgPool(Pool, built_in=True):
    """The mean of each window. With `count_include_pad`, padding counts as zeros in that mean."""

    divisor: Array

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
        self.input_shape, window = x.shape, self.window_for(x.shape)
        self.divisor = pool.avg_pool_divisor(x, window, self.counted_padding)
        return pool.avg_pool(x, window, self.divisor)

    def backward(self, dy: Array) -> Array:
        window = self.window_for(self.input_shape)
        return pool.avg_pool_backward(dy, self.input_shape, window, self.divisor)

    @property
    def counted_padding(self) -> tuple[tuple[int, int], ...]:
        """The padding that counts in the mean. What `ceil_mode` adds never does."""
        return self.window.padding if self.count_include_pad else ((0, 0),) * self.ndim


class MaxPool1d(MaxPool, built_in=True):
    ndim = 1


class MaxPool2d(MaxPool, built_in=True):
    ndim = 2


class MaxPool3d(MaxPool, built_in=True):
    ndim = 3


class AvgPool1d(AvgPool, built_in=True):
    ndim = 1


class AvgPool2d(AvgPool, built_in=True):
    ndim = 2


class AvgPool3d(AvgPool, built_in=True):
    ndim = 3
