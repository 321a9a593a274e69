"""A trainer, run by the dashboard's thread."""

import contextlib
import math
import time
from concurrent.futures import Future
from typing import Any

from dnnkit.training import Timeline, Trainer
from dnnkit_widgets.dashboard.loops.cores import Cores
from dnnkit_widgets.dashboard.loops.loop import Loop, State

UNSEEN = "The run was paused because no page showed this dashboard."
_TRAINING_WAIT, _IDLE_WAIT = 0.02, 0.1  # the longest waits for a command, in seconds
_SHORT_STEP = 0.1  # seconds; after longer steps the browser draws too seldom to matter
_MIN_STEPS_BETWEEN_EVALUATIONS = 20


class TrainerLoop(Loop):
    """Trains until step `goal`. It ends when that is reached, or a step fails."""

    def __init__(self, trainer: Trainer, steps: int, speed: float, paused: bool) -> None:
        super().__init__("paused" if paused else "training", speed)
        self.trainer = trainer
        self.timeline = Timeline(trainer)
        self.start, self.goal = trainer.step, trainer.step + steps
        self.first_rate = trainer.lr
        self.pause_reason = ""  # empty if the user asked for the pause
        self.outcome: Future[None] = Future()
        self.waiters: set[object] = set()  # one for each `wait` or `await` in progress
        self._first_goal = self.goal
        self._cores = Cores()
        self._removed_schedule: Any = None
        self._has_unsaved_steps = False
        self._seen = self._trainer_summary()

    def rate_at(self, step: int) -> float | None:
        """The learning rate after this many steps, or None if the schedule has no valid value."""
        try:
            return self.trainer.lr_at(step)
        except Exception:  # If a step needs this rate, the run fails with the same error.
            return None

    @property
    def schedule_has_ended(self) -> bool:
        """Whether the requested steps are done, and the schedule has no rate above 0 for more."""
        trainer = self.trainer
        if trainer.schedule is None or trainer.lr == 0 or trainer.step < self._first_goal:
            return False
        ahead = (0, trainer.steps_per_epoch // 2, trainer.steps_per_epoch)
        return not any(self.rate_at(trainer.step + steps) for steps in ahead)

    # ---- Commands. Only the loop's thread calls these. Other threads `submit` them.

    def pause(self, reason: str = "") -> None:
        if self.state == "training":
            self._set_state("paused")
            self.pause_reason = reason

    def train_until(self, goal: int) -> None:
        """Train on, unless this step has been reached. The goal is never lowered."""
        self._check_open()
        if goal > self.trainer.step or self.state != "finished":
            self.goal = max(self.goal, goal)
            self._set_state("training")

    def resume(self) -> None:
        """Train on. If the goal has been reached, train for one more epoch."""
        step = self.trainer.step
        self.train_until(self.goal if step < self.goal else step + self.trainer.steps_per_epoch)

    def step(self) -> None:
        self._check_open()
        self.goal = max(self.goal, self.trainer.step + 1)
        self._set_state("training")
        self._advance(1)
        self.pause()

    def reset(self) -> None:
        """Go back to where this run began, keeping the settings that were changed since."""
        self._check_open()
        self._save()
        self.trainer.schedule = self.trainer.schedule or self._removed_schedule
        self._removed_schedule = None
        self.timeline.restart()
        self._set_state("training" if self.state == "training" else "paused")

    def rewind(self, step: int) -> None:
        self._check_open()
        self._save()
        self.timeline.rewind(step)
        self._set_state("paused" if self.trainer.step < self.goal else "finished")
        if self.state == "finished":
            self._resolve_outcome()

    def change(self, **settings: Any) -> None:
        self.timeline.change(**settings)
        self.version += 1
        if set(settings) != {"lr"}:
            self._step_times.clear()

    def fork(self, **settings: Any) -> None:
        self._check_open()
        self.timeline.fork(**settings)
        self._step_times.clear()
        self.resume()

    def on_unseen(self) -> None:
        if not self.waiters:
            self.pause(UNSEEN)

    def release(self) -> None:
        self.trainer.release()

    def close(self) -> None:
        self.pause()
        super().close()
        self.trainer.release()
        self._resolve_outcome()

    # ---- The state

    def _check_open(self) -> None:
        if self.closed:
            raise RuntimeError("this run is closed; start another with dw.live(trainer)")

    def _set_state(self, state: State, error: Exception | None = None) -> None:
        """Every change of state goes through here. A run saves whenever it stops training."""
        if state == "failed":  # The last checkpoint may be the only good copy of the weights.
            self._has_unsaved_steps = False
        if state != "training":
            self._save()
        if state in ("training", "paused") and self.outcome.done():
            self.outcome = Future()
        self.state, self.error, self.pause_reason = state, error, ""
        self._next_step_at = time.monotonic()
        self.version += 1

    def _save(self) -> None:
        """Only new steps are saved, so that looking at an old state never replaces the file."""
        if self._has_unsaved_steps:
            self._has_unsaved_steps = False
            self.trainer.autosave_now()

    def _resolve_outcome(self) -> None:
        if self.outcome.done():
            return
        if self.error:
            self.outcome.set_exception(self.error)
        else:
            self.outcome.set_result(None)

    def _trainer_summary(self) -> tuple[Any, ...]:
        """Values that change when another cell trains, restores or configures the trainer."""
        trainer, history = self.trainer, self.trainer.history
        settings = trainer.lr, trainer.schedule, trainer.precision, trainer.loss_scale_setting
        return id(history), len(history), history.evaluations[-1:], settings

    # ---- The thread

    def _take_turn(self) -> None:
        until_step = min(max(self._next_step_at - time.monotonic(), 0), _TRAINING_WAIT)
        try:
            commands = self._next_commands(until_step if self.state == "training" else _IDLE_WAIT)
            for command in commands:
                command()
            if self.state == "training" and not commands:
                self._train()
            if (summary := self._trainer_summary()) != self._seen:
                self._seen, self.version = summary, self.version + 1
            if self.watcher:
                self.watcher()
        except Exception as error:  # Otherwise `wait` would never return.
            self.watcher = None
            self._set_state("failed", error)
            self._resolve_outcome()

    def _is_busy(self) -> bool:
        return self.state == "training" or super()._is_busy()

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
                if trainer.step < self._first_goal:
                    steps = min(steps, self._first_goal - trainer.step)
                elif self.schedule_has_ended:  # More steps at a rate of 0 would learn nothing.
                    self._removed_schedule = trainer.schedule
                    self.timeline.change(schedule=None)
                taken = self._timed_steps(steps)
                self._has_unsaved_steps = True
            if steps > 0 and trainer.should_stop and trainer.batch_in_epoch == 0:
                self.goal = trainer.step
            if trainer.step >= self.goal or self._evaluation_is_due():
                trainer.monitor()
            if trainer.step >= self.goal and trainer.keep_best:
                trainer.load_best()
        except Exception as error:
            self._set_state("failed", error)
        if self.state == "training" and trainer.step >= self.goal:
            self._set_state("finished")
        if self.state in ("finished", "failed"):
            self.on_end()
            trainer.release()
            self._resolve_outcome()
        return taken

    def _timed_steps(self, steps: int) -> int:
        is_short = (self.step_seconds or math.inf) < _SHORT_STEP
        shares_cores = is_short and self.watcher and self.trainer.device == "cpu"
        began = time.perf_counter()
        with self._cores.limit() if shares_cores else contextlib.nullcontext():
            taken = self.timeline.advance(steps)
        self._step_times.append((time.perf_counter() - began) / taken)
        if shares_cores:
            self._cores.record(self._step_times[-1])
        return taken

    def _evaluation_is_due(self) -> bool:
        """After each epoch, as in `Trainer.fit`, or after several if they are very short."""
        epoch = self.trainer.steps_per_epoch
        return self.trainer.step % (epoch * math.ceil(_MIN_STEPS_BETWEEN_EVALUATIONS / epoch)) == 0
