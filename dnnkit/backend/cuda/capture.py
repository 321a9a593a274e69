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


class _Pool:
    """Memory that stays reserved when an array is done with it, to be lent again only from here.

    CuPy's own pool would hand it to the next array that is made, not knowing that a graph still
    writes there. The blocks do come from that pool, so that one limit covers all memory.
    """

    def __init__(self) -> None:
        self.free: list[Any] = []

    def allocate(self, nbytes: int) -> Any:
        cuda = cupy().cuda
        fitting = [block for block in self.free if nbytes <= block.mem.size <= 4 * nbytes + 512]
        if fitting:
            block = min(fitting, key=lambda block: block.mem.size)
            self.free.remove(block)
        else:
            with cuda.Stream.null:
                block = cupy().get_default_memory_pool().malloc(max(nbytes, 1))
        loan = _Loan(block, self.free)
        return cuda.MemoryPointer(cuda.UnownedMemory(block.ptr, nbytes, loan, block.device_id), 0)


class _Loan:
    """Lives as long as the array that has borrowed a block."""

    def __init__(self, block: Any, home: list[Any]) -> None:
        self.block, self.home = block, home

    def __del__(self) -> None:
        self.home.append(self.block)


class Recorder:
    """Captures graphs that never run at the same time, and so may share temporary memory."""

    def __init__(self) -> None:
        self.pool = _Pool()
        self.stream = cupy().cuda.Stream(non_blocking=True)

    def capture(self, function: Callable[[], Any]) -> Callable[[], Any]:
        """Record `function` without running it. It must have run before, to compile its kernels.

        Calling the result replays the launches and returns what `function` returned. The caller
        must keep alive the arrays that existed beforehand.
        """
        kept: list[object] = [self]
        with lock, self.stream, cupy().cuda.using_allocator(self.pool.allocate):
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
