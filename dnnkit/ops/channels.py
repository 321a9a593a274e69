"""Between a batch (N, C, *size) and one number a channel: spreading out, and summing back."""

import numpy as np

from dnnkit import backend
from dnnkit.backend import Array, Shape


def per_channel(values: Array, batch: Array) -> Array:
    """View (C,) as (1, C, 1, ...), so that it broadcasts over the batch."""
    return values.reshape(1, *values.shape, *(1,) * (batch.ndim - 1 - values.ndim))


def sum_per_channel(shape: Shape, a: Array, b: Array | None = None) -> Array:
    """Sum `a`, or `a * b`, down to `shape`: the axes after the batch axis that are kept."""
    summed = (0, *range(1 + len(shape), a.ndim))
    if b is None:
        return backend.widen(a).sum(axis=summed)
    if backend.device_of(a) == "cuda":
        return (a * b).sum(axis=summed)
    # The same, without a temporary the size of the batch. Rows are summed first, to round less.
    axes = list(range(a.ndim))
    kept = axes[1 : max(len(shape) + 1, a.ndim - 1)]
    return np.einsum(a, axes, b, axes, kept).sum(axis=tuple(range(len(shape), len(kept))))
