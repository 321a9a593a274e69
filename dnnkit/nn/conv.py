"""Convolution and its transpose, in one, two or three dimensions.

Neither holds any arithmetic. Each describes its passes as problems, and hands them to an algorithm.
"""

import math
from collections.abc import Mapping
from dataclasses import replace

import numpy as np

from dnnkit import backend, tuning
from dnnkit._util.checks import whole
from dnnkit.backend import Array, Shape
from dnnkit.kernels import workspace
from dnnkit.kernels.conv import DIRECTIONS, ConvProblem
from dnnkit.kernels.conv.problem import check_direction
from dnnkit.nn import init
from dnnkit.nn.arguments import Padding, Size, axis_names, padding_pairs, per_axis, shape_of
from dnnkit.nn.layer import Layer
from dnnkit.nn.parameter import Parameter
from dnnkit.ops.channels import per_channel, sum_per_channel
from dnnkit.ops.window import Window

_MIRRORED = {
    "forward": "backward_data",
    "backward_data": "forward",
    "backward_weights": "backward_weights",
}


class Conv(Layer):
    """(N, in_channels, *size) → (N, out_channels, *size), with `ndim` spatial axes.

        y[n, k, p] = b[k] + Σ over c, t   x[n, c, p · stride + t · dilation − padding] · w[k, c, t]

    `padding` is a number, "same", "valid", or for each axis a number or a (before, after) pair.
    `algorithm` is "auto" to let Find choose, a name, or a dictionary of names by direction.
    """

    ndim: int
    _saves = ("x", "w")
    _pinned: Mapping[ConvProblem, tuning.Choice] = {}  # a plan makes its choices beforehand

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Size,
        stride: Size = 1,
        padding: Padding = 0,
        dilation: Size = 1,
        groups: int = 1,
        bias: bool = True,
        *,
        algorithm: str | Mapping[str, str] = "auto",
    ) -> None:
        self.in_channels = whole("in_channels", in_channels)
        self.out_channels = whole("out_channels", out_channels)
        self.kernel_size = per_axis("kernel_size", kernel_size, self.ndim)
        self.stride = per_axis("stride", stride, self.ndim)
        self.dilation = per_axis("dilation", dilation, self.ndim)
        self.groups = whole("groups", groups)
        if in_channels % groups or out_channels % groups:
            raise ValueError(f"{groups=} must divide both {in_channels=} and {out_channels=}")
        self.padding = padding
        window = Window(self.kernel_size, self.stride, self.dilation, ())
        self.window = replace(window, padding=padding_pairs(padding, window.span, self.stride))
        self.algorithm = algorithm
        self._forced("forward")

        self.weight = Parameter(np.zeros((*self._weight_channels(), *self.kernel_size), np.float32))
        self.bias = Parameter(np.zeros(out_channels, np.float32)) if bias else None
        init.default(self.weight, self.bias)

    def forward(self, x: Array) -> Array:
        self._check(x)
        choice = self._choice(x.shape, "forward")
        layout = choice.algorithm.weight_layout(choice.problem)
        self.x, self.w = x, backend.convert(self.weight.data, x.dtype, layout)
        y = choice.run(x, self.w)
        if self.bias is not None:
            bias = backend.namespace(y).broadcast_to(per_channel(self.bias.data, y), y.shape)
            backend.assign(y, bias, accumulate=True)
        return y

    def backward(self, dy: Array) -> Array:
        self._check_gradient(dy)
        if not self.weight.frozen:
            choice = self._choice(self.x.shape, "backward_weights")
            choice.run(*self._input_then_output(self.x, dy), out=self.weight.grad)
        if self.bias is not None and not self.bias.frozen:
            self.bias.grad = sum_per_channel(self.bias.shape, dy)
        if not self._needs_dx:
            return None
        return self._choice(self.x.shape, "backward_data").run(dy, self.w)

    def problem(self, input_shape: Shape, direction: str = "forward") -> ConvProblem:
        """The problem that one of this layer's passes poses."""
        check_direction(direction)
        input_shape = shape_of("input_shape", input_shape)
        self._shape_for(input_shape)
        return ConvProblem(
            *self._geometry(input_shape, direction),
            self.groups,
            self.dtype,
            self.layout,
            self.device,
            workspace.workspace_limit(),
        )

    def output_shape(self, *input_shapes: Shape) -> Shape:
        shape = self._only(input_shapes)
        if len(shape) != self.ndim + 2 or shape[1] != self.in_channels:
            raise self._mismatch(shape, f"shape (N, {self.in_channels}, {axis_names(self.ndim)})")
        size = self._output_size(shape[2:])
        if any(length < 1 for length in (shape[0], *size)):
            raise self._mismatch(shape, "an input large enough to leave an output")
        return (shape[0], self.out_channels, *size)

    def flops(self, *input_shapes: Shape) -> int:
        outputs = math.prod(self.output_shape(*input_shapes))
        return self.problem(input_shapes[0]).flops + outputs * (self.bias is not None)

    def _choice(self, input_shape: Shape, direction: str) -> tuning.Choice:
        problem = self.problem(input_shape, direction)
        return self._pinned.get(problem) or self._choose(problem, self._forced(direction))

    def _choose(self, problem: ConvProblem, name: str) -> tuning.Choice:
        try:
            return tuning.choose(problem, name)
        except ValueError as error:
            raise ValueError(f"{self._title()}: {error}") from None

    def _forced(self, direction: str) -> str:
        if isinstance(self.algorithm, str):
            return self.algorithm
        if not isinstance(self.algorithm, Mapping) or not set(self.algorithm) <= set(DIRECTIONS):
            raise ValueError(
                f"algorithm must be a name, or names under the keys {', '.join(DIRECTIONS)}; "
                f"not {self.algorithm!r}"
            )
        return self.algorithm.get(direction, "auto")

    # ---- The four things that the transposed convolution turns round

    def _weight_channels(self) -> tuple[int, int]:
        return self.out_channels, self.in_channels // self.groups

    def _output_size(self, size: Shape) -> Shape:
        return self.window.output_size(size)

    def _geometry(self, input_shape: Shape, direction: str) -> tuple[str, Shape, int, Window]:
        return direction, input_shape, self.out_channels, self.window

    def _input_then_output(self, x: Array, dy: Array) -> tuple[Array, Array]:
        return x, dy


