"""A dashboard's thread. It owns the run's state: everything else sends it commands."""

import queue
import statistics
import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, Literal

State = Literal["training", "paused", "finished", "failed", "idle"]


class Loop:
    """Lets training go on at no more than `speed` steps a second.

    The thread calls `watcher()` after each burst of steps or commands, and regularly while it is
    idle. Without a watcher, the thread ends when it has no work, and `submit` starts a new one.
    It calls `on_end()` when the training ends.
    """

    def __init__(self, state: State, speed: float) -> None:
        self.state, self.speed = state, speed
        self.error: Exception | None = None
        self.closed = False
        self.version = 0  # rises whenever the model or the run's state may have changed
        self.watcher: Callable[[], None] | None = None
        self.on_end: Callable[[], None] = lambda: None
        self._commands: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        self._step_times: deque[float] = deque(maxlen=9)
        self._next_step_at = 0.0
        self._thread: threading.Thread | None = None
        self._thread_lock = threading.Lock()

    def submit(self, action: Callable[[], Any]) -> "Future[Any]":
        """Have the thread call `action` between two steps. Any thread may call this."""
        result: Future[Any] = Future()

        def command() -> None:
            try:
                result.set_result(action())
            except Exception as error:
                result.set_exception(error)

        with self._thread_lock:
            self._commands.put(command)
            if self._thread is None:
                self._thread = threading.Thread(target=self._work, name="dnnkit live", daemon=True)
                self._thread.start()
        return result

    @property
    def step_seconds(self) -> float | None:
        """The recent time of a step. It is a median, because a burst may include compiling."""
        return statistics.median(self._step_times) if self._step_times else None

    # ---- Commands. Only the loop's thread calls these. Other threads `submit` them.

    def pause(self) -> None:
        raise NotImplementedError

    def resume(self) -> None:
        raise NotImplementedError

    def step(self) -> None:
        raise NotImplementedError

    def on_unseen(self) -> None:
        """No page shows the dashboard any longer."""
        raise NotImplementedError

    def release(self) -> None:
        """Free what can be made again."""

    def set_speed(self, speed: float) -> None:
        self.speed, self._next_step_at = speed, time.monotonic()

    def close(self) -> None:
        self.closed, self.watcher, self.on_end = True, None, lambda: None

    # ---- The thread

    def _work(self) -> None:
        while self._has_work():
            self._take_turn()

    def _take_turn(self) -> None:
        """Carry out the commands that have come, let training go on, and call the watcher."""
        raise NotImplementedError

    def _is_busy(self) -> bool:
        return self.watcher is not None or not self._commands.empty()

    def _has_work(self) -> bool:
        with self._thread_lock:
            if not self._is_busy():
                self._thread = None
            return self._thread is not None

    def _next_commands(self, timeout: float) -> list[Callable[[], None]]:
        """Wait for a command, and return it with those that follow it."""
        try:
            commands = [self._commands.get(timeout=timeout)]
        except queue.Empty:
            return []
        return commands + [self._commands.get() for _ in range(self._commands.qsize())]
