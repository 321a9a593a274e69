"""A view that stands alone in a cell, and leaves a picture of itself in the saved notebook."""

import threading
from typing import TYPE_CHECKING, Any

from IPython.display import display

from dnnkit_widgets.dashboard import kernel
from dnnkit_widgets.drawing.frames import Frame
from dnnkit_widgets.drawing.view import View

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_REST = 3.0  # seconds without a change, after which the picture is drawn again


class Exhibit(View):
    """A subclass also provides `draw(frame)`. Where a program runs the notebook, that is all."""

    def __init__(self) -> None:
        self._spare: Any = None
        self._resting: threading.Timer | None = None
        super().__init__()

    def open(self) -> None:
        """With nobody there, a connection would only put its scripts in the notebook's file."""
        if kernel.is_attended():
            super().open()

    def draw(self, frame: Frame) -> "Figure":
        raise NotImplementedError

    def still_frame(self) -> Frame:
        return self.frame()

    def still(self) -> "Figure":
        """What is on show, as a matplotlib figure."""
        with self.lock:
            frame = self.still_frame()
        return self.draw(frame)

    def receive(self, command: str, options: dict[str, Any]) -> None:
        with self.lock:
            super().receive(command, options)
            if command != "open":
                self.picture_later()

    def picture_later(self, wanted: bool = True) -> None:
        if self._resting:
            self._resting.cancel()
        if wanted and self._spare:
            self._resting = threading.Timer(
                _REST, lambda: self._spare.update(self._saved(), raw=True)
            )
            self._resting.daemon = True
            self._resting.start()

    def _picture(self) -> dict[str, str]:
        from dnnkit_widgets.drawing.stills import picture_bundle

        return picture_bundle(self.still(), self.caption)[0]

    def _saved(self) -> dict[str, str]:
        from dnnkit_widgets.drawing.stills import spare_bundle

        return spare_bundle(self._picture()["image/png"])

    def _ipython_display_(self) -> None:
        if not kernel.is_attended():
            display(self._picture(), raw=True)
            return
        self.open()
        with self.lock:
            self.show(self.frame())
        view = {"version_major": 2, "version_minor": 0, "model_id": self.model_id}
        live = {"application/vnd.jupyter.widget-view+json": view, "text/plain": self.caption}
        display(live, raw=True)
        self._spare = display(self._saved(), raw=True, display_id=True)

    def __repr__(self) -> str:
        return f"<{self.caption}>"
