"""Layers that only change the shape. They copy nothing, unless the layout forces them to."""

import math

from dnnkit._util.checks import whole
from dnnkit.backend import Array, Shape
from dnnkit.nn.layer import Layer


class View(Layer):
    """Elements keep their N, C, H, W order. Flattening channels-last memory is therefore a copy."""

    _saves = ("input_shape",)

    def forward(self, x: Array) -> Array:
        self._check(x)
        self.input_shape = x.shape
        return self._store(x.reshape(self._shape_for(x.shape)), x)

    def backward(self, dy: Array) -> Array:
        self._check_gradient(dy)
        return self._store(dy.reshape(self.input_shape), dy)

    def flops(self, *input_shapes: Shape) -> int:
        return 0

    def bytes_moved(self, *input_shapes: Shape) -> int:
        return super().bytes_moved(*input_shapes) if self.layout == "NHWC" else 0


class Reshape(View):
    """(N, ...) → (N, *shape). One size may be -1, for whatever is left."""

    def __init__(self, *shape: int) -> None:
        self.shape = tuple(-1 if size == -1 else whole("each size", size) for size in shape)
        if self.shape.count(-1) > 1:
            raise ValueError(f"only one size may be -1, not as in {shape}")

    def output_shape(self, *input_shapes: Shape) -> Shape:
        shape = self._only(input_shapes)
        count, given = math.prod(shape[1:]), abs(math.prod(self.shape))
        sizes = tuple(count // given if size == -1 else size for size in self.shape)
        if math.prod(sizes) != count:
            amount = f"a multiple of {given}" if -1 in self.shape else given
            raise self._mismatch(shape, f"{amount} values an example")
        return (shape[0], *sizes)


class Flatten(View):
    """Join the axes from `start_dim` to `end_dim` into one: (N, C, H, W) → (N, C · H · W)."""

    def __init__(self, start_dim: int = 1, end_dim: int = -1) -> None:
        self.start_dim, self.end_dim = start_dim, end_dim

    def output_shape(self, *input_shapes: Shape) -> Shape:
        shape = self._only(input_shapes)
        dims = (self.start_dim, self.end_dim)
        start, end = (dim + len(shape) if dim < 0 else dim for dim in dims)
        if not 0 <= start <= end < len(shape):
            raise self._mismatch(shape, f"an input with axes {self.start_dim} to {self.end_dim}")
        return (*shape[:start], math.prod(shape[start : end + 1]), *shape[end + 1 :])
