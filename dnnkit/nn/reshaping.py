"""Layers that only change the shape. They copy the array only if its layout requires it."""

import math

from dnnkit._util.checks import whole
from dnnkit.backend import Array, Shape
from dnnkit.nn.layer import Layer, one_shape, wrong_shape


class View(Layer, built_in=True):
    """Elements keep their N, C, H, W order. Flattening channels-last memory is therefore a copy."""

    _widens = False
    input_shape: Shape

    def forward(self, x: Array) -> Array:
        self.input_shape = x.shape
        return x.reshape(self.built_in_class.output_shape(self, x.shape))

    def backward(self, dy: Array) -> Array:
        return dy.reshape(self.input_shape)

    def flops(self, *input_shapes: Shape) -> int:
        return 0

    def bytes_moved(self, *input_shapes: Shape) -> int:
        return super().bytes_moved(*input_shapes) if self.layout == "NHWC" else 0


class Reshape(View, built_in=True):
    """(N, ...) → (N, *shape). One size may be -1, for whatever is left."""

    def __init__(self, *shape: int) -> None:
        self.shape = tuple(-1 if size == -1 else whole("each size", size) for size in shape)
        if self.shape.count(-1) > 1:
            raise ValueError(f"only one size may be -1, not as in {shape}")

    def output_shape(self, *input_shapes: Shape) -> Shape:
        shape = one_shape(self, *input_shapes)
        count, given = math.prod(shape[1:]), abs(math.prod(self.shape))
        sizes = tuple(count // given if size == -1 else size for size in self.shape)
        if math.prod(sizes) != count:
            amount = f"a multiple of {given}" if -1 in self.shape else given
            raise wrong_shape(self, f"{amount} values an example", shape)
        return (shape[0], *sizes)


class Flatten(View, built_in=True):
    """Join the axes from `start_dim` to `end_dim` into one: (N, C, H, W) → (N, C · H · W)."""

    def __init__(self, start_dim: int = 1, end_dim: int = -1) -> None:
        self.start_dim, self.end_dim = start_dim, end_dim

    def output_shape(self, *input_shapes: Shape) -> Shape:
        shape = one_shape(self, *input_shapes)
        dims = (self.start_dim, self.end_dim)
        start, end = (dim + len(shape) if dim < 0 else dim for dim in dims)
        if not 0 <= start <= end < len(shape):
            raise wrong_shape(self, f"an input with axes {self.start_dim} to {self.end_dim}", shape)
        return (*shape[:start], math.prod(shape[start : end + 1]), *shape[end + 1 :])
