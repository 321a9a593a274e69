"""The fast versions of the pooling layers. They never copy the windows out."""

import math

import numpy as np

from dnnkit import backend
from dnnkit._util.units import ceil_div
from dnnkit.backend import Array, Shape
from dnnkit.backend.cuda.loader import THREADS, TemplateKernel, lanes_for
from dnnkit.kernels.windows import pad_into, window_constants
from dnnkit.nn.pooling import AvgPool, MaxPool
from dnnkit.ops import pool
from dnnkit.ops.window import Window

_forward = TemplateKernel(__file__, "maximum.cu", "forward")
_backward = TemplateKernel(__file__, "maximum.cu", "backward")


def _argmax_dtype(window: Window) -> np.dtype:
    return np.dtype(np.uint8 if math.prod(window.kernel) <= 256 else np.int32)


class FastMaxPool:
    def forward(self, layer: MaxPool, x: Array) -> Array:
        xp, window, layer.input_shape = backend.namespace(x), layer.window_for(x.shape), x.shape
        if xp is not np and layer.ndim == 2:
            shape = (*x.shape[:2], *window.output_size(x.shape[2:]))
            layer.winners = backend.empty(shape, _argmax_dtype(window), "cuda", layer.layout)
            return _launch(_forward, layer, x, shape)
        first, *others = _taps(window, x, layer.layout, -math.inf)
        y = first.copy(order="K")
        layer.winners = argmax = xp.zeros_like(y, dtype=_argmax_dtype(window))
        for tap, values in enumerate(others, start=1):
            # Later taps have larger numbers, so this is a fast `where(values > y, tap, argmax)`.
            xp.maximum(argmax, (values > y) * argmax.dtype.type(tap), out=argmax)
            xp.maximum(y, values, out=y)
        if xp is not np or np.isnan(y.max(initial=0)):  # `>` never chooses a NaN
            for tap, values in reversed(list(enumerate([first, *others]))):
                xp.copyto(argmax, argmax.dtype.type(tap), where=xp.isnan(values))
        return y

    def backward(self, layer: MaxPool, dy: Array) -> Array:
        if backend.device_of(dy) == "cuda" and layer.ndim == 2:
            return _launch(_backward, layer, dy, layer.input_shape)
        window, dy = layer.window_for(layer.input_shape), backend.widen(dy)
        padded = _padded_array(window, layer.input_shape, dy, layer.layout)
        if not (tiles := window.tiles(layer.input_shape[2:])):
            backend.clear(padded)
        for tap, (_, region) in enumerate(window.taps(dy.shape[2:])):
            if tiles:  # every pixel is written exactly once
                backend.namespace(dy).multiply(dy, layer.winners == tap, out=padded[region])
            else:
                padded[region] += dy * (layer.winners == tap)
        return window.cropped(padded, layer.input_shape)


def _launch(kernel: TemplateKernel, layer: MaxPool, source: Array, shape: Shape) -> Array:
    """Run one pass of max pooling on the GPU. Returns its result, which has this shape."""
    window, layout = layer.window_for(layer.input_shape), layer.layout
    source, argmax = (backend.convert(a, layout=layout) for a in (source, layer.winners))
    result = backend.empty(shape, source.dtype, "cuda", layout)
    lanes = lanes_for(source.shape[1], source) if layout == "NHWC" else 1
    rows, columns = window.kernel
    constants = window_constants(window) | {"rows": rows, "columns": columns, "lanes": lanes}
    kernel(ceil_div(result.size // lanes, THREADS), source, argmax, result, **constants)
    return result


class FastAvgPool:
    def forward(self, layer: AvgPool, x: Array) -> Array:
        window, layer.input_shape = layer.window_for(x.shape), x.shape
        layer.divisor = pool.avg_pool_divisor(x, window, layer.counted_padding)
        return sum(_taps(window, x, layer.layout, 0)) / layer.divisor

    def backward(self, layer: AvgPool, dy: Array) -> Array:
        window, part = layer.window_for(layer.input_shape), backend.widen(dy) / layer.divisor
        padded = backend.clear(_padded_array(window, layer.input_shape, part, layer.layout))
        for _, region in window.taps(dy.shape[2:]):
            padded[region] += part
        return window.cropped(padded, layer.input_shape)


def _taps(window: Window, x: Array, layout: str, fill: float) -> list[Array]:
    """For each tap, a view of the values that it reads."""
    size, x = window.output_size(x.shape[2:]), backend.widen(x)
    if window.pads:
        x = pad_into(window, x, _padded_array(window, x.shape, x, layout), fill)
    return [x[region] for _, region in window.taps(size)]


def _padded_array(window: Window, input_shape: Shape, like: Array, layout: str) -> Array:
    shape = (*input_shape[:2], *window.padded_size(input_shape[2:]))
    return backend.empty(shape, like.dtype, backend.device_of(like), layout)
