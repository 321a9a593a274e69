"""Adding one number for each channel to a batch (N, C, *size), and summing a batch by channel."""

import numpy as np

from dnnkit import backend
from dnnkit.backend import Array, Shape
from dnnkit.ops.normalisation import per_channel


def add_bias(y: Array, bias: Array) -> Array:
    """Add (C,) to the batch in place, and return the batch."""
    spread = backend.namespace(y).broadcast_to(per_channel(bias, y), y.shape)
    return backend.assign(y, spread, accumulate=True)


def sum_per_channel(shape: Shape, a: Array, b: Array | None = None) -> Array:
    """Sum `a`, or `a * b`, down to `shape`: the axes after the batch axis that are kept."""
    if backend.device_of(a) == "cuda":  # many short sums first, or most of the GPU would be idle
        over_batch = (backend.widen(a) if b is None else a * b).sum(axis=0)
        return over_batch.reshape(*shape, -1).sum(axis=-1)
    # This needs no temporary array of the batch's size. Rows are summed first, to round less.
    axes = list(range(a.ndim))
    kept = axes[1 : max(len(shape) + 1, a.ndim - 1)]
    factors = (backend.widen(a), axes) if b is None else (a, axes, b, axes)
    return np.einsum(*factors, kept).sum(axis=tuple(range(len(shape), len(kept))))
