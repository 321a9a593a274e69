"""Between a batch (N, C, *size) and one number a channel: spreading out, and summing back."""

import numpy as np

from dnnkit import backend
from dnnkit.backend import Array, Shape


def per_channel(values: Array, batch: Array) -> Array:
    """View (C,) as (1, C, 1, ...), so that it broadcasts over the batch."""
    return values.reshape(1, *values.shape, *(1,) * (batch.ndim - 1 - values.ndim))


def sum_per_channel(shape: Shape, a: Array, b: Array | None = None) -> Array:
    """Sum `a`, or `a * b`, down to `shape`: the axes after the batch axis that are kept."""
    if backend.device_of(a) == "cuda":  # many short sums first, or most of the GPU would be idle
        over_batch = (backend.widen(a) if b is None else a * b).sum(axis=0)
        return over_batch.reshape(*shape, -1).sum(axis=-1)
    # The same, without a temporary the size of the batch. Rows are summed first, to round less.
    axes = list(range(a.ndim))
    kept = axes[1 : max(len(shape) + 1, a.ndim - 1)]
    factors = (backend.widen(a), axes) if b is None else (a, axes, b, axes)
    return np.einsum(*factors, kept).sum(axis=tuple(range(len(shape), len(kept))))
