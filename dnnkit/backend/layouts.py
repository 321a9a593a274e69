"""Memory layouts. A shape is always (N, C, *spatial); a layout says which axis varies fastest.

    NCHW   one image after another, and one channel after another: NumPy's default
    NHWC   channels last: a pixel's channels are next to each other, which suits tensor cores
    CHWN   batch last: each pixel of all images is contiguous, which makes NumPy's loops long

The same names are used for any number of spatial axes, also for none. Convolution algorithms also
use CNHW, with the channel first, for their scratch arrays.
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
    """The fastest layout: batch last for NumPy, channels last for tensor cores, or else NCHW."""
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
    """View a contiguous vector as an array of this shape and layout."""
    order = axis_order(layout, len(shape))
    stored = memory.reshape([shape[axis] for axis in order])
    return stored.transpose([order.index(axis) for axis in range(len(shape))])


def has_layout(array: Array, layout: str) -> bool:
    """Whether the array is contiguous in this layout. With axes of size 1, several can fit."""
    return array.transpose(axis_order(layout, array.ndim)).flags.c_contiguous
