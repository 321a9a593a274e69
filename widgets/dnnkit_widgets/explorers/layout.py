"""Layout: one tensor, stored in memory in three different orders."""

import math
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from dnnkit.backend import Shape, layouts
from dnnkit_widgets.drawing.charts import Colour
from dnnkit_widgets.drawing.frames import Frame
from dnnkit_widgets.exhibit import Exhibit
from dnnkit_widgets.explorers.parts import ranges
from dnnkit_widgets.explorers.parts.matrices import ABSENT, SOLID, Matrices, Matrix, Steps

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_RANGES = {"images": (1, 4), "channels": (1, 4), "height": (1, 4), "width": (1, 4)}
_COLOURS: list[Colour] = ["blue", "orange", "green", "purple"]
_LONGEST_LINE = 36

# For each kind of read, the axes that it reads completely.
_READS = {"element": (), "plane": (2, 3), "channels": (1,), "batch": (0,)}
_NAMES = {"NCHW": "channels first", "NHWC": "channels last", "CHWN": "batch last"}


def layout(shape: Shape = (2, 3, 2, 3), *, read: str = "element") -> "Layout":
    """Show a tensor of shape (N, C, H, W), each at most 4, in NCHW, NHWC and CHWN memory order.

    `read` is what to mark: an "element", a "plane" (one channel of one image), a pixel's
    "channels", or one pixel of each image in the "batch".
    """
    if not isinstance(shape, tuple | list) or len(shape) != 4:
        raise ValueError(f"shape must be four numbers, (N, C, H, W), not {shape!r}")
    return Layout(ranges.within(_RANGES, **dict(zip(_RANGES, shape, strict=True))), read)


class Layout(Exhibit):
    script = Path(__file__).with_suffix(".js")
    stylesheet = Path(__file__).with_name("explorers.css")
    caption = "dnnkit explorer: memory layout"

    def __init__(self, settings: dict[str, int], read: str) -> None:
        self.on_read(read)
        self.settings = settings
        super().__init__()

    def on_set(self, name: str, value: int) -> None:
        self.settings |= ranges.within(_RANGES, **{name: value})

    def on_read(self, read: str) -> None:
        if read not in _READS:
            raise ValueError(f"read must be one of {', '.join(_READS)}, not {read!r}")
        self._read = read

    def frame(self) -> Frame:
        shape, whole = tuple(self.settings.values()), _READS[self._read]
        elements = np.arange(math.prod(shape)).reshape(shape)  # An element's value is its number.
        together = math.prod(shape[axis] for axis in whole)
        groups = np.moveaxis(elements, whole, range(-len(whole), 0)).reshape(-1, together)
        addresses = {name: layouts.lay_out(elements.ravel(), shape, name) for name in _NAMES}
        sentences = [_sentence(group, whole, addresses) for group in groups]
        return {
            "sliders": ranges.sliders(_RANGES, self.settings),
            "read": self._read,
            "steps": Steps(sentences, f"{self._read} {shape}", len(groups) // 4),
            "tensor": _tensor(elements, groups),
        } | {name: _memory(name, addresses[name], groups) for name in _NAMES}

    def draw(self, frame: Frame) -> "Figure":
        from dnnkit_widgets.explorers.parts.stills import sheet

        return sheet(frame, ["tensor", *_NAMES], "One tensor in three memory orders")


def _matrix(caption: str, cells: np.ndarray, shape: Shape, groups: np.ndarray) -> Matrix:
    """`cells` holds elements' numbers, or −1. The colour shows the channel, the shade the image."""
    image, channel, *_ = np.unravel_index(cells.clip(0), shape)
    place = np.full(math.prod(shape), -1)
    place[cells[cells >= 0]] = np.flatnonzero(cells >= 0)
    kinds, shades = np.where(cells < 0, ABSENT, SOLID), (image + 0.3) / (shape[0] - 0.7)
    return Matrix(
        caption, cells, _COLOURS, kinds=kinds, hues=channel, shades=shades, marks=place[groups]
    )


def _tensor(elements: np.ndarray, groups: np.ndarray) -> Matrices:
    images, channels, height, width = elements.shape
    spaced = np.pad(elements, [(0, 0), (0, 0), (0, 1), (0, 0)], constant_values=-1)
    matrices = [
        _matrix(f"channel {c}", spaced[:, c].reshape(-1, width)[:-1], elements.shape, groups)
        for c in range(channels)
    ]
    matrices[0].row_labels = [
        text for n in range(images) for text in (f"image {n}", *[""] * height)
    ][:-1]
    note = f"shape {elements.shape}, whatever the layout; each element shows its number"
    return Matrices("As it is indexed: x[n, c, h, w]", matrices, note=note)


def _memory(name: str, addresses: np.ndarray, groups: np.ndarray) -> Matrices:
    lines = math.ceil(addresses.size / _LONGEST_LINE)
    cells = np.full((lines, math.ceil(addresses.size / lines)), -1)
    cells.flat[addresses.ravel()] = np.arange(addresses.size)
    strides = tuple(stride // addresses.itemsize for stride in addresses.strides)
    matrix = _matrix("", cells, addresses.shape, groups)
    return Matrices(f"{name}: {_NAMES[name]}", [matrix], note=f"strides {strides}, in elements")


def _sentence(group: np.ndarray, whole: Shape, addresses: dict[str, np.ndarray]) -> str:
    index = np.unravel_index(group[0], addresses["NCHW"].shape)
    what = f"x[{', '.join(':' if axis in whole else str(i) for axis, i in enumerate(index))}]"
    if not whole:
        places = (f"{each[index]} in {name}" for name, each in addresses.items())
        return f"{what} is at address {', '.join(places)}"
    runs = {n: 1 + np.sum(np.diff(np.sort(a.ravel()[group])) > 1) for n, a in addresses.items()}
    pieces = (f"{count} in {name}" for name, count in runs.items())
    return f"Separate runs of memory to read for {what}: {', '.join(pieces)}"
