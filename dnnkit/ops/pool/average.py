"""Average pooling: every tap of a window gets an equal share, going forward and coming back."""

from dnnkit import backend
from dnnkit.backend import Array, Shape
from dnnkit.ops.window import Window


def counts(
    window: Window, input_size: Shape, counted: tuple[tuple[int, int], ...], like: Array
) -> Array:
    """Each window's divisor: its taps on the input, or on the `counted` part of the padding."""
    xp = backend.namespace(like)
    total = xp.ones((), backend.accumulator(like.dtype))
    for axis, outputs in enumerate(window.output_size(input_size)):
        start = (
            xp.arange(outputs, dtype=total.dtype) * window.stride[axis] - window.padding[axis][0]
        )
        before, after = counted[axis]
        stop = xp.minimum(start + window.kernel[axis], input_size[axis] + after)
        total = total[..., None] * (stop - xp.maximum(start, -before))
    return total


def forward(window: Window, x: Array, divisor: Array, layout: str) -> Array:
    padded = window.padded(backend.widen(x), layout)
    return sum(padded[region] for _, region in window.taps(divisor.shape)) / divisor


def backward(window: Window, dy: Array, divisor: Array, input_shape: Shape, layout: str) -> Array:
    share = backend.widen(dy) / divisor
    padded = window.padded_zeros(input_shape, share, layout)
    for _, region in window.taps(divisor.shape):
        padded[region] += share
    return window.cropped(padded, input_shape)
