"""Fully connected layers."""

import math

import numpy as np

from dnnkit import backend
from dnnkit._util.checks import whole
from dnnkit.backend import Array, Shape
from dnnkit.backend.dtypes import FLOAT16
from dnnkit.nn import init
from dnnkit.nn.layer import Layer, one_shape, wrong_shape
from dnnkit.nn.parameter import Parameter


class Linear(Layer, built_in=True):
    """(N, ..., in_features) → (N, ..., out_features).

    y = x · Wᵀ + b          dx = dy · W          dW = dyᵀ · x          db = Σ dy
    """

    weight: Parameter  # (out_features, in_features)
    x: Array

    def __init__(self, in_features: int, out_features: int, bias: bool = True) -> None:
        self.in_features = whole("in_features", in_features)
        self.out_features = whole("out_features", out_features)
        self.weight = Parameter(np.zeros((out_features, in_features), np.float32))
        self.bias = Parameter(np.zeros(out_features, np.float32)) if bias else None
        init.default(self.weight, self.bias)

    def forward(self, x: Array) -> Array:
        self.x = x
        y = x @ self.weight.data.T
        return y + self.bias.data if self.bias is not None else y

    def backward(self, dy: Array) -> Array:
        rows = dy.reshape(-1, self.out_features)  # (N, ..., out) becomes a matrix
        self.weight.grad = rows.T @ self.x.reshape(-1, self.in_features)
        if self.bias is not None:
            self.bias.grad = rows.sum(axis=0)
        return dy @ self.weight.data

    def output_shape(self, *input_shapes: Shape) -> Shape:
        shape = one_shape(self, *input_shapes)
        if not shape or shape[-1] != self.in_features:
            hint = " (is a Flatten missing?)" if len(shape) > 2 else ""
            raise wrong_shape(self, f"shape (N, {self.in_features}){hint}", shape)
        return (*shape[:-1], self.out_features)

    def flops(self, *input_shapes: Shape) -> int:
        outputs = math.prod(self.output_shape(*input_shapes))
        return outputs * (2 * self.in_features + (self.bias is not None))


class HalfLinear(Linear, built_in=True):
    """A linear layer whose forward product runs in float16, on tensor cores if there are any.

    Only the two operands are rounded. The sums, the bias, the result, the stored weights and the
    whole backward pass stay in float32, because an update is often too small to change a float16.
    """

    def forward(self, x: Array) -> Array:
        self.x = x
        rows = backend.convert(x.reshape(-1, self.in_features), FLOAT16)
        y = backend.matmul(rows, backend.convert(self.weight.data, FLOAT16).T)  # in float32
        y = y.reshape(*x.shape[:-1], self.out_features)
        return y + self.bias.data if self.bias is not None else y
