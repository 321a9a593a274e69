"""CUDA graphs: record a function's launches once, then replay them all with one call.

Launching a kernel from Python takes longer than a small kernel runs. A graph removes Python from
the loop. But it records addresses, so every array that it uses must stay at its address, and
nothing in it may wait for the GPU or copy from the CPU.
"""

from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

from dnnkit.backend.devices import cupy
from dnnkit.backend.locking import lock

_kept: ContextVar[list[object] | None] = ContextVar("kept", default=None)


def keep_alive(*things: object) -> None:
    """During a capture, keep these objects alive for as long as its graph exists."""
    if (kept := _kept.get()) is not None:
        kept.extend(things)


class _Pool:
    """A private memory pool. What an array frees here is reused only by this pool.

    CuPy's own pool would give that memory to the next new array, although a graph still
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
        allocation = _Allocation(block, self.free)
        return cuda.MemoryPointer(
            cuda.UnownedMemory(block.ptr, nbytes, allocation, block.device_id), 0
        )


class _Allocation:
    """Returns a block to the pool when the array that uses it is freed."""

    def __init__(self, block: Any, free: list[Any]) -> None:
        self.block, self.free = block, free

    def __del__(self) -> None:
        self.free.append(self.block)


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
