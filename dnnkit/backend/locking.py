"""Keeping a step whole: a lock against other threads, and a delay for Ctrl-C.

Every step, probe, evaluation, capture and timed run holds the lock, so only one runs at a time.
"""

import contextlib
import signal
import threading
from collections.abc import Iterator


class FairLock:
    """A re-entrant lock that is given to waiting threads in turn.

    With a plain lock, a training thread would release it and take it again at once, and another
    cell could wait for ever. Here a waiting thread holds `_turn`, so the trainer must wait for it.
    """

    def __init__(self) -> None:
        self._turn = threading.Lock()
        self._lock = threading.RLock()
        self._depth = 0

    @property
    def is_wanted(self) -> bool:
        """Whether any thread holds it or waits for it."""
        return self._depth > 0 or self._turn.locked()

    def __enter__(self) -> None:
        if self._lock._is_owned():  # type: ignore[attr-defined]
            self._lock.acquire()
        else:
            with self._turn:
                while not self._lock.acquire(timeout=0.1):  # Windows cannot interrupt a long wait
                    pass
        self._depth += 1

    def __exit__(self, *exception: object) -> None:
        self._depth -= 1
        self._lock.release()


lock = FairLock()


@contextlib.contextmanager
def uninterrupted() -> Iterator[None]:
    """Ctrl-C waits for the end of this block. A second Ctrl-C does not, in case it never ends."""
    handler, pressed = signal.getsignal(signal.SIGINT), []
    if threading.current_thread() is not threading.main_thread() or not callable(handler):
        yield  # no KeyboardInterrupt can arrive here
        return

    def postpone(*_: object) -> None:
        pressed.append(signal.signal(signal.SIGINT, handler))

    try:
        signal.signal(signal.SIGINT, postpone)
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        if pressed:
            handler(signal.SIGINT, None)
