"""The thread that trains. Everything that touches its trainer queues here, between two steps."""

import contextlib
import math
import os
import queue
import statistics
import threading
import time
from collections import deque
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any, Literal

from dnnkit.kernels import threads
from dnnkit.training import Timeline, Trainer

State = Literal["training", "paused", "finished", "failed"]

_LONGEST_WAIT = 0.02  # seconds; the watcher is called at least this often while training
_IDLE_WAIT = 0.1
_FEWEST_STEPS_BETWEEN_TESTS = 20


class Loop:
    """Trains until step `goal`, at no more than `speed` steps a second.

    `watcher(commanded)` is called in the thread after each burst of steps or of commands, and now
    and then while idle. Without a watcher, the thread lasts only while there is work for it.
    `on_end()` is called when the goal is reached or a step fails.
    """

    def __init__(self, trainer: Trainer, steps: int, speed: float, paused: bool) -> None:
        self.trainer = trainer
        self.timeline = Timeline(trainer)
        self.start, self.goal = trainer.step, trainer.step + steps
        self.speed = speed
        self.state: State = "paused" if paused else "training"
        self.error: Exception | None = None
        self.outcome: Future[None] = Future()
        self.closed = False
        self.version = 0  # rises whenever the trainer may have changed
        self.thread: threading.Thread | None = None
        self.watcher: Callable[[bool], None] | None = None
        self.on_end: Callable[[], None] = lambda: None
        self._commands: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        self._step_times: deque[float] = deque(maxlen=9)
        self._next_step_at = 0.0
        self._starting = threading.Lock()

    def submit(self, action: Callable[[], Any]) -> "Future[Any]":
        """Have the thread call `action` after its current burst. Any thread may ask."""
        result: Future[Any] = Future()

        def command() -> None:
            try:
                result.set_result(action())
            except Exception as error:
                result.set_exception(error)

        with self._starting:
            self._commands.put(command)
            if self.thread is None:
                self.thread = threading.Thread(target=self._work, name="dnnkit live", daemon=True)
                self.thread.start()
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
        self._reopen("training")
        if self.trainer.step >= self.goal:
            self.goal = self.trainer.step + self.trainer.steps_per_epoch

    def step(self) -> None:
        self._reopen("paused")
        self.goal = max(self.goal, self.trainer.step + 1)
        self._advance(1)

    def reset(self) -> None:
        """Go back to where this run began, keeping the settings that were changed since."""
        self._reopen("training" if self.state == "training" else "paused")
        self.timeline.restart()

    def rewind(self, step: int) -> None:
        self.timeline.rewind(step)
        self._reopen("paused")

    def change(self, **settings: Any) -> None:
        self.timeline.change(**settings)
        self.version += 1
        if set(settings) != {"lr"}:
            self._step_times.clear()

    def fork(self, **settings: Any) -> None:
        self.timeline.fork(**settings)
        self._step_times.clear()
        self.resume()

    def set_speed(self, speed: float) -> None:
        self.speed, self._next_step_at = speed, time.monotonic()

    def close(self) -> None:
        self.pause()
        self.closed, self.watcher, self.on_end = True, None, lambda: None
        self.trainer.release()
        self._settle()

    # ---- The thread

    def _reopen(self, state: State) -> None:
        if self.closed:
            raise RuntimeError("this run is closed; start another with dw.live(trainer)")
        self.state, self.error, self._next_step_at = state, None, time.monotonic()
        self.version += 1
        if self.outcome.done():
            self.outcome = Future()

    def _work(self) -> None:
        while self._has_work():
            try:
                commanded = self._obey()
                with self._sparing_a_core():
                    if self.state == "training" and not commanded:
                        self._train()
                    if self.watcher:
                        self.watcher(commanded)
            except Exception as error:  # Nobody must be left waiting for a run that has died.
                self.state, self.error, self.watcher = "failed", error, None
                self._settle()

    def _sparing_a_core(self) -> Any:
        """Split work waits for its slowest thread, the one whose core the browser took."""
        if self.watcher and self.state == "training" and self.trainer.device == "cpu":
            return threads.at_most((os.cpu_count() or 1) - 1)
        return contextlib.nullcontext()

    def _has_work(self) -> bool:
        with self._starting:
            if not (self.watcher or self.state == "training" or not self._commands.empty()):
                self.thread = None
            return self.thread is not None

    def _obey(self) -> bool:
        """Wait until a step is due or a command comes, and say whether any did."""
        until_step = min(max(self._next_step_at - time.monotonic(), 0), _LONGEST_WAIT)
        try:
            self._commands.get(timeout=until_step if self.state == "training" else _IDLE_WAIT)()
        except queue.Empty:
            return False
        while not self._commands.empty():
            self._commands.get()()
        return True

    def _train(self) -> None:
        steps, now = self.goal - self.trainer.step, time.monotonic()
        if self.speed == math.inf:
            self._advance(steps)
        elif now >= self._next_step_at:
            behind = min(now - self._next_step_at, 0.1)  # A long delay is not made up.
            taken = self._advance(min(steps, 1 + int(behind * self.speed)))
            self._next_step_at = now - behind + taken / self.speed

    def _advance(self, steps: int) -> int:
        taken, trainer = 0, self.trainer
        self.version += 1
        try:
            if steps > 0:  # Another cell may have trained past the goal.
                began = time.perf_counter()
                taken = self.timeline.advance(steps)
                self._step_times.append((time.perf_counter() - began) / taken)
            if trainer.step >= self.goal:
                self.state = "finished"
            if self.state == "finished" or self._test_is_due():
                trainer.evaluate()
        except Exception as error:
            self.state, self.error = "failed", error
        if self.state in ("finished", "failed"):
            self.on_end()
            trainer.release()
            self._settle()
        return taken

    def _test_is_due(self) -> bool:
        """After each epoch, as in `Trainer.fit`; or after several, if they are very short."""
        epoch = self.trainer.steps_per_epoch
        return self.trainer.step % (epoch * math.ceil(_FEWEST_STEPS_BETWEEN_TESTS / epoch)) == 0

    def _settle(self) -> None:
        if self.outcome.done():
            return
        if self.error:
            self.outcome.set_exception(self.error)
        else:
            self.outcome.set_result(None)
