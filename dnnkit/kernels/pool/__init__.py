"""Launches the max-pooling kernels of maximum.cu."""

from dnnkit import backend
from dnnkit._util.units import ceil_div
from dnnkit.backend import Array, Shape
from dnnkit.backend.cuda.loader import THREADS, TemplateKernel, lanes_for
from dnnkit.kernels.pool.arrays import argmax_dtype
from dnnkit.kernels.windows import pad_into, unpad_into, window_constants
from dnnkit.ops.window import Window

_forward = TemplateKernel(__file__, "maximum.cu", "forward")
_backward = TemplateKernel(__file__, "maximum.cu", "backward")


def forward_cuda(window: Window, x: Array, layout: str) -> tuple[Array, Array]:
    shape = (*x.shape[:2], *window.output_size(x.shape[2:]))
    y = backend.empty(shape, x.dtype, "cuda", layout)
    argmax = backend.empty(shape, argmax_dtype(window), "cuda", layout)
    _launch(_forward, window, layout, x, argmax, y)
    return y, argmax


def backward_cuda(
    window: Window, dy: Array, argmax: Array, input_shape: Shape, layout: str
) -> Array:
    dx = backend.empty(input_shape, dy.dtype, "cuda", layout)
    _launch(_backward, window, layout, dy, argmax, dx)
    return dx


def _launch(
    kernel: TemplateKernel,
    window: Window,
    layout: str,
    source: Array,
    argmax: Array,
    out: Array,
) -> None:
    source = backend.convert(source, layout=layout)
    lanes = lanes_for(source.shape[1], source) if layout == "NHWC" else 1
    rows, columns = window.kernel
    constants = window_constants(window) | {"rows": rows, "columns": columns, "lanes": lanes}
    kernel(ceil_div(out.size // lanes, THREADS), source, argmax, out, **constants)
