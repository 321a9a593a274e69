"""The buttons and sliders above the dashboard."""

import math
import threading
from collections.abc import Callable
from functools import partial
from typing import Any

import ipywidgets

from dnnkit_widgets.dashboard.loop import Loop

_SPEEDS = (1, 3, 10, 30, 100, 300, 1000, math.inf)
_MAIN_BUTTON = {
    "training": "Pause",
    "paused": "Resume",
    "finished": "One more epoch",
    "failed": "Try again",
}


class Controls(ipywidgets.HBox):
    """Each control hands an action to `perform`, which runs it between two steps."""

    def __init__(
        self, loop: Loop, perform: Callable[[Callable[[], Any]], None], close: Callable[[], None]
    ) -> None:
        self._loop, self._perform = loop, perform
        self._shown_rate = rate = loop.trainer.optimizer.lr
        self._main = self._button(_MAIN_BUTTON[loop.state], self._toggle, button_style="primary")
        self._rate = ipywidgets.FloatLogSlider(
            value=rate,
            min=-6,
            max=2,
            step=0.1,
            description="learning rate",
            readout_format=".2g",
            continuous_update=False,
        )
        options = [(f"{speed:g} steps/s", speed) for speed in sorted({*_SPEEDS, loop.speed})]
        options[-1] = ("full", math.inf)
        speed = ipywidgets.SelectionSlider(options=options, value=loop.speed, description="speed")
        self._rate.observe(self._on_rate, "value")
        speed.observe(lambda change: perform(partial(loop.set_speed, change.new)), "value")
        super().__init__(
            [
                self._main,
                self._button("Step", loop.step, tooltip="Train on one batch"),
                self._button("Reset", loop.reset, tooltip="Go back to the start of this run"),
                self._rate,
                speed,
                self._button("Close", close, tooltip="Stop, and leave a picture in the notebook"),
            ]
        )
        self.add_class("dk-themed").add_class("dk-controls")

    def follow(self) -> None:
        """Show the loop's state, and a rate that a rewind or another cell has changed."""
        self._main.description = _MAIN_BUTTON[self._loop.state]
        if (rate := self._loop.trainer.optimizer.lr) != self._shown_rate:
            self._rate.value = self._shown_rate = rate

    def close(self) -> None:
        """ipywidgets keeps every widget alive, layouts and styles too, until it is closed."""
        for control in self.children:
            for widget in (control.layout, control.style, control):
                widget.close()
        self.layout.close()
        super().close()

    def _button(self, label: str, action: Callable[[], Any], **look: str) -> ipywidgets.Button:
        button = ipywidgets.Button(description=label, **look)
        button.on_click(lambda _: self._perform(action))
        return button

    def _toggle(self) -> None:
        if self._loop.state == "training":
            self._loop.pause()
        else:
            self._loop.resume()

    def _on_rate(self, change: Any) -> None:
        if threading.current_thread() is not self._loop.thread:  # else it came from `follow`
            self._perform(partial(self._loop.change, lr=float(f"{change.new:.3g}")))
