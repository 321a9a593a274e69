"""Changing an image's size. Adaptive pooling and upsampling are both linear, an axis at a time.

So each is a small matrix of shape (new size, old size), and its backward is that matrix transposed.
"""

import functools
import math
from collections.abc import Sequence

import numpy as np

from dnnkit import backend
from dnnkit.backend import Array


def _average(old: int, new: int, _: float) -> np.ndarray:
    """Output i averages the inputs from ⌊i · old / new⌋ up to ⌈(i + 1) · old / new⌉."""
    i, j = np.ogrid[:new, :old]
    inside = (j >= i * old // new) & (j * new < (i + 1) * old)
    return inside / inside.sum(axis=1, keepdims=True)


def _nearest(old: int, new: int, step: float) -> np.ndarray:
    """Output i copies input ⌊i · step⌋, computed in float32 as PyTorch does."""
    source = (np.arange(new, dtype=np.float32) * np.float32(step)).astype(int)
    return np.eye(old)[np.minimum(source, old - 1)]


def _between(old: int, places: np.ndarray) -> np.ndarray:
    """Each output mixes the two inputs on either side of its place, the nearer one more."""
    return np.maximum(1 - abs(np.clip(places, 0, old - 1)[:, None] - np.arange(old)), 0)


_RULES = {
    "average": _average,
    "nearest": _nearest,
    "linear": lambda old, new, step: _between(old, (np.arange(new) + 0.5) * step - 0.5),
    "linear, corners aligned": lambda old, new, _: _between(old, np.linspace(0, old - 1, new)),
}


@functools.cache  # a captured graph goes on pointing at the array
def matrix(rule: str, old: int, new: int, step: float, dtype: np.dtype, device: str) -> Array:
    """`step` is the distance between neighbouring outputs, measured in inputs."""
    return backend.to_device(_RULES[rule](old, new, step).astype(dtype), device)


def apply(matrices: Sequence[Array], x: Array) -> Array:
    """Multiply each spatial axis by its matrix: (N, C, *old) → (N, C, *new)."""
    x = backend.widen(x)
    for axis, weights in enumerate(matrices, start=2):
        moved = x.swapaxes(0, axis)  # (old, everything else)
        product = backend.matmul(weights, moved.reshape(len(moved), math.prod(moved.shape[1:])))
        x = product.reshape(len(weights), *moved.shape[1:]).swapaxes(0, axis)
    return x
