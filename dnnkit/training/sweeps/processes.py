"""The default executor of a sweep, which runs each job in a new local process."""

import multiprocessing
import os
import threading
from collections.abc import Callable
from concurrent.futures import Executor, Future
from contextlib import suppress
from multiprocessing.connection import Connection
from typing import Any

from dnnkit._util.checks import whole

_THREAD_LIMITS = ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS")


class LocalProcesses(Executor):
    """With one process for each job, a crash affects no other job, and all memory is freed."""

    def __init__(self, workers: int | None, on_gpu: bool) -> None:
        import loky  # unlike multiprocessing, it does not run the user's script again

        # On a shared server, the processes divide the threads that the student is allowed.
        limits = [os.environ.get(name, "") for name in _THREAD_LIMITS]
        threads = min([loky.cpu_count(), *(int(n) for n in limits if n.isdigit() and int(n))])
        self.workers = (1 if on_gpu else threads) if workers is None else whole("workers", workers)
        env = dict.fromkeys(_THREAD_LIMITS, str(max(1, threads // self.workers)))
        # Only this process has the writing end of the pipe. The system closes it when the process
        # ends for any reason, and each worker then reads the end of the file.
        self._reader, self._writer = multiprocessing.Pipe(duplex=False)
        self._new_pool = lambda: loky.ProcessPoolExecutor(
            1, initializer=_exit_with_parent, initargs=(self._reader,), env=env
        )
        self._pools: dict[Future[Any], Any] = {}

    def submit(self, function: Callable[..., Any], /, *args: Any, **kwargs: Any) -> Future[Any]:
        for finished in [future for future in self._pools if future.done()]:
            self._pools.pop(finished).shutdown()
        pool = self._new_pool()
        future = pool.submit(function, *args, **kwargs)
        self._pools[future] = pool
        return future

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """End all the processes, including those whose job has not finished."""
        with self._reader, self._writer:
            for future, pool in self._pools.items():
                pool.shutdown(wait, kill_workers=future.cancelled() or not future.done())


def _exit_with_parent(pipe: Connection) -> None:
    """In a worker: start a thread that ends the process when the parent's end of `pipe` closes."""

    def wait_and_exit() -> None:
        with suppress(EOFError, OSError):
            pipe.recv_bytes()
        os._exit(1)

    threading.Thread(target=wait_and_exit, daemon=True).start()
