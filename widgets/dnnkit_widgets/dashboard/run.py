"""`live`, and the handle that it returns."""

import asyncio
import math
import weakref
from collections.abc import Callable, Generator
from concurrent.futures import Future
from functools import partial
from numbers import Real
from typing import TYPE_CHECKING, Any

from dnnkit.training import Timeline, Trainer
from dnnkit_widgets.dashboard import kernel, tabs
from dnnkit_widgets.dashboard.loop import Loop
from dnnkit_widgets.dashboard.output import LiveOutput, Output
from dnnkit_widgets.dashboard.scene import Scene

if TYPE_CHECKING:
    from matplotlib.figure import Figure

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
    scene = Scene(trainer)
    scene.look(tab=tabs.checked(tab), layer=layer)

    now = kernel.current_execution()
    for run in list(_open_runs):
        then = run._execution
        if now and then and then.cell == now.cell and then != now:
            run._call(partial(run._close, leave_still=False))  # its output has been cleared
        elif run.trainer.model is trainer.model:
            run.close()
    limit = speed if speed and kernel.is_attended() else math.inf
    return Run(Loop(trainer, count, limit, paused), scene)


class Run:
    """A training run behind a dashboard, from `live`. `await run` waits for its end."""

    def __init__(self, loop: Loop, scene: Scene) -> None:
        self._loop, self._scene = loop, scene
        self._execution, self._attended = kernel.current_execution(), kernel.is_attended()
        self._output = (
            LiveOutput(loop, scene, self._close) if self._attended else Output(loop, scene)
        )
        loop.on_end = self._on_end  # Through this, a run that trains outlives its variable.
        _open_runs.add(self)
        kernel.on_idle_interrupt(_pause_all)
        loop.submit(lambda: None)

    @property
    def trainer(self) -> Trainer:
        return self._loop.trainer

    @property
    def timeline(self) -> Timeline:
        """The states kept for rewinding, and the branches left behind by forks."""
        return self._loop.timeline

    @property
    def state(self) -> str:
        """One of "training", "paused", "finished" and "failed"; or "closed", if cut short."""
        return "closed" if self._loop.closed and self._loop.state == "paused" else self._loop.state

    def pause(self) -> None:
        self._call(self._loop.pause)

    def resume(self) -> None:
        """Carry on. A finished run trains for one more epoch."""
        self._call(self._loop.resume)

    def step(self) -> None:
        """Train on one batch, and pause."""
        self._call(self._loop.step)

    def reset(self) -> None:
        """Go back to the start of this run. Settings changed since, such as the rate, stay."""
        self._call(self._loop.reset)

    def change(self, **settings: Any) -> None:
        """Set `lr`, `optimizer`, `precision`, `loss_scale` or `algorithm={layer: name}`."""
        self._call(partial(self._loop.change, **settings))

    def rewind(self, step: int) -> None:
        """Go back to the last kept state at or before this step, and pause."""
        self._call(partial(self._loop.rewind, step))

    def fork(self, **settings: Any) -> None:
        """After `rewind`: keep the old run as a branch, and train on with what `change` takes."""
        self._call(partial(self._loop.fork, **settings))

    def close(self) -> None:
        """Stop for good, and replace the dashboard with a picture of its open tab."""
        self._call(self._close)

    def still(self, *, tab: str | None = None) -> "Figure":
        """A tab as a matplotlib figure; by default, the one that is open."""
        name = tabs.checked(tab or self._scene.tab)
        return self._call(partial(self._output.sketch, name))()

    def wait(self, *, timeout: float | None = None) -> None:
        """Block until the run ends, and raise what it failed with. In a notebook, `await` it."""
        try:
            self._outcome().result(timeout)
        except KeyboardInterrupt:
            self.pause()
            raise

    def __await__(self) -> Generator[Any, None, None]:
        try:  # The shield keeps an interrupted `await` from cancelling the outcome itself.
            yield from asyncio.shield(asyncio.wrap_future(self._outcome())).__await__()
        except asyncio.CancelledError:
            self.pause()
            raise

    def __repr__(self) -> str:
        return f"<Run: {self.state} at step {self.trainer.step:,} of {self._loop.goal:,}>"

    def _ipython_display_(self) -> None:
        """In the cell that started it, the dashboard says it all."""
        if kernel.current_execution() != self._execution:
            print(repr(self))

    def _outcome(self) -> "Future[None]":
        if self.state == "paused" and not self._attended:  # Nobody is there to press Resume.
            self.resume()
        return self._loop.outcome

    def _call(self, action: Callable[[], Any]) -> Any:
        return self._loop.submit(action).result()

    # ---- In the loop's thread

    def _on_end(self) -> None:
        if isinstance(self._loop.error, FloatingPointError):
            self._scene.look(tab="Diagnosis")
        self._output.show_end()

    def _close(self, *, leave_still: bool = True) -> None:
        if self in _open_runs:
            _open_runs.remove(self)
            self._loop.pause()
            try:
                self._output.close(leave_still)
            finally:
                self._loop.close()


def _pause_all() -> None:
    for run in list(_open_runs):
        run._loop.submit(run._loop.pause)
