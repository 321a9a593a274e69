"""Layers that keep their input's shape. Each derivative stands under its function."""

import numpy as np

from dnnkit import backend
from dnnkit._util.checks import fraction
from dnnkit.backend import Array, Shape, random
from dnnkit.nn.layer import Layer


class Activation(Layer):
    """A subclass gives the mathematics; checks, formats and layouts are dealt with here."""

    _saves: tuple[str, ...] = ("x", "y")

    def _function(self, x: Array) -> Array:
        raise NotImplementedError

    def _gradient(self, dy: Array) -> Array:
        raise NotImplementedError

    def forward(self, x: Array) -> Array:
        self._check(x)
        self.x = x
        self.y = self._store(self._function(backend.widen(x)), x)
        return self.y

    def backward(self, dy: Array) -> Array:
        self._check_gradient(dy)
        return self._store(self._gradient(backend.widen(dy)), dy)

    def output_shape(self, *input_shapes: Shape) -> Shape:
        return self._only(input_shapes)


class ReLU(Activation):
    """max(x, 0)."""

    def _function(self, x: Array) -> Array:
        return backend.namespace(x).maximum(x, 0)

    def _gradient(self, dy: Array) -> Array:
        return dy * (backend.widen(self.x) > 0)


class LeakyReLU(Activation):
    """x where it is positive, and a small multiple of x elsewhere, so that no unit can die."""

    def __init__(self, negative_slope: float = 0.01) -> None:
        self.negative_slope = float(negative_slope)

    def _function(self, x: Array) -> Array:
        return backend.namespace(x).where(x > 0, x, x * self.negative_slope)

    def _gradient(self, dy: Array) -> Array:
        return backend.namespace(dy).where(backend.widen(self.x) > 0, dy, dy * self.negative_slope)


class Sigmoid(Activation):
    """1 / (1 + e⁻ˣ). Its slope is at most 1/4, so gradients shrink in every such layer."""

    def _function(self, x: Array) -> Array:
        return sigmoid(x)

    def _gradient(self, dy: Array) -> Array:
        y = backend.widen(self.y)
        return dy * y * (1 - y)


def sigmoid(x: Array) -> Array:
    with np.errstate(over="ignore"):  # 1 / ∞ is the right answer
        return 1 / (1 + backend.namespace(x).exp(-x))


class Tanh(Activation):
    """The hyperbolic tangent: a sigmoid centred on zero."""

    def _function(self, x: Array) -> Array:
        return backend.namespace(x).tanh(x)

    def _gradient(self, dy: Array) -> Array:
        return dy * (1 - backend.widen(self.y) ** 2)


def log_softmax(x: Array, axis: int) -> Array:
    """log(eˣ / Σ eˣ). Subtracting the maximum changes nothing, except that eˣ cannot overflow."""
    xp, x = backend.namespace(x), backend.widen(x)
    shifted = x - x.max(axis=axis, keepdims=True)
    return shifted - xp.log(xp.exp(shifted).sum(axis=axis, keepdims=True))


class Softmax(Activation):
    """eˣ / Σ eˣ along one axis. Every output depends on every input, hence the sum in backward."""

    def __init__(self, dim: int = 1) -> None:
        self.dim = dim

    def _function(self, x: Array) -> Array:
        return backend.namespace(x).exp(log_softmax(x, self.dim))

    def _gradient(self, dy: Array) -> Array:
        y = backend.widen(self.y)
        return y * (dy - (dy * y).sum(axis=self.dim, keepdims=True))

    def output_shape(self, *input_shapes: Shape) -> Shape:
        shape = self._only(input_shapes)
        if not -len(shape) <= self.dim < len(shape):
            raise self._mismatch(shape, f"an input with an axis {self.dim}")
        return shape


class Scale(Activation):
    """x times a constant."""

    def __init__(self, factor: float) -> None:
        self.factor = float(factor)

    def _function(self, x: Array) -> Array:
        return x * self.factor

    def _gradient(self, dy: Array) -> Array:
        return dy * self.factor


class Dropout(Activation):
    """In training, zero each element with probability p, and scale the rest to keep the mean."""

    _saves = (*Activation._saves, "mask")

    def __init__(self, p: float = 0.5) -> None:
        self.p = fraction("p", p)

    def _function(self, x: Array) -> Array:
        self.mask = None
        if not self.training:
            return x
        kept = random.draw(x.shape, backend.device_of(x)) >= self.p
        self.mask = kept.astype(x.dtype) * (1 / (1 - self.p) if self.p < 1 else 0.0)
        return x * self.mask

    def _gradient(self, dy: Array) -> Array:
        return dy if self.mask is None else dy * self.mask
