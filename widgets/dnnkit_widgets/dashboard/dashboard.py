"""The dashboard's view: when to send a frame, and what the browser's commands do."""

import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

from dnnkit_widgets.dashboard import kernel, tabs
from dnnkit_widgets.dashboard.loop import Loop
from dnnkit_widgets.dashboard.scene import Scene
from dnnkit_widgets.dashboard.tabs.rewind import settings_for
from dnnkit_widgets.dashboard.tabs.status import status
from dnnkit_widgets.drawing.frames import Frame
from dnnkit_widgets.drawing.view import View

_FRAME_SECONDS = 0.095
_NOTICEABLE = 0.03  # seconds
_SHARE = 0.1  # of the time, at most, goes to looking inside a network that is training


class Dashboard(View):
    """All that it does happens in the loop's thread, between two steps."""

    script = Path(__file__).with_name("dashboard.js")
    stylesheet = Path(__file__).with_name("dashboard.css")
    caption = "dnnkit dashboard"

    def __init__(self, loop: Loop, scene: Scene) -> None:
        self._loop, self._scene = loop, scene
        self._notice = kernel.limitation()
        self._panel: Frame = {}
        self._panel_tab = scene.tab
        self._is_open = False  # in some browser
        self._frame_due = self._look_due = self._look_seconds = 0.0
        super().__init__()

    def frame(self) -> Frame:
        scene, loop = self._scene, self._loop
        if self._panel_tab != scene.tab:
            self._look()
        return {
            "tab": scene.tab,
            "status": status(loop, self._notice, scene.problem),
            "curves": tabs.TABS[scene.tab].curves(scene, loop),
            "panel": self._panel,
        }

    def follow(self, commanded: bool) -> bool:
        """Send a frame if one is due, and say whether it was."""
        now, moving = time.monotonic(), self._loop.state == "training" or self._scene.is_unfinished
        if not self._is_open:
            return False
        commanded = commanded or self._panel_tab != self._scene.tab
        if not (commanded or (moving and now >= self._frame_due and self.wants_frame)):
            return False
        if commanded and self._look_seconds > _NOTICEABLE and self._panel_tab == self._scene.tab:
            self.refresh()  # Answer first, and look afterwards.
        if commanded or now >= self._look_due or self._loop.state != "training":
            self._look()
        self._frame_due = max(min(self._frame_due, now) + _FRAME_SECONDS, now + _FRAME_SECONDS / 2)
        self.refresh()
        return True

    def _look(self) -> None:
        began, self._panel_tab = time.monotonic(), self._scene.tab
        self._panel = tabs.panel(self._scene, self._loop, self._panel_tab)
        self._look_seconds = time.monotonic() - began
        # The rest has a limit, because a first look may have had kernels to compile.
        longest = max(1.0, 10 * (self._loop.step_seconds or 0))
        self._look_due = began + min(self._look_seconds / _SHARE, self._look_seconds + longest)

    def perform(self, action: Callable[[], Any]) -> None:
        """Queue an action, and show what goes wrong with it. A frame follows."""

        def attempt() -> None:
            try:
                action()
            except Exception as error:
                self.report(error)

        self._loop.submit(attempt)

    def on_message(self, message: dict[str, Any]) -> None:
        if message["kind"] == "drawn":
            super().on_message(message)
        else:
            self._loop.submit(lambda: View.on_message(self, message))

    # ---- Commands

    def on_open(self) -> None:
        self._is_open = True

    def on_look(self, tab: str | None = None, **choices: Any) -> None:
        self._scene.look(tab=tab and tabs.checked(tab), **choices)

    def on_draw(self, strokes: list[list[list[float]]]) -> None:
        self._scene.look(strokes=strokes)

    def on_algorithm(self, layer: str, direction: str, name: str) -> None:
        self._loop.change(algorithm={layer: {direction: name}})

    def on_loss_scale(self, scale: float | str) -> None:
        self._loop.change(loss_scale=scale)

    def on_rewind(self, step: int) -> None:
        self._loop.rewind(step)

    def on_fork(self, setting: str, value: str) -> None:
        self._loop.fork(**settings_for(setting, value))
