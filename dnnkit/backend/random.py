"""Random numbers without a generator: each is a hash of its purpose and its position.

The n-th number of a step's k-th draw is hash(seed, step, k, n). So there is no state to save,
the CPU and the GPU give the same numbers, and a CUDA graph can draw new ones at every step.
"""

import contextlib
import itertools
import math
from collections.abc import Iterator
from contextvars import ContextVar
from typing import Any

import numpy as np

from dnnkit._util.checks import whole
from dnnkit.backend.cuda import elementwise
from dnnkit.backend.devices import Array
from dnnkit.backend.layouts import Shape


def _scramble(words: Array) -> Array:
    """Mix 32-bit words so that each input bit flips half the output bits (MurmurHash3's rule)."""
    for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35)):
        words = (words ^ (words >> np.uint32(shift))) * np.uint32(factor)
    return words ^ (words >> np.uint32(16))


def hashed(count: int, device: str, *keys: int | Array) -> Array:
    """`count` random 32-bit words, fixed by the keys: integers, of which one may be in an array."""
    if device == "cuda":
        return elementwise.hashed(count, keys)
    key = np.zeros(1, np.uint32)
    for part in keys:
        word = np.uint32(part % 2**32) if isinstance(part, int) else part.astype(np.uint32)
        key = _scramble((key ^ word) + np.uint32(0x9E3779B9))
    return _scramble(_scramble(np.arange(count, dtype=np.uint32) + key) ^ key)


def uniform(shape: Shape, device: str, *keys: int | Array) -> Array:
    """Float32 numbers in [0, 1), fixed by the keys."""
    words = hashed(math.prod(shape), device, *keys)
    return ((words >> np.uint32(8)).astype(np.float32) * np.float32(2**-24)).reshape(shape)


# A stream is its keys, and a counter of the draws that have been made from it.
_current: ContextVar[Any] = ContextVar("stream", default=None)
deterministic: ContextVar[bool] = ContextVar("deterministic", default=False)
"""While this is true, the engine makes no choice that depends on timing."""

initial_weights = np.random.default_rng()
_outside_training = (int(initial_weights.integers(2**32)),), itertools.count()


def seed(n: int) -> None:
    """Fix the initial weights of layers made from now on, and dropout outside a trainer."""
    global _outside_training
    n = whole("seed", n, least=0)
    initial_weights.bit_generator.state = np.random.PCG64(n).state
    _outside_training = (n,), itertools.count()


@contextlib.contextmanager
def stream(*keys: int | Array) -> Iterator[None]:
    """Within this block, `draw` depends on these keys alone and disturbs no other stream."""
    token = _current.set((keys, itertools.count()))
    try:
        yield
    finally:
        _current.reset(token)


def draw(shape: Shape, device: str) -> Array:
    """The current stream's next array of uniform numbers."""
    keys, counter = _current.get() or _outside_training
    return uniform(shape, device, *keys, next(counter))
