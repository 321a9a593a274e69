"""The arrays that a layer keeps from step to step."""

from typing import Any

import numpy as np

from dnnkit import backend
from dnnkit._util.checks import unknown_attribute
from dnnkit.backend import Array, Shape
from dnnkit.backend.dtypes import FLOAT32, FLOAT64


class Buffer:
    """An array that is saved with the model but not trained, such as a running mean.

    Assigning to `data` copies into the existing array, because the engine keeps its address.
    """

    def __init__(self, data: Array) -> None:
        data = backend.namespace(data).array(data, order="C")
        self._data = data if data.dtype == FLOAT64 else data.astype(FLOAT32)

    @property
    def data(self) -> Array:
        return self._data

    @data.setter
    def data(self, values: Array) -> None:
        _overwrite(self._data, values, "data")

    @property
    def shape(self) -> Shape:
        return self._data.shape

    def numpy(self) -> np.ndarray:
        """A copy of `data` in the CPU's memory."""
        return backend.numpy_copy(self._data)

    def rebind(self, data: Array, grad: Array = None) -> None:
        """Use these arrays from now on, in place of the present ones. Nothing is copied."""
        self._data = data
        if grad is not None:
            self._grad = grad

    def move(self, device: str, dtype: np.dtype) -> None:
        """Put the arrays on a device, in a number format."""
        arrays = (self.data, self.grad) if isinstance(self, Parameter) else (self.data,)
        self.rebind(*(backend.convert(backend.to_device(a, device), dtype) for a in arrays))

    def __setattr__(self, name: str, value: Any) -> None:
        is_unknown = not name.startswith("_") and not hasattr(type(self), name)
        if is_unknown and type(self) in (Buffer, Parameter):
            raise unknown_attribute(self, name, [n for n in dir(self) if n[0] != "_"])
        super().__setattr__(name, value)

    def __repr__(self) -> str:
        return f"{type(self).__name__}(shape={self.shape}, dtype={self._data.dtype.name})"


class Counter(Buffer):
    """A buffer that is saved as an integer."""

    def numpy(self) -> np.ndarray:
        return super().numpy().astype(np.int64)


class Parameter(Buffer):
    """An array that is trained. `backward` sets its `grad`.

    If it is `frozen`, setting `grad` does nothing, so a layer's `backward` need not check that.
    """

    frozen = False

    def __init__(self, data: Array, frozen: bool = False) -> None:
        super().__init__(data)
        self._grad = backend.namespace(self._data).zeros_like(self._data)
        self.frozen = frozen

    @property
    def grad(self) -> Array:
        return self._grad

    @grad.setter
    def grad(self, values: Array) -> None:
        if not self.frozen:
            _overwrite(self._grad, values, "grad")


def _overwrite(target: Array, values: Array, what: str) -> None:
    if values is target:  # this happens in `parameter.data -= step`
        return
    if type(values) is not type(target):
        values = backend.to_device(values, backend.device_of(target))
    if values.shape != target.shape:
        raise ValueError(
            f"{what} has shape {target.shape} and cannot be set to an array of shape {values.shape}"
        )
    target[...] = values
