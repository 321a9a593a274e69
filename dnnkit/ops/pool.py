"""Pooling: one number for each window, which is its largest value or its mean."""

import math

import numpy as np

from dnnkit import backend
from dnnkit.backend import Array, Shape
from dnnkit.ops.window import Window, col2im, im2col


def max_pool(x: Array, window: Window) -> tuple[Array, Array]:
    """Each window's maximum, and which tap held it. Of equal values, the first is taken."""
    columns = im2col(x, window, fill=-math.inf)  # (N, C, taps, *output)
    return columns.max(axis=2), columns.argmax(axis=2)


def max_pool_backward(dy: Array, argmax: Array, input_shape: Shape, window: Window) -> Array:
    """Only the tap that held the maximum gets the gradient."""
    xp = backend.namespace(dy)
    taps = [xp.where(argmax == tap, dy, 0) for tap in range(math.prod(window.kernel))]
    return col2im(xp.stack(taps, axis=2), window, input_shape)


def max_pool_indices(argmax: Array, input_shape: Shape, window: Window) -> Array:
    """Turn tap numbers into positions in the flattened channel, like PyTorch's `return_indices`."""
    xp = backend.namespace(argmax)
    taps = xp.unravel_index(argmax.astype(np.int64), window.kernel)
    outputs, indices = xp.indices(argmax.shape[2:]), 0
    for axis, size in enumerate(input_shape[2:]):
        position = outputs[axis] * window.stride[axis] + taps[axis] * window.dilation[axis]
        indices = indices * size + position - window.padding[axis][0]
    return indices


def avg_pool(x: Array, window: Window, divisor: Array) -> Array:
    """Each window's sum, divided by its `divisor`, which has the shape (*output)."""
    return im2col(x, window).sum(axis=2) / divisor


def avg_pool_backward(dy: Array, input_shape: Shape, window: Window, divisor: Array) -> Array:
    """Every tap of a window gets the same part of the gradient."""
    columns = [dy / divisor] * math.prod(window.kernel)
    return col2im(backend.namespace(dy).stack(columns, axis=2), window, input_shape)


def avg_pool_divisor(x: Array, window: Window, counted: tuple[tuple[int, int], ...]) -> Array:
    """For each window, how many values it averages. `counted` is the padding that counts too."""
    xp, dtype = backend.namespace(x), backend.accumulator(x.dtype)
    divisor = xp.ones((), dtype)
    for axis, outputs in enumerate(window.output_size(x.shape[2:])):
        start = xp.arange(outputs, dtype=dtype) * window.stride[axis] - window.padding[axis][0]
        before, after = counted[axis]
        stop = xp.minimum(start + window.kernel[axis], x.shape[2 + axis] + after)
        divisor = divisor[..., None] * (stop - xp.maximum(start, -before))
    return divisor
