"""Batch norm as tuned array code. It works in place, because new arrays are slow on a CPU.

Its CUDA kernels are in epilogue/, fused with the layers that usually follow it.
"""

from dnnkit import backend
from dnnkit.backend import Array
from dnnkit.kernels.channels import sum_per_channel
from dnnkit.nn.batch_norm import BatchNorm
from dnnkit.ops.normalisation import per_channel


class FastBatchNorm:
    def forward(self, layer: BatchNorm, x: Array) -> Array:
        layer.x, layer.from_batch = x, layer.uses_batch(x.shape)
        gamma, beta = layer.gamma_and_beta(x)
        x, count = backend.widen(x), x.size // gamma.size
        if not layer.from_batch:
            layer.saved_mean = layer.running_mean.data.copy()
            layer.saved_invstd = (layer.running_var.data + layer.eps) ** -0.5
            centred = x - per_channel(layer.saved_mean, x)
            return _scale_and_shift(centred, gamma * layer.saved_invstd, beta)

        # E[x²] − E[x]² would subtract two large and nearly equal numbers. So subtract a rough mean
        # first, and take both statistics from what is left, which is small.
        rough = sum_per_channel(gamma.shape, x) / count
        centred = x - per_channel(rough, x)
        remainder = sum_per_channel(gamma.shape, centred) / count
        variance = sum_per_channel(gamma.shape, centred, centred) / count - remainder**2
        layer.saved_mean, layer.saved_invstd = rough + remainder, (variance + layer.eps) ** -0.5
        layer.update_running_statistics(layer.saved_mean, variance, count)
        scale = gamma * layer.saved_invstd
        return _scale_and_shift(centred, scale, beta - remainder * scale)

    def backward(self, layer: BatchNorm, dy: Array) -> Array:
        (gamma, _), invstd = layer.gamma_and_beta(dy), layer.saved_invstd
        dy, count = backend.widen(dy), dy.size // gamma.size
        centred = backend.widen(layer.x) - per_channel(layer.saved_mean, dy)
        dbeta = sum_per_channel(gamma.shape, dy)
        dgamma = sum_per_channel(gamma.shape, dy, centred) * invstd
        for parameter, gradient in ((layer.weight, dgamma), (layer.bias, dbeta)):
            if parameter:
                parameter.grad = gradient
        if not layer.from_batch:
            return dy * per_channel(gamma * invstd, dy)
        dx = _scale_and_shift(centred, -invstd * dgamma / count, -dbeta / count)
        dx += dy
        dx *= per_channel(gamma * invstd, dy)
        return dx


def _scale_and_shift(array: Array, scale: Array, shift: Array) -> Array:
    array *= per_channel(scale, array)
    array += per_channel(shift, array)
    return array
