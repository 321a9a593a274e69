"""Steps that a plan adds around the model's layers."""

import contextlib
import math
from collections.abc import Iterator
from typing import Any

from dnnkit import backend, nn
from dnnkit.backend import Array, Shape


class Reorder(nn.Layer):
    """Copy an array into another layout, and its gradient back."""

    def __init__(self, source: str, layout: str) -> None:
        self.source, self.layout = source, layout

    def forward(self, x: Array) -> Array:
        return backend.convert(x, layout=self.layout)

    def backward(self, dy: Array) -> Array:
        return backend.convert(dy, layout=self.source)

    def _title(self) -> str:
        return f"Reorder({self.source} to {self.layout})"


class Foreign(nn.Layer):
    """A student's layer, run as it was written: the very object, on arrays in C order.

    Its results are checked, and rounded to the plan's format if its arithmetic has widened them.
    """

    def __init__(self, layer: nn.Layer, shape: Shape, training: bool) -> None:
        self.layer, self.shape, self.training = layer, shape, training

    def forward(self, *inputs: Array) -> Array:
        self.input_shapes, self.dtype = [x.shape for x in inputs], inputs[0].dtype
        with self._in_mode():
            return self._checked(self.layer.forward(*inputs), self.shape, "forward")

    def backward(self, dy: Array) -> Any:
        with self._in_mode():
            returned = self.layer.backward(dy)
        if not self._needs_dx:
            return None
        gradients = returned if isinstance(returned, tuple | list) else [returned]
        if len(gradients) != len(self.input_shapes):
            return returned  # the graph says what is wrong with that
        pairs = zip(gradients, self.input_shapes, strict=True)
        return [self._checked(dx, shape, "backward") for dx, shape in pairs]

    def flops(self, *input_shapes: Shape) -> int:
        return math.prod(self.shape)

    def _forget(self) -> None:
        """What the layer saved is its author's to look at."""

    def _checked(self, result: Any, shape: Shape, method: str) -> Array:
        if getattr(result, "shape", None) != shape:
            came = f"shape {result.shape}" if hasattr(result, "shape") else type(result).__name__
            raise ValueError(f"{self._title()}.{method} returned {came}; expected shape {shape}")
        return backend.convert(backend.to_device(result, self.device), self.dtype, "NCHW")

    @contextlib.contextmanager
    def _in_mode(self) -> Iterator[None]:
        before = [(layer, layer.training) for _, layer in self.layer.named_layers()]
        self.layer.train(self.training)
        try:
            yield
        finally:
            for layer, training in before:
                layer.training = training

    def _title(self) -> str:
        return self.layer._title()
