"""Convolution arithmetic: how kernel, stride, padding and dilation shape the output."""

import math
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from dnnkit_widgets.drawing.charts import Table
from dnnkit_widgets.drawing.frames import Frame
from dnnkit_widgets.exhibit import Exhibit
from dnnkit_widgets.explorers.parts import ranges
from dnnkit_widgets.explorers.parts.matrices import (
    BLANK,
    HOLLOW,
    SOLID,
    Matrices,
    Matrix,
    Steps,
    signed,
)
from dnnkit_widgets.explorers.worked_example import WorkedExample

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_RANGES = {
    "size": (1, 9),
    "kernel": (1, 5),
    "stride": (1, 4),
    "padding": (0, 3),
    "dilation": (1, 3),
}
_VIEWS = ("convolution", "transposed", "spread")


def arithmetic(
    *,
    size: int = 5,
    kernel: int = 3,
    stride: int = 1,
    padding: int = 1,
    dilation: int = 1,
    view: str = "convolution",
) -> "Arithmetic":
    """Show a kernel sliding over a `size` × `size` image, and the im2col matrix of that image.

    The "transposed" view runs the same convolution backwards, from its output's size to `size`.
    The "spread" view gets the same result as an ordinary convolution: it flips the kernel, and puts
    zeros between the pixels of the input.
    """
    numbers = {"kernel": kernel, "stride": stride, "padding": padding, "dilation": dilation}
    settings = ranges.within(_RANGES, size=size, **numbers)
    WorkedExample.of(**settings)  # raises an error if the kernel does not fit
    return Arithmetic(settings, view)


class Arithmetic(Exhibit):
    script = Path(__file__).with_suffix(".js")
    stylesheet = Path(__file__).with_name("explorers.css")
    caption = "dnnkit explorer: convolution arithmetic"

    def __init__(self, settings: dict[str, int], view: str) -> None:
        self.on_view(view)
        self.settings = settings
        super().__init__()

    def on_set(self, name: str, value: int) -> None:
        self.settings |= ranges.within(_RANGES, **{name: value})

    def on_view(self, view: str) -> None:
        if view not in _VIEWS:
            raise ValueError(f"view must be one of {', '.join(_VIEWS)}, not {view!r}")
        self._view = view

    def frame(self) -> Frame:
        frame = {"sliders": ranges.sliders(_RANGES, self.settings), "view": self._view}
        try:
            example = WorkedExample.of(**self.settings)
        except ValueError as error:  # A slider can reach values at which the kernel does not fit.
            return frame | {"invalid": str(error)}
        if self._view == "convolution":
            charts = _sliding(example, "input", "kernel")
            size = _output_size(example, **self.settings)
        else:
            size = _transposed_size(example, **self.settings)
            if self._view == "transposed":
                charts = _stamping(example.transposed())
            else:
                charts = _sliding(example.spread(), "input, spread out", "kernel, flipped")
        return frame | {"size": size} | charts | self._steps(charts)

    def _steps(self, charts: dict[str, Any]) -> dict[str, Steps]:
        sentences = charts.pop("sentences")
        side = math.isqrt(len(sentences))
        first = side + 1 if side > 2 else 0  # away from the corner, which is mostly padding
        return {"steps": Steps(sentences, f"{self._view} {self.settings}", first)}

    def draw(self, frame: Frame) -> "Figure":
        from dnnkit_widgets.explorers.parts.stills import sheet

        if "invalid" in frame:
            return sheet({"invalid": Table(frame["invalid"], {"": "text"}, [])}, ["invalid"], "")
        return sheet(frame, ["picture", "columns"], frame["size"]["formula"])


def _output_size(
    example: WorkedExample, size: int, kernel: int, stride: int, padding: int, dilation: int
) -> dict[str, str]:
    unread = f" The last {example.remainder} of the padded rows and columns are never read."
    return {
        "formula": f"output size = ⌊({size} + 2·{padding} − {dilation}·({kernel} − 1) − 1) "
        f"/ {stride}⌋ + 1 = {len(example.y)}",
        "rule": "⌊(size + 2·padding − dilation·(kernel − 1) − 1) / stride⌋ + 1."
        + (unread if example.remainder else ""),
    }


