"""Dividing work among the CPU's cores. dnnkit uses as many as BLAS may: see OMP_NUM_THREADS.

NumPy releases the GIL while it works, so Python's threads can run any array code in parallel.
BLAS's threads divide only large products, and they stay busy between products, which would slow
ours down. So dnnkit divides its own work, and limits BLAS to one thread meanwhile.
"""

import contextlib
import contextvars
import ctypes
import functools
import itertools
import os
import threading
from collections.abc import Callable, Iterator, Sequence
from queue import SimpleQueue
from typing import Any, TypeVar

from dnnkit.backend.devices import BLAS
from dnnkit.backend.locking import lock

Result = TypeVar("Result")

# The size of a job is the FLOPs of a matrix product that would take the same time.
FLOPS_A_BYTE = 10  # a pass over one byte takes about as long as so many
_TOO_SMALL_FOR_BLAS = 2**19  # OpenBLAS uses only one thread
_WORTH_A_THREAD = 10**7  # about the cost of waking one and waiting for it
_undivided = contextvars.ContextVar("undivided", default=False)
_taken = contextvars.ContextVar("taken", default=0)  # BLAS's threads, before `taken_from_blas`


def allowed() -> int:
    """How many threads may work now. It is 1 if BLAS cannot be limited, so BLAS has the cores."""
    return _taken.get() or min((library.num_threads for library in BLAS.lib_controllers), default=1)


@contextlib.contextmanager
def at_most(count: int) -> Iterator[None]:
    """Use no more threads than this. It can affect the whole process, so it takes the lock."""
    with lock, BLAS.limit(limits=max(min(count, allowed()), 1)):
        yield


@contextlib.contextmanager
def left_to_blas(active: bool) -> Iterator[None]:
    """Divide nothing in this block. If all the work is products, BLAS's threads are faster."""
    token = _undivided.set(active)
    try:
        yield
    finally:
        _undivided.reset(token)


@contextlib.contextmanager
def taken_from_blas() -> Iterator[None]:
    """Limit BLAS to one thread in this block. That is slow, so only the outermost one does it."""
    if _taken.get():
        yield
        return
    with lock:
        token = _taken.set(allowed())
        try:
            with BLAS.limit(limits=1):
                yield
        finally:
            _taken.reset(token)


def count_for(flops: float) -> int:
    """How many threads a job of this size should use."""
    worth = 1 if _undivided.get() else int(flops / _WORTH_A_THREAD)
    return max(min(allowed(), worth), 1)


def split_range(count: int, flops: float) -> list[slice]:
    """Even slices of `range(count)`, one for each thread that a job of this size should use."""
    return even_slices(count, min(count_for(flops), max(count, 1)))


def even_slices(count: int, parts: int) -> list[slice]:
    edges = (count * part // parts for part in range(parts + 1))
    return [slice(*ends) for ends in itertools.pairwise(edges)]


def is_one_job(flops: float) -> bool:
    """Whether a job of this size stays on this thread, with BLAS's setting as it is."""
    limit = 2 * _WORTH_A_THREAD if _taken.get() else _TOO_SMALL_FOR_BLAS
    return flops < limit or _undivided.get()


def parallel_for(work: Callable[[slice], Result], count: int, flops: float) -> list[Result]:
    """Call `work` on each slice of `split_range`, in parallel. It must not take the lock."""
    if is_one_job(flops):
        return [work(slice(0, count))]
    return run_all([functools.partial(work, part) for part in split_range(count, flops)])


@taken_from_blas()
def run_all(jobs: Sequence[Callable[[], Result]]) -> list[Result]:
    """Run the first job here and the others on helper threads, and wait for all of them.

    A `ThreadPoolExecutor` could do this, but it needs three times as long to start and end a job.
    """
    context = contextvars.copy_context()  # it holds NumPy's settings, which helpers need too
    context.run(_undivided.set, True)  # a part is not divided again
    results: list[Any] = [None] * len(jobs)
    errors: SimpleQueue[BaseException | None] = SimpleQueue()

    def run(i: int) -> None:
        try:
            results[i] = context.copy().run(jobs[i])
            errors.put(None)
        except BaseException as error:
            errors.put(error)

    for i, helper in enumerate(helpers(len(jobs) - 1), start=1):
        helper.submit(functools.partial(run, i))
    run(0)
    for error in [errors.get() for _ in jobs]:  # first wait, so that no thread is still writing
        if error:
            raise error
    return results


class Helper:
    """A thread that runs Python's `jobs`. `mailbox` and `spinning` are for compiled/spinning.py."""

    def __init__(self) -> None:
        self.jobs: SimpleQueue[Callable[[], object]] = SimpleQueue()
        self.mailbox, self.spinning = ctypes.c_int64(), ctypes.c_int64()
        self._is_limited = False
        threading.Thread(target=self._serve, name="dnnkit-helper", daemon=True).start()

    def submit(self, job: Callable[[], None]) -> None:
        """Start array code. The caller must keep BLAS limited until that has ended."""
        self.spinning.value = 0
        if not self._is_limited:  # some libraries have a setting for each thread
            self.jobs.put(functools.partial(BLAS.limit, limits=1))
            self._is_limited = True
        self.jobs.put(job)

    def _serve(self) -> None:
        while True:
            self.jobs.get()()


def helpers(count: int) -> list[Helper]:
    """So many helpers, which are started when first needed. The caller must hold the lock."""
    started = _helpers.setdefault(os.getpid(), [])
    started += [Helper() for _ in range(len(started), count)]
    return started[:count]


_helpers: dict[int, list[Helper]] = {}  # by process, because a thread does not survive a fork
