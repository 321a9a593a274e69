"""`live`, and the `Run` that it returns."""

import asyncio
import concurrent.futures
import contextlib
import math
import time
import weakref
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future
from functools import partial
from numbers import Real
from typing import TYPE_CHECKING, Any

from dnnkit.training import Timeline, Trainer
from dnnkit_widgets import jupyter
from dnnkit_widgets.dashboard import tabs
from dnnkit_widgets.dashboard.dashboard import UNSEEN
from dnnkit_widgets.dashboard.loop import Loop
from dnnkit_widgets.dashboard.output import LiveOutput, Output
from dnnkit_widgets.dashboard.selection import Selection

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# Every wait ends this often, in seconds. An interrupt is not noticed during a wait for a lock on
# Windows, or while the kernel's event loop has nothing to do.
_POLL = 0.1
_INTERRUPTED = "The run was paused by Interrupt."

_open_runs: "weakref.WeakSet[Run]" = weakref.WeakSet()


def live(
    trainer: Trainer,
    *,
    epochs: float | None = None,
    steps: int | None = None,
    speed: float | None = None,
    paused: bool = False,
    tab: str = "Overview",
    layer: str | None = None,
) -> "Run":
    """Show the dashboard and train in the background. Returns at once.

    It trains for `epochs` or `steps` more (one epoch, if neither is given), at no more than `speed`
    steps a second while someone watches. `tab` and `layer` say what to show first. An earlier run
    of the same model, or from the same cell, is closed.
    """
    if not isinstance(trainer, Trainer):
        raise TypeError(f"live needs a dk.Trainer, not a {type(trainer).__name__}")
    if speed is not None and not (isinstance(speed, Real) and speed > 0):
        raise ValueError(f"speed must be a number of steps a second above zero, not {speed!r}")
    count = trainer.steps_for(epochs, steps)
    selection = Selection(trainer)
    selection.select(tab=tabs.checked(tab), layer=layer)

    now = jupyter.current_execution()
    for run in list(_open_runs):
        then = run._execution
        if now and then and then.cell == now.cell and then != now:
            run._call(partial(run._close, was_cleared=then.is_cell))
        elif run.trainer.model is trainer.model:
            run.close()
    limit = speed if speed and jupyter.is_attended() else math.inf
    return Run(Loop(trainer, count, limit, paused), selection)


