"""The cross-entropy loss and its gradient, in one kernel."""

from dnnkit import backend
from dnnkit._util.units import ceil_div
from dnnkit.backend import Array
from dnnkit.backend.cuda.loader import THREADS, TemplateKernel

_cross_entropy = TemplateKernel(__file__, "cross_entropy.cu", "cross_entropy")


def cross_entropy_cuda(
    logits: Array, labels: Array, scale: Array, smoothing: float, layout: str
) -> tuple[Array, Array, Array]:
    """Each example's loss, whether it was right, and the gradient of `scale` · the mean loss."""
    losses, correct = backend.empty((2, len(logits)), backend.accumulator(logits.dtype), "cuda")
    gradient = backend.empty(logits.shape, logits.dtype, "cuda", layout)
    results = (losses, correct, gradient)
    _cross_entropy(
        ceil_div(len(logits) * 32, THREADS), logits, labels, scale, *results, smoothing=smoothing
    )
    return results
