"""Measuring how much memory a function takes."""

import gc
import tracemalloc
from collections.abc import Callable
from typing import Any

from dnnkit.backend.devices import cupy


def peak_bytes(function: Callable[[], object], device: str) -> int:
    """The most memory that arrays made by the function held at any one time."""
    if device == "cuda":
        gc.collect()  # older arrays that were freed meanwhile would hide as many new ones
        pool = cupy().get_default_memory_pool()
        start = peak = pool.used_bytes()

        def allocate(nbytes: int) -> Any:
            nonlocal peak
            pointer = pool.malloc(nbytes)
            peak = max(peak, pool.used_bytes())
            return pointer

        with cupy().cuda.using_allocator(allocate):
            function()
        return peak - start

    already_tracing = tracemalloc.is_tracing()
    tracemalloc.start()
    try:
        tracemalloc.reset_peak()
        start, _ = tracemalloc.get_traced_memory()
        function()
        return tracemalloc.get_traced_memory()[1] - start
    finally:
        if not already_tracing:
            tracemalloc.stop()
