"""Activation layers. `forward` is the function, and `backward` its derivative.

Some take `inplace`, as PyTorch's do. It only saves memory there, so here it changes nothing.
"""

import numpy as np

from dnnkit import backend
from dnnkit._util.checks import fraction
from dnnkit.backend import Array, Shape, random
from dnnkit.nn.layer import Layer, one_shape, wrong_shape


class Activation(Layer, built_in=True):
    """The base class of the layers in this file."""

    # The last input and output. Backward needs one of them; a subclass may use the other.
    x: Array
    y: Array

    output_shape = one_shape  # the same as the input's


class ReLU(Activation, built_in=True):
    """y = max(x, 0)."""

    def __init__(self, inplace: bool = False) -> None:
        pass

    def forward(self, x: Array) -> Array:
        self.x, self.y = x, backend.namespace(x).maximum(x, 0)
        return self.y

    def backward(self, dy: Array) -> Array:
        return dy * (self.x > 0)


class LeakyReLU(Activation, built_in=True):
    """y = x where x is positive, and `negative_slope` · x elsewhere, so the slope is never 0."""

    def __init__(self, negative_slope: float = 0.01, inplace: bool = False) -> None:
        self.negative_slope = float(negative_slope)

    def forward(self, x: Array) -> Array:
        self.x, self.y = x, backend.namespace(x).where(x > 0, x, x * self.negative_slope)
        return self.y

    def backward(self, dy: Array) -> Array:
        return backend.namespace(dy).where(self.x > 0, dy, dy * self.negative_slope)


class Sigmoid(Activation, built_in=True):
    """y = 1 / (1 + e⁻ˣ). Its slope is at most 1/4, so every such layer makes gradients smaller."""

    def forward(self, x: Array) -> Array:
        self.x, self.y = x, sigmoid(x)
        return self.y

    def backward(self, dy: Array) -> Array:
        return dy * self.y * (1 - self.y)


class Tanh(Activation, built_in=True):
    """y = tanh(x), which has the shape of a sigmoid but goes from −1 to 1."""

    def forward(self, x: Array) -> Array:
        self.x, self.y = x, backend.namespace(x).tanh(x)
        return self.y

    def backward(self, dy: Array) -> Array:
        return dy * (1 - self.y**2)


class Softmax(Activation, built_in=True):
    """y = eˣ / Σ eˣ along one axis. Every output depends on every input, so backward has a sum."""

    def __init__(self, dim: int = 1) -> None:
        self.dim = dim

    def forward(self, x: Array) -> Array:
        self.x, self.y = x, backend.namespace(x).exp(log_softmax(x, self.dim))
        return self.y

    def backward(self, dy: Array) -> Array:
        return self.y * (dy - (dy * self.y).sum(axis=self.dim, keepdims=True))

    def output_shape(self, *input_shapes: Shape) -> Shape:
        shape = one_shape(self, *input_shapes)
        if not -len(shape) <= self.dim < len(shape):
            raise wrong_shape(self, f"an input with an axis {self.dim}", shape)
        return shape


class Scale(Activation, built_in=True):
    """y = `factor` · x, where the factor is a constant."""

    def __init__(self, factor: float) -> None:
        self.factor = float(factor)

    def forward(self, x: Array) -> Array:
        self.x, self.y = x, x * self.factor
        return self.y

    def backward(self, dy: Array) -> Array:
        return dy * self.factor


class Dropout(Activation, built_in=True):
    """In training, set each element to 0 with probability p, and scale the rest by 1 / (1 − p)."""

    mask: Array

    def __init__(self, p: float = 0.5, inplace: bool = False) -> None:
        self.p = fraction("p", p)

    def forward(self, x: Array) -> Array:
        self.mask = None
        if not self.training:
            return x
        # `p` is checked again, because it can be changed between steps.
        kept = random.draw(x.shape, backend.device_of(x)) >= fraction("p", self.p)
        self.mask = kept.astype(x.dtype) * (1 / (1 - self.p) if self.p < 1 else 0.0)
        return x * self.mask

    def backward(self, dy: Array) -> Array:
        return dy if self.mask is None else dy * self.mask


def sigmoid(x: Array) -> Array:
    with np.errstate(over="ignore"):  # if e⁻ˣ overflows, 1 / ∞ = 0 is the right answer
        return 1 / (1 + backend.namespace(x).exp(-x))


def log_softmax(x: Array, axis: int) -> Array:
    """log(eˣ / Σ eˣ). Subtracting the maximum gives the same result, and eˣ cannot overflow."""
    xp, x = backend.namespace(x), backend.widen(x)
    shifted = x - x.max(axis=axis, keepdims=True)
    return shifted - xp.log(xp.exp(shifted).sum(axis=axis, keepdims=True))