class ConvTranspose(Conv):
    """A convolution run backwards: it maps that convolution's output shape to its input shape.

        forward            is its backward-data
        backward-data      is its forward
        backward-weights   is its own, with input and output exchanged

    With a stride, several input sizes give one output size; `output_padding` says which is meant.
    """

    def __init__(
        self,
        in_channels: int,
        out_channels: int,
        kernel_size: Size,
        stride: Size = 1,
        padding: Padding = 0,
        output_padding: Size = 0,
        groups: int = 1,
        bias: bool = True,
        dilation: Size = 1,
        *,
        algorithm: str | Mapping[str, str] = "auto",
    ) -> None:
        shared = (in_channels, out_channels, kernel_size, stride, padding, dilation, groups, bias)
        super().__init__(*shared, algorithm=algorithm)
        self.output_padding = per_axis("output_padding", output_padding, self.ndim, least=0)
        axes = zip(self.output_padding, self.stride, self.dilation, strict=True)
        if any(extra >= max(step, gap) for extra, step, gap in axes):
            raise ValueError(f"{output_padding=} must be less than {stride=} or {dilation=}")

    def _weight_channels(self) -> tuple[int, int]:
        return self.in_channels, self.out_channels // self.groups

    def _output_size(self, size: Shape) -> Shape:
        axes = zip(size, self.stride, self.window.span, strict=True)
        full = [(n - 1) * step + span for n, step, span in axes]  # all that the filters touch
        edges = zip(full, self.window.padding, self.output_padding, strict=True)
        return tuple(n - sum(pair) + extra for n, pair, extra in edges)

    def _geometry(self, input_shape: Shape, direction: str) -> tuple[str, Shape, int, Window]:
        # A whole stride of output padding would make room for one window too many.
        axes = zip(self.window.padding, self.output_padding, self.stride, strict=True)
        padding = [(before, after - extra // step * step) for (before, after), extra, step in axes]
        window = replace(self.window, padding=tuple(padding))
        return _MIRRORED[direction], self._shape_for(input_shape), self.in_channels, window

    def _input_then_output(self, x: Array, dy: Array) -> tuple[Array, Array]:
        return dy, x


class Conv1d(Conv):
    """Convolution over (N, C, L). See `Conv`."""

    ndim = 1


class Conv2d(Conv):
    """Convolution over (N, C, H, W). See `Conv`."""

    ndim = 2


class Conv3d(Conv):
    """Convolution over (N, C, D, H, W). See `Conv`."""

    ndim = 3


class ConvTranspose1d(ConvTranspose):
    """Transposed convolution over (N, C, L). See `ConvTranspose`."""

    ndim = 1


class ConvTranspose2d(ConvTranspose):
    """Transposed convolution over (N, C, H, W). See `ConvTranspose`."""

    ndim = 2


class ConvTranspose3d(ConvTranspose):
    """Transposed convolution over (N, C, D, H, W). See `ConvTranspose`."""

    ndim = 3
