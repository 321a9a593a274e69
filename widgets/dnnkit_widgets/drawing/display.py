"""A view's outputs in a notebook: the live widget, and a picture for the saved file."""

from pathlib import Path
from typing import Any

import anywidget
from IPython.display import display

from dnnkit_widgets.drawing.view import View

_SAVED = Path(__file__).with_name("saved.html").read_text("utf-8")


def picture_output(png: str, caption: str) -> dict[str, str]:
    """An output that is only a picture. `png` is in base64."""
    return {"image/png": png, "text/plain": caption}


class Displays:
    """All the places where one view is displayed.

    Under each widget is a picture, which is saved with the notebook. view.js hides it for as long
    as the widget is on the page.
    """

    def __init__(self, view: View) -> None:
        self._view = view
        self._handles: list[tuple[Any, Any]] = []  # of a widget's output and its picture's
        self._picture = {"text/html": ""}  # Classic Notebook cannot update an output with no data.

    def __len__(self) -> int:
        return len(self._handles)

    def add(self) -> None:
        """Display the view in the cell that is running."""
        data, metadata = anywidget.AnyWidget._repr_mimebundle_(self._view) or ({}, {})
        data["text/plain"] = self._view.caption
        widget = display(data, metadata=metadata, raw=True, display_id=True)
        self._handles.append((widget, display(self._picture, raw=True, display_id=True)))

    def set_picture(self, png: str) -> None:
        html = _SAVED.format(view=self._view.model_id, png=png)
        self._picture = {"image/png": png, "text/html": html}
        for _, picture in self._handles:
            picture.update(self._picture, raw=True)

    def replace_by_picture(self, png: str) -> None:
        """Remove the widgets. This cannot reach the outputs of a page that has been reloaded."""
        for widget, picture in self._handles:
            widget.update(picture_output(png, self._view.caption), raw=True)
            picture.update({}, raw=True)
