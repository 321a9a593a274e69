"""A CPU's epilogue: bias or batch norm, ReLU and max pooling, in the loops of kernels/epilogue."""

import numpy as np

from dnnkit import backend, nn
from dnnkit.backend import Array
from dnnkit.kernels import threads
from dnnkit.kernels.compiled import calls
from dnnkit.nn.batch_norm import BatchNorm
from dnnkit.plan.fused import Bias, Fused


class CompiledEpilogue(Fused):
    """Bias and batch norm are both (x − mean) · invstd · gamma + beta, for each channel."""

    method = "compiled loops"

    def forward(self, x: Array) -> Array:
        x = backend.convert(x, layout="CHWN")
        norm, bias, pool = (self._part(kind) for kind in (BatchNorm, Bias, nn.MaxPool2d))
        batch, channels, height, width = x.shape
        rows, columns = pool.kernel_size if pool else (1, 1)
        mean, beta = np.zeros((2, channels), x.dtype)
        invstd = gamma = np.ones(channels, x.dtype)
        if bias:
            beta = bias.bias.data
        if norm:
            if norm.training:
                variance, count = np.empty_like(mean), x.size // channels
                calls.call("statistics", _parts(x), x, mean, variance, count)
                norm.update_running_statistics(mean, variance, count)
            else:
                mean, variance = norm.running_mean.data.copy(), norm.running_var.data
            invstd, (gamma, beta) = (variance + norm.eps) ** -0.5, norm.gamma_and_beta(x)

        height, width = height // rows, width // columns
        y = backend.empty((batch, channels, height, width), x.dtype, "cpu", "CHWN")
        argmax, scale = np.empty(y.size, np.uint8), gamma * invstd
        if columns == 1:  # then a whole row of the images can be one long inner loop
            width, batch = 1, width * batch
        sizes, has_relu = (height, width, batch, rows, columns), bool(self._part(nn.ReLU))
        arrays = x, mean, scale, beta, y, argmax
        calls.call("epilogue_forward", _parts(x), *arrays, has_relu, *sizes)
        settings = bool(norm), bool(norm and norm.training), *sizes
        self.saved = (argmax, x, mean, invstd, scale), settings
        return y

    def backward(self, dy: Array) -> Array:
        (arrays, settings), dy = self.saved, backend.convert(dy, layout="CHWN")
        dx = backend.empty(arrays[1].shape, dy.dtype, "cpu", "CHWN")
        gradients = np.empty((2, dy.shape[1]), dy.dtype)
        calls.call("epilogue_backward", _parts(dx), dy, *arrays, dx, *gradients, *settings)
        for name, gradient in zip(("weight", "bias"), gradients, strict=True):
            if parameter := getattr(self._part(BatchNorm | Bias), name, None):
                parameter.grad = gradient
        return dx


def _parts(x: Array) -> list[tuple[int, int]]:
    """The start and the stop of the channels that each thread takes."""
    parts = threads.split_range(x.shape[1], calls.CHEAPER * threads.FLOPS_A_BYTE * x.nbytes)
    return [(part.start, part.stop) for part in parts]
