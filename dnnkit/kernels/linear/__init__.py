"""Linear layers: kernels for small ones on a GPU, and matrix products for all others."""

from dnnkit import backend
from dnnkit._util.units import ceil_div
from dnnkit.backend import Array
from dnnkit.backend.cuda.loader import THREADS, TemplateKernel
from dnnkit.kernels.products import matmul
from dnnkit.nn import Linear

_forward = TemplateKernel(__file__, "small.cu", "forward")
_backward = TemplateKernel(__file__, "small.cu", "backward")

MOST_PRODUCTS = 2**23
"""Up to this size, a launch takes longer than the arithmetic, so fewer kernels are faster."""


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


class FastLinear:
    """`nn.Linear` with tensor cores on a GPU and with threads on a CPU. It skips unused results."""

    needs_dx = True

    def forward(self, layer: Linear, x: Array) -> Array:
        layer.x = x
        y = matmul(x.reshape(-1, layer.in_features), backend.convert(layer.weight.data, x.dtype).T)
        if layer.bias:
            y += layer.bias.data
        return y.reshape(*x.shape[:-1], layer.out_features)

    def backward(self, layer: Linear, dy: Array) -> Array:
        rows = dy.reshape(-1, layer.out_features)
        if not layer.weight.frozen:
            matmul(rows.T, layer.x.reshape(-1, layer.in_features), out=layer.weight.grad)
        if layer.bias and not layer.bias.frozen:
            layer.bias.grad = backend.widen(rows).sum(axis=0)
        if not self.needs_dx:
            return None
        return matmul(rows, backend.convert(layer.weight.data, dy.dtype)).reshape(layer.x.shape)
