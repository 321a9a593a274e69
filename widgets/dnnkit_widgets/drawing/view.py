"""The base of every widget: it sends frames to the browser and receives commands."""

import os
import re
import threading
import time
from functools import cache
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import anywidget
import traitlets

from dnnkit_widgets.drawing.frames import Frame, pack

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_HERE = Path(__file__).resolve().parent
_RELATIVE_IMPORT = re.compile(r'from "(\.{1,2}/[^"]+)"')
_CSS_IMPORT = re.compile(r'@import "(.+)";')

# A browser that is sent frames faster than it draws them falls ever further behind.
_MOST_UNDRAWN = 7  # It reports only every fifth, so this lets it be two behind.
_PATIENCE = 1.0  # seconds before a silent browser is sent another frame all the same


class View(anywidget.AnyWidget):
    """A widget that shows frames.

    A subclass names its `script`, a module whose default export comes from `defineView` in
    view.js, and provides `frame()` and a method `on_<command>` for each command that the script
    sends. A fresh frame follows every command.
    """

    script: ClassVar[Path]
    stylesheet: ClassVar[Path | None] = None
    caption: ClassVar[str] = "dnnkit widget"  # stands for the widget where only text can be shown

    _esm = (_HERE / "loader.js").read_text("utf-8")  # Given a path, anywidget never frees a view.
    _modules: Any = traitlets.List().tag(sync=True)

    def __init__(self) -> None:
        self._css = _styles(_HERE / "theme.css")
        if self.stylesheet:
            self._css += _styles(self.stylesheet)
        self._sending = threading.RLock()
        self._sent = self._drawn = 0
        self._sent_at = 0.0
        self._held: Frame | None = None
        super().__init__(_modules=_modules_for(self.script))
        self.on_msg(self._on_message)

    def frame(self) -> Frame:
        """Describe what to show now: dicts, lists, numbers, text, NumPy arrays and charts."""
        raise NotImplementedError

    def still(self) -> "Figure":
        """The charts of the current frame as a matplotlib figure."""
        from dnnkit_widgets.drawing.stills import sheet

        return sheet(self.frame())

    def receive(self, command: str, options: dict[str, Any]) -> None:
        """Carry out a command from the browser, and show its result or what went wrong."""
        try:
            getattr(self, f"on_{command}")(**options)
            self.refresh()
        except Exception as error:  # Raised from here, it would only reach the kernel's log.
            self.report(error)

    def on_open(self) -> None:
        """A page has begun to show this view, perhaps after a reload."""

    def refresh(self) -> None:
        self.show(self.frame())

    def report(self, error: Exception) -> None:
        """Show an error under the view, until the next command."""
        self.send({"kind": "problem", "text": f"{type(error).__name__}: {error}"})

    @property
    def wants_frame(self) -> bool:
        """Whether a frame would be sent at once. If not, there is little use in making one."""
        undrawn = self._sent - self._drawn
        return undrawn < _MOST_UNDRAWN or time.monotonic() - self._sent_at > _PATIENCE

    def show(self, frame: Frame) -> None:
        """Send a frame, from any thread. While the browser is behind, only the newest is kept."""
        with self._sending:
            if not self.wants_frame:
                self._held = frame
                return
            buffers: list[bytes] = []
            message = {"kind": "frame", "frame": pack(frame, buffers), "number": self._sent + 1}
            self._held, self._sent, self._sent_at = None, self._sent + 1, time.monotonic()
            self.send(message, buffers)

    def close(self) -> None:
        """Its layout is a widget too. Left open, that would keep the browser's whole view alive."""
        if self.comm is not None:
            self.layout.close()
        super().close()

    def _on_message(self, _widget: Any, message: dict[str, Any], _buffers: Any) -> None:
        if message["kind"] == "command":
            self.receive(message["command"], message["options"])
        elif message["kind"] == "opened":
            with self._sending:
                self._drawn = self._sent
            self.receive("open", {})
        elif message["kind"] == "drawn":
            with self._sending:
                self._drawn = max(self._drawn, message["number"])
                if self._held is not None:
                    self.show(self._held)

    def _repr_mimebundle_(self, **kwargs: Any) -> Any:
        """The widget, with a still for readers that have no kernel."""
        from dnnkit_widgets.drawing.stills import picture_bundle

        live, _ = super()._repr_mimebundle_(**kwargs) or ({}, {})
        data, metadata = picture_bundle(self.still(), self.caption)
        return live | data, metadata


@cache
def _styles(sheet: Path) -> str:
    """A style sheet, with those that it imports pasted in."""
    return _CSS_IMPORT.sub(lambda match: _styles(sheet.parent / match[1]), sheet.read_text("utf-8"))


@cache
def _modules_for(script: Path) -> list[tuple[str, str]]:
    """What loader.js needs: paths and sources. The paths do not say where dnnkit is installed."""
    sources = _read_with_imports(script.resolve())
    root = os.path.commonpath([path.parent for path in sources])
    return [(path.relative_to(root).as_posix(), source) for path, source in sources.items()]


def _read_with_imports(script: Path) -> dict[Path, str]:
    """The source of `script` and of all that it imports, each after its own imports."""
    source = script.read_text("utf-8")
    sources: dict[Path, str] = {}
    for relative in _RELATIVE_IMPORT.findall(source):
        sources |= _read_with_imports((script.parent / relative).resolve())
    return sources | {script: source}
