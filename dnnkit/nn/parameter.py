"""The arrays that a layer keeps from step to step."""

import copy
from typing import Self

import numpy as np

from dnnkit import backend
from dnnkit.backend import Array, Shape
from dnnkit.backend.dtypes import FLOAT32, FLOAT64


class Buffer:
    """An array that is saved with the model but not trained, such as a running mean.

    Assigning to `data` copies into the existing memory, because CUDA graphs point there.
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

    def _move(self, device: str, dtype: np.dtype) -> None:
        self._data = backend.convert(backend.to_device(self._data, device), dtype)

    def _view(self, part: slice) -> Self:
        """A part of it, in the same memory."""
        view = copy.copy(self)
        view._data = self._data[part]
        return view

    def _saved(self) -> np.ndarray:
        on_host = backend.to_numpy(self._data)  # from a GPU, this is a copy already
        return np.array(on_host) if on_host is self._data else on_host

    def __repr__(self) -> str:
        return f"{type(self).__name__}(shape={self.shape}, dtype={self._data.dtype.name})"


class Counter(Buffer):
    """A buffer that is saved as an integer."""

    def _saved(self) -> np.ndarray:
        return super()._saved().astype(np.int64)


class Parameter(Buffer):
    """An array that is trained. `backward` sets its `grad`, unless it is `frozen`."""

    def __init__(self, data: Array, frozen: bool = False) -> None:
        super().__init__(data)
        self._grad = backend.namespace(self._data).zeros_like(self._data)
        self.frozen = frozen

    @property
    def grad(self) -> Array:
        return self._grad

    @grad.setter
    def grad(self, values: Array) -> None:
        _overwrite(self._grad, values, "grad")

    def _move(self, device: str, dtype: np.dtype) -> None:
        super()._move(device, dtype)
        self._grad = backend.convert(backend.to_device(self._grad, device), dtype)

    def _view(self, part: slice) -> Self:
        view = super()._view(part)
        view._grad = self._grad[part]
        return view


def gradient_of(parameter: Parameter | None) -> Array | None:
    """Where a parameter's gradient goes, or None if nobody wants it."""
    return None if parameter is None or parameter.frozen else parameter.grad


def _overwrite(target: Array, values: Array, what: str) -> None:
    if values is target:  # as after `parameter.data -= step`
        return
    values = backend.to_device(values, backend.device_of(target))
    if values.shape != target.shape:
        raise ValueError(f"{what} has shape {target.shape} and cannot be set to {values.shape}")
    backend.assign(target, values)
