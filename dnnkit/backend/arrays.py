"""Making and copying arrays in a chosen format and layout, which `copy` and `astype` forget."""

import math

import numpy as np

from dnnkit.backend import copying
from dnnkit.backend.devices import Array, device_of, namespace
from dnnkit.backend.dtypes import FLOATS, accumulator
from dnnkit.backend.kernels import Kernel, blocks_for, lanes_for
from dnnkit.backend.layouts import Shape, axis_order, has_layout, lay_out

_add = Kernel(__file__, "adding.cu", "add")


def empty(shape: Shape, dtype: np.dtype, device: str, layout: str = "NCHW") -> Array:
    return lay_out(namespace(device).empty(math.prod(shape), dtype), shape, layout)


def zeros(shape: Shape, dtype: np.dtype, device: str, layout: str = "NCHW") -> Array:
    return clear(empty(shape, dtype, device, layout))


def clear(array: Array) -> Array:
    """Set to zero an array that fills its memory, in whatever layout."""
    if device_of(array) == "cuda":
        array.data.memset_async(0, array.nbytes)
    else:
        array.fill(0)
    return array


def assign(target: Array, source: Array, *, accumulate: bool = False) -> Array:
    """`target[...] = source`, or `+=`, between any formats and strides."""
    if device_of(target) == "cuda" and target.dtype in FLOATS and source.dtype in FLOATS:
        copying.copy(target, source, accumulate)
        return target
    with np.errstate(over="ignore"):  # float16 overflows to infinity: loss scaling counts on it
        if accumulate:
            target += source
        else:
            target[...] = source
    return target


def convert(array: Array, dtype: np.dtype | None = None, layout: str | None = None) -> Array:
    """The array in another format, layout or both; itself, if it has them already."""
    dtype = array.dtype if dtype is None else dtype
    if array.dtype == dtype and (layout is None or has_layout(array, layout)):
        return array
    if layout is None:
        return assign(namespace(array).empty_like(array, dtype), array)
    return assign(empty(array.shape, dtype, device_of(array), layout), array)


def widen(array: Array) -> Array:
    """The array in the format that arithmetic is done in."""
    return convert(array, accumulator(array.dtype))


def aligned(array: Array) -> Array:
    """A GPU array that starts on a 16-byte boundary, as wide loads need. Only a slice may not."""
    return array if array.data.ptr % 16 == 0 else assign(namespace(array).empty_like(array), array)


def add(a: Array, b: Array, layout: str) -> Array:
    """A new array `a + b`, for operands of one shape and format."""
    if device_of(a) == "cpu":
        return convert(widen(a) + widen(b), a.dtype, layout)
    total = empty(a.shape, a.dtype, "cuda", layout)
    order = axis_order(layout, a.ndim)
    flat = [convert(x, a.dtype, layout).transpose(order).reshape(-1) for x in (total, a, b)]
    lanes = lanes_for(a.size, *flat)
    _add(blocks_for(a.size // lanes), *flat, lanes=lanes)
    return total
