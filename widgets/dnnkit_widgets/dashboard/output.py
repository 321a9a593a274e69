"""A run's output in the notebook: the dashboard, and a picture of it for the saved file."""

import time
from collections.abc import Callable
from concurrent.futures import Future

from IPython.display import display

from dnnkit._util import progress
from dnnkit_widgets import jupyter
from dnnkit_widgets.dashboard import figures
from dnnkit_widgets.dashboard.dashboard import Dashboard
from dnnkit_widgets.dashboard.figures import painter
from dnnkit_widgets.dashboard.loops.loop import Loop
from dnnkit_widgets.dashboard.selection import Selection
from dnnkit_widgets.drawing.display import Displays, picture_output

_IDLE_SECONDS = 2.0  # without a frame, after which the picture is updated and memory is freed
_PICTURE_INTERVAL = 60.0  # seconds, while training


class Output:
    """For scripts, and for notebooks that a program runs: one picture, drawn at the end."""

    def __init__(self, loop: Loop, selection: Selection) -> None:
        self._loop, self._selection = loop, selection
        self._picture_version: object = None
        self._handle = None

    def display(self) -> None:
        if jupyter.in_notebook():
            self._handle = display({"text/plain": Dashboard.caption}, raw=True, display_id=True)

    def is_unseen(self) -> bool:
        """Whether there is a dashboard that no page shows any longer."""
        return False

    def show_end(self) -> None:
        if self._handle and not jupyter.is_grading() and self._picture_is_stale():
            png = self._start_picture().result()
            self._handle.update(picture_output(png, Dashboard.caption), raw=True)

    def close(self, was_cleared: bool) -> None:
        """`was_cleared` means that the first output has gone, as its cell is running again."""
        if not was_cleared:
            self.show_end()

    def _picture_is_stale(self) -> bool:
        return self._picture_version != (self._loop.version, self._selection.version)

    def _start_picture(self) -> "Future[str]":
        from dnnkit_widgets.drawing.stills import to_png

        self._picture_version = self._loop.version, self._selection.version
        draw = figures.prepare_figure(self._selection, self._loop)
        return painter.submit(lambda: to_png(draw()))


class LiveOutput(Output):
    """For a person: the dashboard, in as many cells as it is displayed in."""

    def __init__(self, loop: Loop, selection: Selection, close_run: Callable[[], None]) -> None:
        super().__init__(loop, selection)
        self.view = Dashboard(loop, selection, close_run)
        self._displays = Displays(self.view)
        self._png: Future[str] = Future()
        self._active_at = self._picture_at = time.monotonic()
        self._is_idle = False
        loop.watcher = self._watch

    def display(self) -> None:
        self.view.pages.expect_page()
        self._displays.add()

    def is_unseen(self) -> bool:
        return self.view.pages.are_gone

    def show_end(self) -> None:
        self.view.update()
        self._update_picture()

    def close(self, was_cleared: bool) -> None:
        png = None
        try:
            if len(self._displays) > (1 if was_cleared else 0):
                self._update_picture()
                png = self._png.result()
                painter.submit(self._displays.replace_by_picture, png).result()
        finally:
            self.view.end(png)

    def _watch(self) -> None:
        progress.listener.set(self.view.show_progress)
        sent_frame, now = self.view.update(), time.monotonic()
        if sent_frame or self._loop.state == "training":
            self._active_at, self._is_idle = now, False
            if now > self._picture_at + _PICTURE_INTERVAL:
                self._update_picture()
        elif not self._is_idle and now > self._active_at + _IDLE_SECONDS:
            self._is_idle = True
            self._update_picture()
            if self._loop.state != "paused":  # Probing an ended run has allocated memory again.
                self._loop.release()

    def _update_picture(self) -> None:
        if self._picture_is_stale():
            png = self._png = self._start_picture()
            self._picture_at = time.monotonic()
            painter.submit(lambda: self._displays.set_picture(png.result()))
