"""The CPU's cores. dnnkit uses as many as BLAS may, which OMP_NUM_THREADS sets.

NumPy lets go of Python's lock while it works, so Python's threads can share any array code, where
BLAS's share only large products. The two kinds do not mix: BLAS's spin between products, and would
take the cores from ours. So dnnkit shares out its own work, and holds BLAS to one thread meanwhile.
"""

import contextlib
import contextvars
import functools
import itertools
import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import TypeVar

from dnnkit.backend.devices import BLAS
from dnnkit.backend.locking import lock

Result = TypeVar("Result")

# Jobs are measured in the operations of a matrix product that would take as long.
_TOO_SMALL_FOR_BLAS = 2**19  # OpenBLAS leaves its threads asleep
_WORTH_A_THREAD = 10**7  # about twice the cost of waking one
_undivided = contextvars.ContextVar("undivided", default=False)


@functools.cache
def _helpers(process: int) -> ThreadPoolExecutor:
    """A pool for each process, because threads do not survive a fork."""
    return ThreadPoolExecutor(os.cpu_count(), "dnnkit-helper")


def allowed() -> int:
    """The threads that may work now. A BLAS that cannot be held back is left to use the cores."""
    return min((library.num_threads for library in BLAS.lib_controllers), default=1)


@contextlib.contextmanager
def at_most(count: int) -> Iterator[None]:
    """Use no more threads than this. The setting may be the whole process's, hence the lock."""
    with lock, BLAS.limit(limits=max(min(count, allowed()), 1)):
        yield


@contextlib.contextmanager
def left_to_blas(active: bool) -> Iterator[None]:
    """Divide nothing in this block. Where all the work is products, BLAS's threads are quicker."""
    token = _undivided.set(active)
    try:
        yield
    finally:
        _undivided.reset(token)


def shares(count: int, flops: float) -> list[slice]:
    """Even slices of `range(count)`, one for each thread that a job of this size is worth."""
    worth = 1 if _undivided.get() else int(flops / _WORTH_A_THREAD)
    threads = max(min(allowed(), count, worth), 1)
    edges = (count * thread // threads for thread in range(threads + 1))
    return [slice(*ends) for ends in itertools.pairwise(edges)]


def share_out(work: Callable[[slice], Result], count: int, flops: float) -> list[Result]:
    """Call `work` on each of the `shares`, side by side. It must not take the lock."""
    if flops < _TOO_SMALL_FOR_BLAS or _undivided.get():
        return [work(slice(0, count))]

    context = contextvars.copy_context()  # it holds NumPy's settings, which helpers need too
    context.run(_undivided.set, True)  # a share is not divided again

    def assist(share: slice) -> Result:
        with BLAS.limit(limits=1):  # some libraries have a setting for each thread
            return context.copy().run(work, share)

    with lock:
        mine, *others = shares(count, flops)
        with BLAS.limit(limits=1):
            jobs = [_helpers(os.getpid()).submit(assist, other) for other in others]
            try:
                first = context.copy().run(work, mine)
            finally:  # nobody may go on writing to the arrays, whatever happened
                for job in jobs:
                    job.exception()
    return [first, *(job.result() for job in jobs)]
