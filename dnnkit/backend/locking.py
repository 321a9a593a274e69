"""One thing at a time: the lock around every step, probe, evaluation, capture and timed run."""

import threading


class FairLock:
    """A re-entrant lock that a busy thread cannot keep to itself.

    With a plain lock, a training thread would release it and take it straight back, and another
    cell could wait for ever. Here whoever waits holds the door, so the trainer queues behind them.
    """

    def __init__(self) -> None:
        self._door = threading.Lock()
        self._room = threading.RLock()
        self._depth = 0

    @property
    def is_wanted(self) -> bool:
        """Whether any thread holds it or waits for it."""
        return self._depth > 0 or self._door.locked()

    def __enter__(self) -> None:
        if self._room._is_owned():  # type: ignore[attr-defined]
            self._room.acquire()
        else:
            with self._door:
                self._room.acquire()
        self._depth += 1

    def __exit__(self, *exception: object) -> None:
        self._depth -= 1
        self._room.release()


lock = FairLock()
