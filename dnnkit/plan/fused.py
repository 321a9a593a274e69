"""The layers that fusion puts in place of others. Each keeps the originals as its parts."""

from typing import Any

from dnnkit import backend, nn
from dnnkit.backend import Array
from dnnkit.kernels import linear
from dnnkit.kernels.epilogue import Epilogue
from dnnkit.kernels.pool import backward_cuda, forward_cuda
from dnnkit.nn.batch_norm import BatchNorm
from dnnkit.nn.parameter import gradient_of
from dnnkit.ops.channels import per_channel, sum_per_channel


class Bias(nn.Layer):
    """A convolution's bias. It adds in place: the convolution's result has no other reader."""

    def __init__(self, bias: nn.Parameter) -> None:
        self.bias = bias

    def forward(self, x: Array) -> Array:
        spread = backend.namespace(x).broadcast_to(per_channel(self.bias.data, x), x.shape)
        return backend.assign(x, spread, accumulate=True)

    def backward(self, dy: Array) -> Array:
        if not self.bias.frozen:
            self.bias.grad = sum_per_channel(self.bias.shape, dy)
        return dy

    def _title(self) -> str:
        return "Bias"


class Fused(nn.Layer):
    """`method` says how the parts are run."""

    method: str

    def __init__(self, *parts: Any) -> None:
        self.parts = parts

    def _part(self, kind: Any) -> Any:
        return next((part for part in self.parts if isinstance(part, kind)), None)

    def _title(self) -> str:
        return " + ".join(type(part).__name__ for part in self.parts)


class PoolFirst(Fused):
    """Neither a bias nor a ReLU changes which value is largest, so both can wait for pooling."""

    method = "pooling first"

    def forward(self, x: Array) -> Array:
        for part in (self.parts[-1], *self.parts[:-1]):
            x = part.forward(x)
        return x

    def backward(self, dy: Array) -> Array:
        for part in (*reversed(self.parts[:-1]), self.parts[-1]):
            dy = part.backward(dy)
        return dy


class FusedEpilogue(Fused):
    """The kernels of kernels/epilogue."""

    method = "epilogue kernel"
    _saves = ("epilogue",)

    def forward(self, x: Array, residual: Array | None = None) -> Array:
        norm, pool = self._part(BatchNorm), self._part(nn.MaxPool2d)
        # A matrix is a batch of 1×1 images, and in C order it has its channels last.
        layout = "NHWC" if x.ndim == 2 and self.layout == "NCHW" else self.layout
        gamma, beta = (None if p is None else p.data for p in self._affine())
        self.epilogue = Epilogue(
            _as_images(x, layout),
            layout,
            None if residual is None else _as_images(residual, layout),
            *self._statistics(norm),
            gamma,
            beta,
            relu=self._part(nn.ReLU) is not None,
            pool=pool.kernel_size if pool else (1, 1),
        )
        if norm and norm.training:
            running = (norm.running_mean, norm.running_var, norm.num_batches_tracked)
            self.epilogue.measure([buffer.data for buffer in running], norm.momentum, norm.eps)
        y = self.epilogue.forward(training=bool(norm and norm.training))
        return y if x.ndim == 4 else y[:, :, 0, 0]

    def backward(self, dy: Array) -> tuple[Array, ...]:
        targets = map(gradient_of, self._affine())
        gradients = self.epilogue.backward(_as_images(dy, self.epilogue.layout), *targets)
        wanted: tuple[Array, ...] = gradients[: 1 + (self.epilogue.residual is not None)]
        return tuple(g if dy.ndim == 4 else g[:, :, 0, 0] for g in wanted)

    def _affine(self) -> tuple[nn.Parameter | None, nn.Parameter | None]:
        first = self._part(BatchNorm | Bias)
        return getattr(first, "weight", None), getattr(first, "bias", None)

    def _statistics(self, norm: BatchNorm | None) -> tuple[Array, Array]:
        """Mean and inverse standard deviation; in training, room for them."""
        if norm is None:
            return None, None
        mean, variance = norm.running_mean.data, norm.running_var.data
        if norm.training:
            return tuple(backend.empty((2, len(mean)), mean.dtype, "cuda"))
        return mean, (variance + norm.eps) ** -0.5


def _as_images(x: Array, layout: str) -> Array:
    return backend.aligned(backend.convert(x if x.ndim == 4 else x[:, :, None, None], None, layout))


class SmallLinear(Fused):
    """The kernels of kernels/linear."""

    method = "linear kernel"
    _saves = ("x", "y")

    def __init__(self, layer: nn.Linear, relu: bool) -> None:
        super().__init__(layer, *[nn.ReLU()] * relu)

    def forward(self, x: Array) -> Array:
        layer, relu = self.parts[0], len(self.parts) == 2
        y = linear.forward(x, layer.weight.data, layer.bias and layer.bias.data, relu)
        self.x, self.y = x, y if relu else None
        return y

    def backward(self, dy: Array) -> Array:
        layer = self.parts[0]
        dx = backend.empty(self.x.shape, dy.dtype, "cuda") if self._needs_dx else None
        dw, db = gradient_of(layer.weight), gradient_of(layer.bias)
        linear.backward(dy, self.x, layer.weight.data, self.y, dx, dw, db)
        return dx


class PoolKernel(Fused):
    """The kernels of ops/pool, for windows that overlap, leave gaps or hang over the edge."""

    method = "pooling kernel"
    _saves = ("winners",)

    def forward(self, x: Array) -> Array:
        self.input_shape, self.window = x.shape, self.parts[0]._window_for(x.shape)
        y, self.winners = forward_cuda(self.window, x, self.layout)
        return y

    def backward(self, dy: Array) -> Array:
        return backward_cuda(self.window, dy, self.winners, self.input_shape, self.layout)
