"""Small linear layers on the GPU. Larger ones are just `backend.matmul`; see nn/linear.py."""

from dnnkit import backend
from dnnkit._util.units import ceil_div
from dnnkit.backend import Array
from dnnkit.backend.cuda.loader import THREADS, TemplateKernel

_forward = TemplateKernel(__file__, "small.cu", "forward")
_backward = TemplateKernel(__file__, "small.cu", "backward")

MOST_PRODUCTS = 2**23
"""Up to this many, starting a kernel costs more than its arithmetic, and fewer kernels win."""


def forward(x: Array, w: Array, bias: Array | None, relu: bool) -> Array:
    y = backend.empty((len(x), len(w)), x.dtype, "cuda")
    _forward(ceil_div(y.size * 8, THREADS), x, w, bias, y, relu=relu, helpers=8)
    return y


def backward(
    dy: Array,
    x: Array,
    w: Array,
    y: Array | None,
    dx: Array | None,
    dw: Array | None,
    db: Array | None,
) -> None:
    """Fill the given gradients, in C order. `y` is the output, if it went through a ReLU."""
    work = sum(ceil_div(result.size, 32) for result in (dx, dw, db) if result is not None)
    _backward(work, dy, x, w, y, dx, dw, db)
