"""The dashboard's view: when to send a frame, and what the browser's commands do."""

import math
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from dnnkit_widgets import jupyter
from dnnkit_widgets.dashboard import figures, tabs
from dnnkit_widgets.dashboard.loops.loop import Loop
from dnnkit_widgets.dashboard.loops.trainer_loop import TrainerLoop
from dnnkit_widgets.dashboard.pages import Pages
from dnnkit_widgets.dashboard.selection import Selection
from dnnkit_widgets.dashboard.tabs.rewind import settings_for
from dnnkit_widgets.dashboard.tabs.status import controls, status
from dnnkit_widgets.drawing.frames import Frame
from dnnkit_widgets.drawing.view import View

_FRAME_SECONDS = 0.095
_PROBE_SHARE = 0.03  # of the time, at most, while the network trains at full speed


class Dashboard(View):
    """It makes frames and carries out commands in the loop's thread, between two steps."""

    script = Path(__file__).with_name("dashboard.js")
    stylesheet = Path(__file__).with_name("dashboard.css")
    caption = "dnnkit dashboard"

    def __init__(self, loop: Loop, selection: Selection, close_run: Callable[[], None]) -> None:
        self._loop, self._selection, self._close_run = loop, selection, close_run
        self._submit: Callable[[Callable[[], None]], Any] = loop.submit
        self.pages = Pages()
        self._cell_is_running = jupyter.cell_is_running()
        self._panel: Frame = {}  # the cards that come from probing the network
        self._panel_tab, self._panel_number = selection.tab, 0
        self._panel_version: object = None
        self._frame_version: object = None
        self._frame_due = self._probe_due = 0.0
        self._last_frame: Frame | None = None  # once the run is closed
        super().__init__()
        self.refresh()

    def frame(self) -> Frame:
        if self._last_frame:
            return self._last_frame
        selection, loop = self._selection, self._loop
        if self._panel_tab != selection.tab:
            self._probe()
        return {
            "tab": selection.tab,
            "tabs": selection.tabs,
            "status": status(loop, selection.probe_error),
            "controls": controls(loop),
            "curves": tabs.TABS[selection.tab].curves(selection, loop),
            "panel": self._panel,
            "panel_number": self._panel_number,
        }

    def update(self) -> bool:
        """Tell the loop if nobody has it open, and send a frame if one is due. True if it was."""
        loop, now = self._loop, time.monotonic()
        could_confirm = loop.state == "training" and not self._cell_is_running.is_set()
        self.pages.check(silent=could_confirm and self.is_behind)
        if self.pages.are_gone:
            loop.on_unseen()

        if loop.state == "training":
            if now < self._frame_due or not self.wants_frame:
                return False
        elif self._frame_version == self._version() and not self._selection.is_unfinished:
            return False
        self._frame_due = max(min(self._frame_due, now) + _FRAME_SECONDS, now + _FRAME_SECONDS / 2)
        self._frame_version = self._version()
        try:
            is_stale = self._panel_version != self._version() or self._selection.is_unfinished
            if is_stale and (loop.state != "training" or now >= self._probe_due):
                self._probe()
            self.refresh()
        except Exception as error:  # A fault in drawing must not stop the training.
            self.report(error)
        return True

    def show_progress(self, text: str) -> None:
        """Say how far a slow preparation is, such as the races before the first step."""
        if not self._last_frame and self.wants_frame:
            frame, self._frame_version = self.frame(), None
            frame["status"]["notice"] = f"Preparing: {text}"
            self.show(frame)

    def end(self, png: str | None) -> None:
        """Show only this picture from now on, and keep no reference to the run."""
        self._last_frame, self._panel = {"closed": True, "png": png}, {}
        self._submit = lambda action: action()
        del self._loop, self._selection, self._close_run
        self.refresh()
        if not self.pages:
            self.close()

    def on_message(self, message: dict[str, Any]) -> None:
        if message["kind"] == "drawn":
            super().on_message(message)
        else:
            self._submit(lambda: self._handle(message))

    def _handle(self, message: dict[str, Any]) -> None:
        self.pages.on_message(message)
        if not self._last_frame:
            super().on_message(message)
        elif not self.pages:
            self.close()

    @property
    def _trainer_loop(self) -> TrainerLoop:
        """For the commands whose controls only a trainer's dashboard has."""
        assert isinstance(self._loop, TrainerLoop)
        return self._loop

    def _version(self) -> tuple[int, int]:
        return self._loop.version, self._selection.version

    def _probe(self) -> None:
        began = time.monotonic()
        self._panel_tab, self._panel_version = self._selection.tab, self._version()
        self._panel = tabs.panel(self._selection, self._loop, self._panel_tab)
        self._panel_number += 1
        seconds, step = time.monotonic() - began, self._loop.step_seconds or 0
        spare = 1 - step * self._loop.speed if step else 0  # the share that a speed limit leaves
        share = max(_PROBE_SHARE, spare / 3)
        # The wait has a limit, because a first probe may be slow from compiling kernels.
        self._probe_due = began + min(seconds / share, seconds + max(3.0, 30 * step))

    # ---- Commands of the controls above the tabs. They are answered before the next probe.

    def on_pause(self) -> None:
        self._loop.pause()

    def on_resume(self) -> None:
        self._loop.resume()

    def on_train(self, until: int) -> None:
        self._trainer_loop.train_until(until)

    def on_step(self) -> None:
        self._loop.step()

    def on_reset(self) -> None:
        self._trainer_loop.reset()

    def on_rate(self, rate: float | str) -> None:
        try:
            rate = float(rate)
        except ValueError:
            message = f"the learning rate must be a number such as 0.03 or 1e-4, not {rate!r}"
            raise ValueError(message) from None
        self._trainer_loop.change(lr=rate)

    def on_speed(self, speed: float | None) -> None:
        self._loop.set_speed(speed or math.inf)

    def on_close(self) -> None:
        self._close_run()

    # ---- Commands of the tabs. Their inputs are part of the panel, so they probe at once.

    def on_select(self, **choices: Any) -> None:
        self._selection.select(**choices)
        self._probe()

    def on_save(self, title: str, format: str, request: str) -> None:
        """The file is drawn in another thread, so that training goes on."""
        from dnnkit_widgets.drawing.stills import to_file

        subject = self._selection, self._loop, title, self._selection.tab
        prepare = figures.prepare_animation if format == "gif" else figures.prepare_figure
        try:
            draw: Callable[[], Any] = prepare(*subject)
        except Exception:
            self.send({"request": request})
            raise
        make = draw if format == "gif" else lambda: to_file(draw(), format)
        figures.painter.submit(self.send_file, request, make)

    def on_algorithm(self, layer: str, direction: str, name: str) -> None:
        self._trainer_loop.change(algorithm={layer: {direction: name}})
        self._probe()

    def on_loss_scale(self, scale: float | str) -> None:
        self._trainer_loop.change(loss_scale=scale)
        self._probe()

    def on_rewind(self, step: int) -> None:
        self._trainer_loop.rewind(step)
        self._probe()

    def on_fork(self, setting: str, value: str) -> None:
        loop = self._trainer_loop
        loop.fork(**settings_for(setting, value, loop.trainer.optimizer))
        self._probe()
