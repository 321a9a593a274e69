"""Softmax, and the cross-entropy loss built on it."""

from dnnkit import backend
from dnnkit.backend import Array, Kernel, blocks_for

_cross_entropy = Kernel(__file__, "cross_entropy.cu", "cross_entropy")


def log_softmax(x: Array, axis: int) -> Array:
    """log(eˣ / Σ eˣ). Subtracting the maximum changes nothing, except that eˣ cannot overflow."""
    xp, x = backend.namespace(x), backend.widen(x)
    shifted = x - x.max(axis=axis, keepdims=True)
    return shifted - xp.log(xp.exp(shifted).sum(axis=axis, keepdims=True))


def cross_entropy_cuda(
    logits: Array, labels: Array, scale: Array, smoothing: float, layout: str
) -> tuple[Array, Array, Array]:
    """Each example's loss, whether it was right, and the gradient of `scale` · the mean loss."""
    losses, hits = backend.empty((2, len(logits)), backend.accumulator(logits.dtype), "cuda")
    gradient = backend.empty(logits.shape, logits.dtype, "cuda", layout)
    results = (losses, hits, gradient)
    _cross_entropy(
        blocks_for(len(logits) * 32), logits, labels, scale, *results, smoothing=smoothing
    )
    return results
