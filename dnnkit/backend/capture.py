"""CUDA graphs: record a function's launches once, then replay them all with one call.

Launching a kernel from Python takes longer than a small kernel runs. A graph removes Python from
the loop. The price is that it replays addresses, not names: every array it touches must stay where
it is, and nothing in it may wait for the GPU or copy from the host.
"""

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

from dnnkit.backend.devices import cupy
from dnnkit.backend.locking import lock

_kept: ContextVar[list[object] | None] = ContextVar("kept", default=None)


def keep_alive(*things: object) -> None:
    """If a capture is under way, let these live for as long as its graph."""
    if (kept := _kept.get()) is not None:
        kept.extend(things)


def _from_main_pool(nbytes: int) -> Any:
    """So that one limit covers all memory, and what a graph leaves behind can be used again."""
    with cupy().cuda.Stream.null:
        return cupy().get_default_memory_pool().malloc(nbytes)


class Recorder:
    """Captures graphs that never run at the same time, and so may share temporary memory.

    That memory comes from a private pool. CuPy's own would hand it to the next array that is made,
    not knowing that a graph still writes there.
    """

    def __init__(self) -> None:
        self.pool = cupy().cuda.MemoryPool(_from_main_pool)
        self.stream = cupy().cuda.Stream(non_blocking=True)

    def capture(self, function: Callable[[], Any]) -> Callable[[], Any]:
        """Record `function` without running it. It must have run before, to compile its kernels.

        Calling the result replays the launches and returns what `function` returned. The caller
        must keep alive the arrays that existed beforehand.
        """
        kept: list[object] = [self]
        with lock, self.stream, cupy().cuda.using_allocator(self.pool.malloc):
            token = _kept.set(kept)
            self.stream.begin_capture()
            try:
                result = function()
            finally:
                _kept.reset(token)
                graph = self.stream.end_capture()

        def replay(kept: list[object] = kept) -> Any:
            graph.launch()
            return result

        return replay
