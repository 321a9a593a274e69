"""`live`, and the handle that it returns."""

import asyncio
from collections.abc import Generator
from numbers import Integral, Real
from typing import TYPE_CHECKING, Any

import ipywidgets
from IPython.display import display

from dnnkit.training import Timeline, Trainer

from . import kernel
from .controls import Controls
from .dashboard import Dashboard
from .loop import Loop

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_open_runs: list["Run"] = []


def live(
    trainer: Trainer,
    *,
    epochs: int | None = None,
    steps: int | None = None,
    speed: float | None = None,
    paused: bool = False,
    tab: str = "Overview",
) -> "Run":
    """Show the dashboard and train in the background. Returns at once.

    It trains for `epochs` or `steps` more (one epoch, if neither is given), at no more than `speed`
    steps a second. An earlier run of the same model, or from the same cell, is closed first.
    """
    if not isinstance(trainer, Trainer):
        raise TypeError(f"live needs a dk.Trainer, not a {type(trainer).__name__}")
    if epochs is not None and steps is not None:
        raise ValueError("give epochs or steps, not both")
    for name, count in {"epochs": epochs, "steps": steps}.items():
        if count is not None and not (isinstance(count, Integral) and count > 0):
            raise ValueError(f"{name} must be a whole number above zero, not {count!r}")
    if speed is not None and not (isinstance(speed, Real) and speed > 0):
        raise ValueError(f"speed must be a number of steps a second above zero, not {speed!r}")

    now = kernel.current_execution()
    for run in list(_open_runs):
        then = run._execution
        if now and then and then.cell == now.cell and then != now:
            run._call(lambda run=run: run._close(leave_still=False))  # type: ignore[misc]
        elif run.trainer.model is trainer.model:
            run.close()
    return Run(Loop(trainer, steps or (epochs or 1) * trainer.steps_per_epoch, speed, paused), tab)


class Run:
    """A training run behind a dashboard, from `live`. `await run` waits for its end.

    When it ends, a dashboard that nobody has touched turns into a picture, which a saved notebook
    can keep. One that is in use stays until it is closed.
    """

    def __init__(self, loop: Loop, tab: str) -> None:
        self._loop = loop
        self._execution = kernel.current_execution()
        self._view = Dashboard(loop, tab)
        self._controls = Controls(loop, self._view.perform, self._close)
        self._box = ipywidgets.VBox([self._controls, self._view])
        self._output: Any = None
        if kernel.in_notebook():
            self._output = display(self._live_bundle(), raw=True, display_id=True)
        _open_runs.append(self)
        kernel.on_idle_interrupt(_pause_all)
        loop.begin(self._watch, self._on_end)

    @property
    def trainer(self) -> Trainer:
        return self._loop.trainer

    @property
    def timeline(self) -> Timeline:
        """The states kept for rewinding, and the branches left behind by forks."""
        return self._loop.timeline

    @property
    def state(self) -> str:
        """One of "training", "paused", "finished", "failed", and "closed" if closed before its end."""
        cut_short = self._loop.closed and self._loop.state in ("training", "paused")
        return "closed" if cut_short else self._loop.state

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

    def close(self) -> None:
        """Stop for good, and replace the dashboard with a picture of its open tab."""
        self._call(self._close)

    def still(self, *, tab: str | None = None) -> "Figure":
        """A tab as a matplotlib figure; by default, the one that is open."""
        return self._call(lambda: self._view.still(tab))

    def wait(self, *, timeout: float | None = None) -> None:
        """Block until the run ends, and raise what it failed with. In a notebook, `await` it."""
        try:
            self._loop.outcome.result(timeout)
        except KeyboardInterrupt:
            self.pause()
            raise

    def __await__(self) -> Generator[Any, None, None]:
        try:  # The shield keeps an interrupted `await` from cancelling the outcome itself.
            yield from asyncio.shield(asyncio.wrap_future(self._loop.outcome)).__await__()
        except asyncio.CancelledError:
            self.pause()
            raise

    def __repr__(self) -> str:
        return f"<Run: {self.state} at step {self.trainer.step:,} of {self._loop.goal:,}>"

    def _call(self, action: Any) -> Any:
        return self._loop.submit(action).result()

    # ---- In the loop's thread

    def _watch(self, commanded: bool) -> None:
        self._controls.follow()
        self._view.follow(commanded)

    def _on_end(self) -> None:
        self._view.score()
        if self._view.touched or (self._view.seen and self._loop.error):
            self._watch(commanded=True)
            self._show_still(self._live_bundle())
        else:
            self._close()

    def _live_bundle(self) -> dict[str, Any]:
        view = {"version_major": 2, "version_minor": 0, "model_id": self._box.model_id}
        return {"application/vnd.jupyter.widget-view+json": view, "text/plain": Dashboard.caption}

    def _show_still(self, beside: dict[str, Any]) -> None:
        if self._output is not None:
            from ..drawing.stills import picture_bundle

            still, _ = picture_bundle(self._view.still(), Dashboard.caption)
            self._output.update(beside | still, raw=True)

    def _close(self, *, leave_still: bool = True) -> None:
        if self not in _open_runs:
            return
        _open_runs.remove(self)
        self._loop.close()
        try:
            if leave_still:
                self._show_still({})
        finally:
            for widget in (self._box, self._box.layout, self._controls, self._view):
                widget.close()


def _pause_all() -> None:
    for run in _open_runs:
        run._loop.submit(run._loop.pause)
