"""Stopping a race from another thread."""

import contextlib
import ctypes
import threading
from collections.abc import Iterator
from contextvars import ContextVar


class Stopped(BaseException):
    """Ends a race that was stopped. As with KeyboardInterrupt, `except Exception` lets it pass."""


class Stopper:
    """A race inside `with stopper.watching():` raises `Stopped` soon after `stopper.stop()`."""

    def __init__(self) -> None:
        self.is_stopped = False
        self._lock = threading.Lock()
        self._thread: int | None = None  # the thread that is inside a user's function now

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        token = _current.set(self)
        try:
            yield
        finally:
            _current.reset(token)

    def stop(self) -> None:
        with self._lock:
            if self._thread is not None and not self.is_stopped:
                # Python raises the exception in that thread, before its next instruction.
                thread, exception = ctypes.c_ulong(self._thread), ctypes.py_object(Stopped)
                ctypes.pythonapi.PyThreadState_SetAsyncExc(thread, exception)
            self.is_stopped = True


_current: ContextVar[Stopper | None] = ContextVar("stopper", default=None)


def raise_if_stopped() -> None:
    if (stopper := _current.get()) and stopper.is_stopped:
        raise Stopped


@contextlib.contextmanager
def interruptible() -> Iterator[None]:
    """Let a stop end this block at any line. It is for users' code, which may never return."""
    if (stopper := _current.get()) is None:
        yield
        return
    try:
        with stopper._lock:
            raise_if_stopped()
            stopper._thread = threading.get_ident()
        yield
    finally:
        with stopper._lock:
            stopper._thread = None
        raise_if_stopped()
