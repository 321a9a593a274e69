"""Holding BLAS, which is all of dnnkit that uses several cores, to fewer of them."""

import contextlib
import functools
from collections.abc import Iterator

from threadpoolctl import ThreadpoolController

from dnnkit.backend.locking import lock


@functools.cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


@contextlib.contextmanager
def at_most(count: int) -> Iterator[None]:
    """Use no more threads than this. The setting is the whole process's, hence the lock."""
    with lock:
        allowed = [library.num_threads for library in _blas().lib_controllers]
        with _blas().limit(limits=max(min([count, *allowed]), 1)):
            yield
