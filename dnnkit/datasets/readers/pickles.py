"""Read CIFAR's pickles safely.

A pickle is a small program that may import and call any function. This reader allows only the few
names that build an array of bytes, and replaces each with a stub that records its arguments. So a
file cannot call any real function, including NumPy's.
"""

import io
import pickle
import pickletools
from collections.abc import Callable
from typing import Any

import numpy as np


class _Call:
    """What a pickle passed to a function, and the state that it then gave the result."""

    def __init__(self, *arguments: Any) -> None:
        self.arguments = arguments

    def __setstate__(self, state: Any) -> None:
        self.state = state


def _encode(text: str, encoding: str) -> bytes:
    """Python 3 stores bytes in an old-format pickle as Latin-1 text."""
    return text.encode("latin-1")


_ALLOWED: dict[str, Callable[..., object]] = {
    "numpy.ndarray": _Call,
    "numpy.dtype": _Call,
    "numpy.core.multiarray._reconstruct": _Call,
    "numpy.core.numeric._frombuffer": _Call,
    "_codecs.encode": _encode,
}


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        wanted = f"{module}.{name}".replace("numpy._core.", "numpy.core.")  # renamed in NumPy 2
        if wanted not in _ALLOWED:
            raise pickle.UnpicklingError(f"it asks for {module}.{name}, which is not allowed")
        stub = _ALLOWED[wanted]
        return lambda *arguments: stub(*arguments)  # a new function, as the file could modify it


def read_batch(source: str, data: bytes, label_key: str) -> tuple[np.ndarray, np.ndarray]:
    """Read a pickled dictionary's "data", uint8 (N, pixels), and its labels, (N,)."""
    try:
        _check_sizes(data)
        batch = _Unpickler(io.BytesIO(data), encoding="bytes").load()
        batch = {key.decode() if isinstance(key, bytes) else key: batch[key] for key in batch}
        return _byte_array(batch["data"]), np.fromiter(batch[label_key], np.int64)
    except Exception as error:  # A damaged pickle can raise nearly anything.
        raise ValueError(f"{source} is damaged or is not a CIFAR batch: {error!r}") from error


def _check_sizes(data: bytes) -> None:
    """Check the sizes that the pickle states. Loading it would allocate them without a check."""
    for opcode, argument, _ in pickletools.genops(data):  # raises if a string overruns the file
        if opcode.name.endswith("PUT") and isinstance(argument, int) and argument > len(data):
            raise pickle.UnpicklingError(f"it claims to hold {argument:,} objects")


def _byte_array(call: _Call) -> np.ndarray:
    if hasattr(call, "state"):
        _, shape, dtype, fortran_order, data = call.state
        order = "F" if fortran_order else "C"
    else:  # pickle protocol 5
        data, dtype, shape, order = call.arguments
    if dtype.arguments[0] not in ("u1", b"u1"):
        raise TypeError(f"its pixels are of type {dtype.arguments[0]!r}, not bytes")
    return np.frombuffer(data, np.uint8).reshape(shape, order="F" if order == "F" else "C")
