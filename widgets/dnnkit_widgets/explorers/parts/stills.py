"""`Matrices` charts, drawn with matplotlib."""

import numpy as np
from matplotlib import colormaps
from matplotlib.axes import Axes
from matplotlib.collections import PatchCollection
from matplotlib.colors import to_rgba
from matplotlib.figure import Figure
from matplotlib.patches import Rectangle

from dnnkit_widgets.drawing import stills
from dnnkit_widgets.drawing.frames import Frame
from dnnkit_widgets.explorers.parts.matrices import ABSENT, HOLLOW, SOLID, Matrices, Matrix

_WIDTH, _LARGEST_CELL, _TALLEST = 9.4, 0.36, 2.9  # inches
_CAPTION, _GAP = 0.26, 0.55


def sheet(frame: Frame, rows: list[str], title: str) -> Figure:
    """The frame's charts, with the marks of its first step."""
    if steps := frame.get("steps"):
        title += f"\n{steps.sentences[steps.first]}"
        for chart in frame.values():
            for matrix in getattr(chart, "matrices", ()):
                matrix.marks = None if matrix.marks is None else matrix.marks[steps.first :]
    return stills.sheet(frame, rows=rows, title=title)


def _arrange(chart: Matrices) -> tuple[float, list[tuple[Matrix, float, float]]]:
    """The side of a cell, and the top left corner of each matrix, all in inches."""
    stacks: list[list[Matrix]] = []
    for matrix in chart.matrices:
        stacks[-1].append(matrix) if matrix.below else stacks.append([matrix])
    columns = [max(m.values.shape[1] for m in stack) for stack in stacks]
    rows = max(sum(len(m.values) for m in stack) for stack in stacks)
    cell = min(_LARGEST_CELL, (_WIDTH - _GAP * len(stacks)) / sum(columns), _TALLEST / rows)
    places, left = [], _GAP
    for stack, width in zip(stacks, columns, strict=True):
        heights = np.array([len(m.values) * cell for m in stack])
        tops = np.cumsum(heights + _CAPTION) - heights
        middle = (tops + heights / 2)[heights.argmax()]
        places += [(m, left, top - middle) for m, top in zip(stack, tops, strict=True)]
        left += width * cell + _GAP
    return cell, [(m, x + (_WIDTH - left) / 2, top) for m, x, top in places]


def _extent(chart: Matrices) -> tuple[float, float]:
    cell, places = _arrange(chart)
    top = min(top - _CAPTION * bool(m.caption) for m, _, top in places)
    return top - 0.03, max(top + len(m.values) * cell for m, _, top in places) + 0.03


stills.height.register(Matrices, lambda chart: 0.4 + np.ptp(_extent(chart)))


@stills.draw.register
def _matrices(chart: Matrices, axes: Axes) -> None:
    cell, places = _arrange(chart)
    axes.set(xlim=(0, _WIDTH), ylim=_extent(chart)[::-1], aspect="equal", anchor="W")
    axes.set_axis_off()
    axes.set_title(stills.plain(chart.note), loc="right", size=8, color=stills.COLOURS["muted"])

    def label(x: float, y: float, text: str, size: float, align: str = "center") -> None:
        axes.text(x, y, stills.plain(text), size=size, ha=align, va="center", color="#59616b")

    for matrix, left, top in places:
        rows, columns = matrix.values.shape
        _cells(axes, matrix, left, top, cell)
        label(left + columns * cell / 2, top - _CAPTION / 2, matrix.caption, 8)
        label(left - _GAP / 2, top + rows * cell / 2, matrix.sign, 14)
        for row, text in enumerate(matrix.row_labels):
            label(left - 0.06, top + (row + 0.5) * cell, text, 7, "right")


def _cells(axes: Axes, matrix: Matrix, left: float, top: float, cell: float) -> None:
    marked = set() if matrix.marks is None else set(matrix.marks[0])
    cells = np.broadcast(matrix.values, matrix.kinds, matrix.hues, matrix.shades)
    patches = []
    for index, (value, kind, hue, shade) in enumerate(cells):
        if kind == ABSENT:
            continue
        row, column = divmod(index, matrix.values.shape[1])
        x, y = left + (column + 0.5) * cell, top + (row + 0.5) * cell
        if matrix.colours == "signed":
            fill = colormaps["RdBu_r"](0.5 + 0.28 * np.sign(value) * shade)
        else:
            strength = 0.62 if index in marked else 0.1 + 0.28 * shade
            fill = to_rgba(stills.COLOURS[matrix.colours[hue]], strength)
        patch = Rectangle((x - 0.46 * cell, y - 0.46 * cell), 0.92 * cell, 0.92 * cell, lw=0.9)
        patch.set(facecolor=fill if kind == SOLID else "none", edgecolor="none")
        if index in marked:
            patch.set(edgecolor=stills.COLOURS["ink"])
        elif kind != SOLID:
            patch.set(edgecolor="#b5b9c0", linestyle=":")
        patches.append(patch)
        text = (f"{int(value)}" if float(value).is_integer() else f"{value:.2g}").replace("-", "−")
        if kind <= HOLLOW and (size := min(8, 100 * cell / max(len(text), 2))) >= 4.5:
            colour = stills.COLOURS["ink" if kind == SOLID else "muted"]
            axes.text(
                x, y, text, size=size, color=colour, ha="center", va="center", in_layout=False
            )
    axes.add_collection(PatchCollection(patches, match_original=True))
