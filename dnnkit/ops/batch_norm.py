"""Batch normalisation. Its CUDA kernels are in tail/, fused with what usually follows it.

    y = γ · (x − mean) / √(variance + ε) + β

The statistics have the shape of γ: (C,) for one a channel, or (C, H, W) for one a position.
"""

from dnnkit import backend
from dnnkit.backend import Array
from dnnkit.ops.channels import per_channel, sum_per_channel


def forward_training(
    x: Array, gamma: Array, beta: Array, eps: float
) -> tuple[Array, Array, Array, Array]:
    """The output, and the batch's mean, inverse standard deviation and unbiased variance."""
    x, count = backend.widen(x), x.size // gamma.size
    # E[x²] − E[x]² would subtract two large and nearly equal numbers. So centre first, on a rough
    # mean, and take both statistics from what is left, which is small.
    rough = sum_per_channel(gamma.shape, x) / count
    centred = x - per_channel(rough, x)
    remainder = sum_per_channel(gamma.shape, centred) / count
    variance = sum_per_channel(gamma.shape, centred, centred) / count - remainder**2
    mean, invstd = rough + remainder, (variance + eps) ** -0.5

    y = _scale_and_shift(centred, gamma * invstd, beta - remainder * gamma * invstd)
    return y, mean, invstd, variance * (count / (count - 1))


def forward_inference(x: Array, gamma: Array, beta: Array, mean: Array, invstd: Array) -> Array:
    return _scale_and_shift(backend.widen(x) - per_channel(mean, x), gamma * invstd, beta)


def backward(
    dy: Array, x: Array, gamma: Array, mean: Array, invstd: Array, from_batch: bool
) -> tuple[Array, Array, Array]:
    """dx, dγ and dβ. With x̂ the normalised input,

        dx = γ · invstd · (dy − mean(dy) − x̂ · mean(dy · x̂))

    The last two terms are there because each x also moved the batch's mean and its variance.
    """
    dy, count = backend.widen(dy), x.size // gamma.size
    centred = backend.widen(x) - per_channel(mean, x)
    dbeta = sum_per_channel(gamma.shape, dy)
    dgamma = sum_per_channel(gamma.shape, dy, centred) * invstd
    if not from_batch:
        return dy * per_channel(gamma * invstd, x), dgamma, dbeta
    dx = _scale_and_shift(centred, -invstd * dgamma / count, -dbeta / count)
    dx += dy
    dx *= per_channel(gamma * invstd, x)
    return dx, dgamma, dbeta


def _scale_and_shift(scratch: Array, scale: Array, shift: Array) -> Array:
    """In place, because on a CPU a fresh array costs more than the arithmetic."""
    scratch *= per_channel(scale, scratch)
    scratch += per_channel(shift, scratch)
    return scratch