def _transposed_size(
    example: WorkedExample, size: int, kernel: int, stride: int, padding: int, dilation: int
) -> dict[str, str]:
    return {
        "formula": f"output size = ({len(example.y)} − 1)·{stride} − 2·{padding} + "
        f"{dilation}·({kernel} − 1) + {example.remainder} + 1 = {size}",
        "rule": "(input − 1)·stride − 2·padding + dilation·(kernel − 1) + output_padding + 1.",
    }


def _square(name: str, array: np.ndarray) -> str:
    return f"{name} {len(array)}×{len(array)}"


def _marks(example: WorkedExample) -> tuple[np.ndarray, np.ndarray]:
    """For each step, the index of its pixel of `y`, and the indices of its column of the matrix."""
    taps, windows = example.columns.shape
    return np.arange(windows)[:, None], np.arange(taps * windows).reshape(taps, windows).T


def _sliding(example: WorkedExample, source: str, kernel: str) -> dict[str, Any]:
    """The charts of a convolution: each window of the input gives one output."""
    pixel, column = _marks(example)
    kinds = np.where(example.real, SOLID, HOLLOW)
    weights = example.w.ravel()
    labels = [f"×{signed(weight)}" for weight in weights]
    picture = [
        Matrix(
            _square(source, example.x) if source == "input" else source,
            example.padded,
            ["blue"],
            kinds=kinds,
            marks=example.reads.T,
            mark_labels=labels,
        ),
        Matrix(kernel, example.w, ["orange"], sign="∗"),
        Matrix(_square("output", example.y), example.y, ["green"], sign="=", marks=pixel),
    ]
    copied = kinds.ravel()[example.reads]
    product = [
        Matrix("kernel", weights[:, None], ["orange"]),
        Matrix(
            "a column for each window",
            example.columns,
            ["blue"],
            sign="•",
            kinds=copied,
            marks=column,
        ),
        Matrix(
            "output, as a row",
            example.y.reshape(1, -1),
            ["green"],
            sign="=",
            below=True,
            marks=pixel,
        ),
    ]
    sentences = []
    for (place, value), window, kept in zip(
        np.ndenumerate(example.y), example.columns.T, copied.T == SOLID, strict=True
    ):
        terms = [
            f"{signed(x)}·{_bracketed(w)}" for x, w in zip(window[kept], weights[kept], strict=True)
        ]
        sentences.append(
            f"output{list(place)} = {' + '.join(terms) or 'only zeros'} = {signed(value)}"
        )
    note = "{} × {} numbers".format(*example.columns.shape) + f", from {example.real.sum()} pixels"
    return {
        "picture": Matrices("Sliding the kernel", picture, note="dashed cells are added zeros"),
        "columns": Matrices("The same, as one matrix product (im2col)", product, note=note),
        "sentences": sentences,
    }


def _stamping(example: WorkedExample) -> dict[str, Any]:
    """The charts of a transposed convolution: each pixel adds a scaled kernel to the output."""
    pixel, column = _marks(example)
    weights = example.w.ravel()
    kinds = np.where(example.real, SOLID, BLANK)
    picture = [
        Matrix(_square("input", example.y), example.y, ["green"], marks=pixel),
        Matrix("kernel", example.w, ["orange"], sign="×"),
        Matrix(
            _square("output", example.x),
            example.padded,
            ["blue"],
            sign="→",
            kinds=kinds,
            marks=example.reads.T,
        ),
    ]
    landing = np.where(example.real.ravel()[example.reads], SOLID, HOLLOW)
    product = [
        Matrix("kernel", weights[:, None], ["orange"]),
        Matrix("input, as a row", example.y.reshape(1, -1), ["green"], sign="×", marks=pixel),
        Matrix(
            "a stamp in each column",
            example.columns,
            ["blue"],
            below=True,
            kinds=landing,
            marks=column,
        ),
    ]
    sentences = [
        f"input{list(place)} = {signed(value)} adds {', '.join(map(signed, stamp))} to its window"
        for (place, value), stamp in zip(np.ndenumerate(example.y), example.columns.T, strict=True)
    ]
    return {
        "picture": Matrices(
            "Stamping the kernel",
            picture,
            note="overlaps add up; padding cuts the dashed cells off",
        ),
        "columns": Matrices(
            "The same, as one matrix product (col2im)",
            product,
            note="each column is added into its window",
        ),
        "sentences": sentences,
    }


def _bracketed(value: float) -> str:
    return f"({signed(value)})" if value < 0 else signed(value)
