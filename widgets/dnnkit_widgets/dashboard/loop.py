"""The thread that trains. Everything that touches its trainer queues here, between two steps."""

import queue
import statistics
import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, Literal

from dnnkit.training import Timeline, Trainer

State = Literal["training", "paused", "finished", "failed"]

_LONGEST_WAIT = 0.02  # seconds; the watcher is called at least this often while training
_IDLE_WAIT = 0.25


class Loop:
    """Trains until step `goal`, at no more than `speed` steps a second.

    `watcher(commanded)` is called in this thread after each burst of steps or of commands, and now
    and then while idle. `on_end()` is called when the goal is reached or a step fails.
    """

    def __init__(self, trainer: Trainer, steps: int, speed: float | None, paused: bool) -> None:
        self.trainer = trainer
        self.timeline = Timeline(trainer)
        self.start, self.goal = trainer.step, trainer.step + steps
        self.speed = speed
        self.state: State = "paused" if paused else "training"
        self.error: Exception | None = None
        self.outcome: Future[None] = Future()
        self.closed = False
        self._commands: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        self._step_times: deque[float] = deque(maxlen=7)
        self._next_step_at = 0.0
        self._closing = threading.Lock()

    def begin(self, watcher: Callable[[bool], None], on_end: Callable[[], None]) -> None:
        self._watcher, self._on_end = watcher, on_end
        self.thread = threading.Thread(target=self._work, name="dnnkit live", daemon=True)
        self.thread.start()

    def submit(self, action: Callable[[], Any]) -> "Future[Any]":
        """Have the thread call `action` after its current burst. Any thread may ask."""
        result: Future[Any] = Future()

        def command() -> None:
            try:
                result.set_result(action())
            except Exception as error:
                result.set_exception(error)

        with self._closing:
            if self.closed:
                command()  # There is no thread left to get in the way of.
            else:
                self._commands.put(command)
        return result

    @property
    def step_seconds(self) -> float | None:
        """What a step has taken lately. A median, because a burst may include building a plan."""
        return statistics.median(self._step_times) if self._step_times else None

    # ---- Commands. Only the thread itself calls these; others `submit` them.

    def pause(self) -> None:
        if self.state == "training":
            self.state = "paused"

    def resume(self) -> None:
        """Carry on; from the goal, for one more epoch."""
        if self.trainer.step >= self.goal:
            self.goal = self.trainer.step + self.trainer.steps_per_epoch
        self._reopen("training")

    def step(self) -> None:
        self.goal = max(self.goal, self.trainer.step + 1)
        self._reopen("paused")
        self._advance(1)

    def reset(self) -> None:
        """Go back to where this run began, keeping the settings that were changed since."""
        self.timeline.restart()
        self._reopen("training" if self.state == "training" else "paused")

    def rewind(self, step: int) -> None:
        self.timeline.rewind(step)
        self._reopen("paused")

    def change(self, **settings: Any) -> None:
        self.timeline.change(**settings)
        self._step_times.clear()

    def fork(self, **settings: Any) -> None:
        self.timeline.fork(**settings)
        self._step_times.clear()
        self.resume()

    def close(self) -> None:
        with self._closing:
            self.closed = True

    # ---- The thread

    def _reopen(self, state: State) -> None:
        if self.closed:
            raise RuntimeError("this run is closed; start another with dw.live(trainer)")
        self.state, self.error = state, None
        if self.outcome.done():
            self.outcome = Future()

    def _work(self) -> None:
        try:
            while not self.closed:
                commanded = self._obey()
                if self.state == "training" and not commanded:
                    self._train()
                if not self.closed:
                    self._watcher(commanded)
        except Exception as error:  # Nobody must be left waiting for a thread that has died.
            self.state, self.error = "failed", error
        self.close()
        self._obey()
        self._settle()

    def _obey(self) -> bool:
        """Wait until a step is due or a command comes, and say whether any did."""
        until_step = min(max(self._next_step_at - time.monotonic(), 0), _LONGEST_WAIT)
        wait = 0 if self.closed else until_step if self.state == "training" else _IDLE_WAIT
        try:
            self._commands.get(timeout=wait)()
        except queue.Empty:
            return False
        while not self._commands.empty():
            self._commands.get()()
        return True

    def _train(self) -> None:
        steps, now = self.goal - self.trainer.step, time.monotonic()
        if self.speed is None:
            self._advance(steps)
        elif now >= self._next_step_at:
            behind = min(now - self._next_step_at, 0.1)  # Time spent paused is not made up.
            taken = self._advance(min(steps, 1 + int(behind * self.speed)))
            self._next_step_at = now - behind + taken / self.speed

    def _advance(self, steps: int) -> int:
        taken = 0
        try:
            if steps > 0:
                self.timeline.keep()
                began = time.perf_counter()
                taken = self.trainer.advance(steps)
                self._step_times.append((time.perf_counter() - began) / taken)
        except Exception as error:
            self.state, self.error = "failed", error
        if self.error is None and self.trainer.step >= self.goal:
            self.state = "finished"
        if self.state in ("finished", "failed"):
            self._on_end()
            self._settle()
        return taken

    def _settle(self) -> None:
        if self.outcome.done():
            return
        if self.error:
            self.outcome.set_exception(self.error)
        else:
            self.outcome.set_result(None)