class Run:
    """A training run behind a dashboard, from `live`. `await run` waits for its end."""

    def __init__(self, loop: Loop, selection: Selection) -> None:
        self._loop, self._selection = loop, selection
        self._execution, self._attended = jupyter.current_execution(), jupyter.is_attended()
        self._output = (
            LiveOutput(loop, selection, self._close) if self._attended else Output(loop, selection)
        )
        self._output.display()
        loop.on_end = self._on_end  # This reference keeps a run alive while it trains.
        _open_runs.add(self)
        jupyter.call_on_interrupt(_interrupt_all)
        loop.submit(lambda: None)

    @property
    def trainer(self) -> Trainer:
        return self._loop.trainer

    @property
    def timeline(self) -> Timeline:
        """The states kept for rewinding, and the earlier runs from before each fork or reset."""
        return self._loop.timeline

    @property
    def state(self) -> str:
        """Is "training", "paused", "finished" or "failed"; or "closed" if closed before its end."""
        return "closed" if self._loop.closed and self._loop.state == "paused" else self._loop.state

    def pause(self) -> None:
        self._call(self._loop.pause)

    def resume(self) -> None:
        """Train on. A finished run trains for one more epoch."""
        self._show_if_unseen()
        self._call(self._loop.resume)

    def step(self) -> None:
        """Train on one batch, and pause."""
        self._call(self._loop.step)

    def reset(self) -> None:
        """Go back to the start of this run. Settings changed since, such as the rate, stay."""
        self._call(self._loop.reset)

    def change(self, **settings: Any) -> None:
        """Set `lr`, `optimizer`, `schedule`, `precision`, `loss_scale` or `algorithm`."""
        self._call(partial(self._loop.change, **settings))

    def rewind(self, step: int) -> None:
        """Go back to the last kept state at or before this step, and pause."""
        self._call(partial(self._loop.rewind, step))

    def fork(self, **settings: Any) -> None:
        """After `rewind`: keep the old run as a branch, and train on with what `change` takes."""
        self._show_if_unseen()
        self._call(partial(self._loop.fork, **settings))

    def close(self) -> None:
        """End the run, and replace the dashboard with a picture of its open tab."""
        self._call(self._close)

    def still(self, *, tab: str | None = None) -> "Figure":
        """A tab as a matplotlib figure; by default, the one that is open."""
        name = tabs.checked(tab or self._selection.tab)
        return self._call(partial(self._output.prepare_figure, name))()

    def wait(self, *, timeout: float | None = None) -> None:
        """Block until the run ends, and raise its error if it failed. In a notebook, `await` it."""
        with self._waiting() as outcome:
            _result(outcome, timeout)

    def __await__(self) -> Generator[Any, None, None]:
        with self._waiting() as outcome:
            while not outcome.done():
                yield from asyncio.sleep(_POLL).__await__()
            outcome.result()

    def __repr__(self) -> str:
        return f"<Run: {self.state} at step {self.trainer.step:,} of {self._loop.goal:,}>"

    def _ipython_display_(self) -> None:
        """Show the dashboard, unless `live` has just shown it in this cell."""
        if jupyter.in_notebook() and jupyter.current_execution() == self._execution:
            return
        if self._attended and not self._loop.closed:
            self._output.display()
        else:
            print(repr(self))

    @contextlib.contextmanager
    def _waiting(self) -> Iterator["Future[None]"]:
        """Give the run's outcome. A run that a cell waits for trains on without a dashboard."""
        self._loop.waiters.add(waiter := object())
        try:
            if not self._loop.outcome.done():
                self._show_if_unseen()
                self._loop.submit(self._resume_for_waiter)
            yield self._loop.outcome
        except (KeyboardInterrupt, asyncio.CancelledError) as interrupt:
            if isinstance(interrupt, KeyboardInterrupt):
                _interrupt_all()
            self._call(partial(self._loop.pause, _INTERRUPTED))
            # The exception goes on, to stop the cell. IPython shows this text as its traceback.
            text = f"Interrupted. The run is {self.state} at step {self.trainer.step:,}."
            vars(interrupt)["_render_traceback_"] = lambda: [text]
            raise
        finally:
            self._loop.waiters.remove(waiter)

    def _show_if_unseen(self) -> None:
        if not self._loop.closed and self._output.is_unseen():
            self._output.display()

    def _call(self, action: Callable[[], Any]) -> Any:
        return _result(self._loop.submit(action))

    # ---- In the loop's thread

    def _resume_for_waiter(self) -> None:
        """Resume, unless a person has paused the run and can press Resume."""
        if self.state == "paused" and (not self._attended or self._loop.pause_reason == UNSEEN):
            self._loop.resume()

    def _on_end(self) -> None:
        if isinstance(self._loop.error, FloatingPointError):
            self._selection.select(tab="Diagnosis")
        self._output.show_end()

    def _close(self, *, was_cleared: bool = False) -> None:
        if self in _open_runs:
            _open_runs.remove(self)
            self._loop.pause()
            try:
                self._output.close(was_cleared)
            finally:
                self._loop.close()


def _result(future: "Future[Any]", timeout: float | None = None) -> Any:
    """`future.result(timeout)`, in short waits that can be interrupted."""
    deadline = math.inf if timeout is None else time.monotonic() + timeout
    while not future.done():
        if (left := deadline - time.monotonic()) <= 0:
            raise TimeoutError(f"the run has not ended after {timeout:g} seconds")
        concurrent.futures.wait([future], min(left, _POLL))
    return future.result()


def _interrupt_all() -> None:
    for run in list(_open_runs):
        run._loop.submit(partial(run._loop.pause, _INTERRUPTED))
