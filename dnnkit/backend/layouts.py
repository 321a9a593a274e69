"""Memory layouts. A shape is always (N, C, *spatial); a layout says which axis varies fastest.

    NCHW   an image at a time, a channel at a time: what NumPy does unasked
    NHWC   channels last: a pixel's channels lie together, as tensor cores want them
    CHWN   batch last: every slice of an image is a long run of memory, as NumPy wants it

The names serve any number of spatial axes, none included. Convolutions also use CNHW, a channel at
a time, for scratch arrays of their own.
"""

import functools
from typing import TypeAlias

import numpy as np

from dnnkit.backend.devices import Array
from dnnkit.backend.dtypes import is_half

Shape: TypeAlias = tuple[int, ...]

LAYOUTS = ("NCHW", "NHWC", "CHWN")


def resolve(layout: str) -> str:
    if layout not in LAYOUTS:
        raise ValueError(f"layout must be one of {', '.join(LAYOUTS)}, not {layout!r}")
    return layout


def best_layout(device: str, dtype: np.dtype) -> str:
    """NumPy wants long runs, tensor cores want channels together, and other kernels want rows."""
    if device == "cpu":
        return "CHWN"
    return "NHWC" if is_half(dtype) else "NCHW"


@functools.cache
def axis_order(layout: str, ndim: int) -> Shape:
    """The axes from the slowest to the fastest in memory: (0, 2, 3, 1) for NHWC."""
    if ndim < 2:
        return tuple(range(ndim))
    axes = {"N": [0], "C": [1], "H": list(range(2, ndim)), "W": []}
    return tuple(axis for letter in layout for axis in axes[letter])


def lay_out(memory: Array, shape: Shape, layout: str) -> Array:
    """View a flat run of memory as an array of this shape and layout."""
    order = axis_order(layout, len(shape))
    stored = memory.reshape([shape[axis] for axis in order])
    return stored.transpose([order.index(axis) for axis in range(len(shape))])


def has_layout(array: Array, layout: str) -> bool:
    """Whether the array fills its memory in this order. With axes of size 1, several may hold."""
    return array.transpose(axis_order(layout, array.ndim)).flags.c_contiguous
