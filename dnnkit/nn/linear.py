"""Fully connected layers."""

import math

import numpy as np

from dnnkit import backend
from dnnkit._util.checks import whole
from dnnkit.backend import Array, Shape
from dnnkit.backend.dtypes import FLOAT16
from dnnkit.nn import init
from dnnkit.nn.layer import Layer
from dnnkit.nn.parameter import Parameter


class Linear(Layer):
    """(N, ..., in_features) → (N, ..., out_features).

    y = x · Wᵀ + b          dx = dy · W          dW = dyᵀ · x          db = Σ dy
    """

    _saves = ("x",)

    def __init__(self, in_features: int, out_features: int, bias: bool = True) -> None:
        self.in_features = whole("in_features", in_features)
        self.out_features = whole("out_features", out_features)
        self.weight = Parameter(np.zeros((out_features, in_features), np.float32))
        self.bias = Parameter(np.zeros(out_features, np.float32)) if bias else None
        init.default(self.weight, self.bias)

    def forward(self, x: Array) -> Array:
        self._check(x)
        self.x = x
        y = self._product(x.reshape(-1, self.in_features))
        if self.bias is not None:
            y += self.bias.data
        return self._store(y.reshape(*x.shape[:-1], self.out_features), x)

    def backward(self, dy: Array) -> Array:
        self._check_gradient(dy)
        rows = dy.reshape(-1, self.out_features)
        if not self.weight.frozen:
            backend.matmul(rows.T, self.x.reshape(-1, self.in_features), out=self.weight.grad)
        if self.bias is not None and not self.bias.frozen:
            self.bias.grad = backend.widen(rows).sum(axis=0)
        if not self._needs_dx:
            return None
        dx = backend.matmul(rows, backend.convert(self.weight.data, dy.dtype))
        return self._store(dx.reshape(self.x.shape), dy)

    def _product(self, rows: Array) -> Array:
        return backend.matmul(rows, backend.convert(self.weight.data, rows.dtype).T)

    def output_shape(self, *input_shapes: Shape) -> Shape:
        shape = self._only(input_shapes)
        if not shape or shape[-1] != self.in_features:
            hint = " (is a Flatten missing?)" if len(shape) > 2 else ""
            raise self._mismatch(shape, f"shape (N, {self.in_features}){hint}")
        return (*shape[:-1], self.out_features)

    def flops(self, *input_shapes: Shape) -> int:
        outputs = math.prod(self.output_shape(*input_shapes))
        return outputs * (2 * self.in_features + (self.bias is not None))


class HalfLinear(Linear):
    """A linear layer whose forward product runs in float16, on tensor cores where there are any.

    Only the two operands are rounded. The sums, the bias, the result, the stored weights and the
    whole backward pass stay in float32: an update is often too small to change a float16.
    """

    def _product(self, rows: Array) -> Array:
        x, w = backend.convert(rows, FLOAT16), backend.convert(self.weight.data, FLOAT16)
        return backend.convert(backend.matmul(x, w.T), self.weight.data.dtype)
