"""Convolution as one matrix product. `im2col` turns each window of the input into a column:

    y = W · columns          d columns = Wᵀ · dy          dW = dy · columnsᵀ

x is (N, C, *size): N images of C channels. w is (K, C, *kernel): K filters. y is (N, K, *output),
and has P positions in each channel.

`groups` is usually 1, and that is the 1 in the shapes below. With G groups, the channels and the
filters are divided into G parts, and each part has its own product.
"""

import math

from dnnkit.backend import Array, Shape
from dnnkit.ops.window import Window, col2im, im2col

DIRECTIONS = ("forward", "backward_data", "backward_weights")


def conv(x: Array, w: Array, window: Window, groups: int = 1) -> Array:
    columns = im2col(x, window)  # (N, C, taps, *output)
    filters = w.reshape(groups, len(w) // groups, -1)  # (1, K, C·taps)
    y = filters @ columns.reshape(len(x), groups, filters.shape[2], -1)  # (N, 1, K, P)
    return y.reshape(len(x), len(w), *columns.shape[3:])


def conv_backward_data(
    dy: Array, w: Array, input_shape: Shape, window: Window, groups: int = 1
) -> Array:
    """The gradient of x."""
    filters = w.reshape(groups, len(w) // groups, -1)  # (1, K, C·taps)
    gradient = dy.reshape(len(dy), groups, filters.shape[1], -1)  # (N, 1, K, P)
    columns = filters.swapaxes(1, 2) @ gradient  # (N, 1, C·taps, P)
    columns = columns.reshape(*input_shape[:2], -1, *dy.shape[2:])  # (N, C, taps, *output)
    return col2im(columns, window, input_shape)


def conv_backward_weights(x: Array, dy: Array, window: Window, groups: int = 1) -> Array:
    """The gradient of w. Every image and position uses the same w, so it is a sum over both."""
    columns = im2col(x, window)  # (N, C, taps, *output)
    count = len(x) * math.prod(dy.shape[2:])  # N·P
    columns = columns.transpose(1, 2, 0, *range(3, columns.ndim))  # (C, taps, N, *output)
    columns = columns.reshape(groups, -1, count)  # (1, C·taps, N·P)
    gradient = dy.swapaxes(0, 1).reshape(groups, -1, count)  # (1, K, N·P)
    dw = gradient @ columns.swapaxes(1, 2)  # (1, K, C·taps)
    return dw.reshape(dy.shape[1], -1, *window.kernel)
