"""Max pooling. Forward remembers which tap won each window; backward sends the gradient there."""

import math

import numpy as np

from dnnkit import backend
from dnnkit.backend import Array, Shape
from dnnkit.ops.window import Window


def forward(window: Window, x: Array, layout: str) -> tuple[Array, Array]:
    """The maxima, and the number of the tap that held each. Of equal values, the first wins."""
    xp = backend.namespace(x)
    padded = window.padded(backend.widen(x), layout, -math.inf)  # padding must never win
    first, *others = (padded[region] for _, region in window.taps(window.output_size(x.shape[2:])))
    y = first.copy(order="K")
    winners = xp.zeros_like(y, dtype=winner_dtype(window))
    for number, values in enumerate(others, start=1):
        # Later taps have larger numbers, so this is a fast `where(values > y, number, winners)`.
        xp.maximum(winners, (values > y) * winners.dtype.type(number), out=winners)
        xp.maximum(y, values, out=y)
    return y, winners


def backward(window: Window, dy: Array, winners: Array, input_shape: Shape, layout: str) -> Array:
    xp, dy = backend.namespace(dy), backend.widen(dy)
    if window.tiles(input_shape[2:]):  # every pixel is about to be written
        padded = backend.empty(input_shape, dy.dtype, backend.device_of(dy), layout)
    else:
        padded = window.padded_zeros(input_shape, dy, layout)
    for number, (_, region) in enumerate(window.taps(dy.shape[2:])):
        if window.overlaps:
            padded[region] += dy * (winners == number)  # a pixel may win several windows
        else:
            xp.multiply(dy, winners == number, out=padded[region])
    return window.cropped(padded, input_shape)


def flat_indices(window: Window, winners: Array, input_size: Shape) -> Array:
    """Turn tap numbers into positions in the flattened input, like PyTorch's `return_indices`."""
    xp = backend.namespace(winners)
    taps = xp.unravel_index(winners.astype(np.int64), window.kernel)
    outputs = xp.indices(winners.shape[2:])
    flat = xp.zeros(winners.shape, np.int64)
    for axis, size in enumerate(input_size):
        position = outputs[axis] * window.stride[axis] + taps[axis] * window.dilation[axis]
        flat = flat * size + position - window.padding[axis][0]
    return flat


def winner_dtype(window: Window) -> np.dtype:
    return np.dtype(np.uint8 if math.prod(window.kernel) <= 256 else np.int32)
