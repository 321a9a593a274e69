"""The CPU's cores. dnnkit uses as many as BLAS may, which OMP_NUM_THREADS sets."""

import contextlib
import functools
import itertools
import os
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait

from threadpoolctl import ThreadpoolController

from dnnkit.backend.locking import lock


@functools.cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


@functools.cache
def _pool(process: int) -> ThreadPoolExecutor:
    """One for each process, because threads do not survive a fork."""
    return ThreadPoolExecutor(os.cpu_count(), "dnnkit")


def allowed() -> int:
    return min((library.num_threads for library in _blas().lib_controllers), default=1)


@contextlib.contextmanager
def at_most(count: int) -> Iterator[None]:
    """Use no more threads than this. The setting is the whole process's, hence the lock."""
    with lock, _blas().limit(limits=max(min(count, allowed()), 1)):
        yield


def share_out(work: Callable[[slice], object], count: int) -> None:
    """Call `work` on slices of `range(count)`, side by side. NumPy lets go of Python's lock.

    BLAS cannot split a small product to any profit, so for many small ones this is quicker.
    """
    threads = min(allowed(), count)
    edges = (count * thread // threads for thread in range(threads + 1))
    mine, *others = itertools.starmap(slice, itertools.pairwise(edges))
    with at_most(1):
        jobs = [_pool(os.getpid()).submit(work, part) for part in others]
        try:
            work(mine)
        finally:
            wait(jobs)
    for job in jobs:
        job.result()
