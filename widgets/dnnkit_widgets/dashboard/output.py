"""A run's place in the notebook: widgets while there is a reader, and a picture for the file."""

import time
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from typing import TYPE_CHECKING, Any

import ipywidgets
from IPython.display import display

from dnnkit_widgets.dashboard import kernel, tabs
from dnnkit_widgets.dashboard.controls import Controls
from dnnkit_widgets.dashboard.dashboard import Dashboard
from dnnkit_widgets.dashboard.loop import Loop
from dnnkit_widgets.dashboard.scene import Scene
from dnnkit_widgets.dashboard.tabs.status import headline

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_REST = 2.0  # seconds without a command, after which an idle run tidies up
_LONGEST_WITHOUT_PICTURE = 60.0

_painter = ThreadPoolExecutor(1, "dnnkit stills")  # A picture takes too long to draw between steps.


class Output:
    """For scripts and for notebooks that a program runs: nothing is drawn until the end."""

    def __init__(self, loop: Loop, scene: Scene) -> None:
        self._loop, self._scene = loop, scene
        self._pictured: object = None
        self._main = self._display()

    def sketch(self, tab: str) -> Callable[[], "Figure"]:
        """Look at the network now. The result draws what was seen, and any thread may call it."""
        frame, title = tabs.whole_frame(self._scene, self._loop, tab), headline(self._loop)

        def draw() -> "Figure":
            from dnnkit_widgets.dashboard.stills import sheet

            return sheet(frame, rows=["findings", *tabs.TABS[tab].rows], title=title)

        return draw

    def show_end(self) -> None:
        if self._main and not kernel.is_grading() and self._is_stale():
            self._main.update(self._paint().result(), raw=True)

    def close(self, leave_still: bool) -> None:
        if leave_still:
            self.show_end()

    def _display(self) -> Any:
        caption = {"text/plain": Dashboard.caption}
        return display(caption, raw=True, display_id=True) if kernel.in_notebook() else None

    def _is_stale(self) -> bool:
        return self._pictured != (self._loop.version, self._scene.choices)

    def _paint(self) -> "Future[dict[str, Any]]":
        from dnnkit_widgets.drawing.stills import picture_bundle

        self._pictured = self._loop.version, self._scene.choices
        draw = self.sketch(self._scene.tab)
        return _painter.submit(lambda: picture_bundle(draw(), Dashboard.caption)[0])


class LiveOutput(Output):
    """The widgets, and under them a picture that shows only when they cannot: see saved.html."""

    def __init__(self, loop: Loop, scene: Scene, close: Callable[[], None]) -> None:
        self._view = Dashboard(loop, scene)
        self._controls = Controls(loop, self._view.perform, close)
        self._box = ipywidgets.VBox([self._controls, self._view])
        super().__init__(loop, scene)
        self._spare = display({}, raw=True, display_id=True)
        self._picture: Future[dict[str, Any]] = Future()
        self._busy_at = self._pictured_at = time.monotonic()
        self._is_tidy = False
        loop.watcher = self._watch

    def show_end(self) -> None:
        self._watch(commanded=True)
        self._keep_picture()

    def close(self, leave_still: bool) -> None:
        try:
            if leave_still:
                if self._is_stale():
                    self._keep_picture()
                self._main.update(self._picture.result(), raw=True)
                _painter.submit(self._spare.update, {}, raw=True).result()
        finally:
            for widget in (self._box, self._box.layout, self._controls, self._view):
                widget.close()

    def _display(self) -> Any:
        view = {"version_major": 2, "version_minor": 0, "model_id": self._box.model_id}
        bundle = {"application/vnd.jupyter.widget-view+json": view, "text/plain": Dashboard.caption}
        return display(bundle, raw=True, display_id=True)

    def _watch(self, commanded: bool) -> None:
        self._controls.follow()
        looked = self._view.follow(commanded)
        now = time.monotonic()
        if looked or self._loop.state == "training":
            self._busy_at, self._is_tidy = now, False
            if now > self._pictured_at + _LONGEST_WITHOUT_PICTURE and self._is_stale():
                self._keep_picture()
        elif not self._is_tidy and now > self._busy_at + _REST:
            self._is_tidy = True
            if self._is_stale():
                self._keep_picture()
            if self._loop.state != "paused":  # Looking at an ended run has taken memory again.
                self._loop.trainer.release()

    def _keep_picture(self) -> None:
        picture = self._picture = self._paint()
        self._pictured_at = time.monotonic()

        def publish() -> None:
            from dnnkit_widgets.drawing.stills import spare_bundle

            self._spare.update(spare_bundle(picture.result()["image/png"]), raw=True)

        _painter.submit(publish)
