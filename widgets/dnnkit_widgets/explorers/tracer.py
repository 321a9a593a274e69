"""The tracer: pick one number that a layer computed, and see the products that sum to it."""

import math
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from dnnkit import Trainer, nn
from dnnkit.backend import Array, Shape
from dnnkit.nn.tracing import Factor, Terms
from dnnkit_widgets.drawing.charts import HeatMap, Highlight, folded
from dnnkit_widgets.drawing.frames import Frame
from dnnkit_widgets.exhibit import Exhibit
from dnnkit_widgets.explorers import subjects
from dnnkit_widgets.explorers.parts import ranges
from dnnkit_widgets.explorers.parts.matrices import BLANK, HOLLOW, SOLID, Matrices, Matrix
from dnnkit_widgets.explorers.subjects import Subject

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_TITLES = {
    "x": "Input x",
    "w": "Weights w",
    "y": "Output y",
    "dy": "Output gradient dy",
    "dx": "Input gradient dx",
    "dw": "Weight gradient dw",
}
_PARTS_SHOWN, _VALUES_SHOWN, _LARGEST_SHOWN = 6, 30_000, 12


def tracer(
    subject: Any = None,
    x: Array | None = None,
    dy: Array | None = None,
    *,
    layer: str | None = None,
    result: str = "y",
    index: Shape | None = None,
) -> "Tracer":
    """Trace a layer with input `x` and output gradient `dy`; or the layers of a trainer or run.

    It opens on the named `layer`, at element `index` of the `result`: "y", "dx" or "dw". Without
    arguments it shows an edge detector on a digit.
    """
    trainer = getattr(subject, "trainer", subject)
    if isinstance(trainer, Trainer | None) and (x is not None or dy is not None):
        raise ValueError("x and dy go with a single layer; a trainer uses its next batch")
    if isinstance(trainer, Trainer):
        reload = partial(subjects.of_trainer, trainer)
        return Tracer(reload(), reload, layer, result, index)
    fixed = subjects.edge_detector() if subject is None else subjects.of_layer(subject, x, dy)
    return Tracer(fixed, None, layer, result, index)


class Tracer(Exhibit):
    """`result` and `index` name the element that is picked, and `terms` are its terms."""

    script = Path(__file__).with_suffix(".js")
    stylesheet = Path(__file__).with_name("explorers.css")
    caption = "dnnkit explorer: tracer"

    def __init__(
        self,
        subject: Subject,
        reload: Callable[[], Subject] | None,
        layer: str | None,
        result: str,
        index: Shape | None,
    ) -> None:
        self._subject, self._reload, self.result = subject, reload, "y"
        self.on_layer(next(iter(subject.traces)) if layer is None else layer)
        self.on_result(result)
        if index is not None:
            self.trace.terms(result, index)  # raises an error if there is no such element
            self.index = tuple(map(int, index))
        super().__init__()

    @property
    def trace(self) -> nn.Trace:
        return self._subject.traces[self._layer]()

    @property
    def terms(self) -> Terms:
        return self.trace.terms(self.result, self.index)

    # ---- Commands

    def on_layer(self, layer: str) -> None:
        if layer not in self._subject.traces:
            names = ", ".join(self._subject.traces) or "None for a single layer"
            raise ValueError(f"layer must be one of {names}, not {layer!r}")
        self._subject.traces[layer]()  # If the layer raises an error, the view does not change.
        self._layer = layer
        self.on_result(self.result if self.result in self.trace.results else "y")

    def on_result(self, result: str) -> None:
        """Show this result, and pick the largest element of its first picture."""
        if result not in (results := self.trace.results):
            raise ValueError(f"result must be one of {', '.join(results)}, not {result!r}")
        self.result = result
        leading = (0,) * len(self._axes())
        picture = np.abs(self.trace.arrays[result][leading])
        self.index = (*leading, *map(int, np.unravel_index(picture.argmax(), picture.shape)))
        self._part = int(np.abs(self.terms.subtotals[:_PARTS_SHOWN]).argmax())

    def on_move(self, name: str, value: int) -> None:
        axis = list(axes := self._axes()).index(name)
        self.index = (
            *self.index[:axis],
            *ranges.within(axes, **{name: value}).values(),
            *self.index[axis + 1 :],
        )

    def on_pick(self, item: int) -> None:
        leading = self.index[: len(self._axes())]
        shape = self.trace.arrays[self.result].shape[len(leading) :]
        self.index = (*leading, *map(int, np.unravel_index(item, shape)))

    def on_part(self, part: int) -> None:
        self._part = part % len(self.terms.present)

    def on_reload(self) -> None:
        if self._reload:
            self._subject = self._reload()

    # ---- What is shown

    def _axes(self) -> dict[str, tuple[int, int]]:
        """The ranges of the result's leading axes, which have sliders. The other axes are drawn."""
        shape = self.trace.arrays[self.result].shape
        names = ("filter", "channel") if self.result == "dw" else ("image", "channel")
        if len(shape) == 2:
            names = ("output",) if self.result == "dw" else ("example",)  # type: ignore[assignment]
        return {name: (0, size - 1) for name, size in zip(names, shape, strict=False)}

    def frame(self) -> Frame:
        axes, terms = self._axes(), self.terms
        leading = self.index[: len(axes)]
        element = f"{self.result}{list(self.index)}"
        picture = self.trace.arrays[self.result][leading]
        is_linear = len(leading) == 1
        tile = folded(picture) if is_linear else _tiles(picture[None])
        place = np.ravel_multi_index(self.index[len(axes) :], picture.shape)
        picked = Highlight(0, *divmod(int(place), tile.shape[2]), colour="green")
        charts, parts = _of_vectors(terms) if is_linear else self._of_windows(terms)
        bias = [] if terms.bias is None else [{"label": "bias", "value": terms.bias}]
        return charts | {
            "layers": [
                {"value": name, "label": title} for name, title in self._subject.titles.items()
            ],
            "layer": self._layer,
            "note": self._subject.note,
            "can_reload": self._reload is not None,
            "results": self.trace.results,
            "result": self.result,
            "sliders": ranges.sliders(axes, dict(zip(axes, leading, strict=True))),
            "picked": HeatMap(
                _TITLES[self.result],
                tile,
                palette="signed",
                note="click a cell",
                flat=is_linear,
                numbers=_has_room_for_numbers(tile),
                highlights=[picked],
            ),
            "sum": {
                "title": "Their sum",
                "note": f"{terms.present.sum():,} products" + " and the bias" * len(bias),
                "terms": [*parts, *bias],
                "total": {"label": element, "value": terms.total},
                "disagreement": None if terms.agrees else terms.value,
            },
        }

    def _of_windows(self, terms: Terms) -> tuple[Frame, list[dict[str, Any]]]:
        """The charts for one page of channels (or images), and the subtotals of that page."""
        arrays, count, part = self.trace.arrays, len(terms.present), self._part
        factors = {"left": terms.left, "right": terms.right}
        factors = {side: factor for side, factor in factors.items() if factor.index}
        plane = max(arrays[factor.name][0, 0].size for factor in factors.values())
        length = min(max(_VALUES_SHOWN // plane, 1), _PARTS_SHOWN)
        page = range(count)[part // length * length :][:length]
        noun, axis = ("image", 0) if self.result == "dw" else ("channel", 1)
        names = {each: f"{noun} {terms.left.index[axis][each].flat[0]}" for each in page}

        charts: Frame = {
            side: _planes(factor, arrays[factor.name], terms.present, names, part)
            for side, factor in factors.items()
        }
        charts["left"].note = f"{len(page)} of {count} {noun}s" if len(page) < count else ""
        sides = terms.left.values, terms.right.values, terms.products, terms.present
        left, right, products, present = (np.atleast_2d(each[part]) for each in sides)
        note = "" if present.all() else "dashed: padding, or a position that no window covers"
        matrices = _product(terms, left, right, products, present)
        charts["products"] = Matrices(f"The products of {names[part]}", matrices, note=note)

        subtotals = terms.subtotals
        parts = [
            {"label": names[n], "value": subtotals[n], "part": n, "chosen": n == part} for n in page
        ]
        if others := count - len(page):
            rest = np.delete(subtotals, page).sum()
            parts.append({"label": f"{others} more ›", "value": rest, "part": page.stop})
        charts["first_part"] = page.start
        return charts, parts

    def draw(self, frame: Frame) -> "Figure":
        from dnnkit_widgets.explorers.parts.stills import sheet

        frame["picked"].note = ""
        layer = next(each["label"] for each in frame["layers"] if each["value"] == frame["layer"])
        terms = (f"{t['value']:.4g} ({t['label'].rstrip(' ›')})" for t in frame["sum"]["terms"])
        total = frame["sum"]["total"]
        equation = f"{total['label']} = {' + '.join(terms)} = {total['value']:.4g}"
        title = f"{layer}\n" + equation.replace("+ -", "− ").replace("-", "−")
        if (value := frame["sum"]["disagreement"]) is not None:
            title += f", but the layer computed {value:.4g}"
        return sheet(frame, ["left right picked", "products"], title)


def _has_room_for_numbers(tiles: np.ndarray) -> bool:
    """Whether the cells will be large enough to show their numbers."""
    return len(tiles) == 1 and max(tiles.shape) <= 5


def _tiles(planes: np.ndarray) -> np.ndarray:
    """Reshape to (tiles, rows, columns). A 1-D signal becomes one row."""
    return planes.reshape(len(planes), -1, planes.shape[-1])


def _planes(
    factor: Factor, array: np.ndarray, present: np.ndarray, names: dict[int, str], chosen: int
) -> HeatMap:
    """The pictures that a factor's values come from, with those values outlined."""
    first, second, *place = factor.index
    rows, columns = [np.zeros_like(first), *place][-2:]
    planes, outlines = [], []
    for tile, part in enumerate(names):
        planes.append(array[first[part].flat[0], second[part].flat[0]])
        cells = np.stack([rows[part][present[part]], columns[part][present[part]]], axis=1)
        if part == chosen or len(cells) < planes[-1].size:
            outlines += _outlines(tile, cells, "green" if part == chosen else "muted")
    labels, tiles = list(names.values()), _tiles(np.stack(planes))
    return HeatMap(
        _TITLES[factor.name],
        tiles,
        palette="signed",
        numbers=_has_room_for_numbers(tiles),
        tile_labels=labels,
        highlights=outlines,
    )


def _outlines(tile: int, cells: np.ndarray, colour: Any) -> list[Highlight]:
    """One box around all the cells, or one box for each if they are few and have gaps between."""
    if not len(cells):
        return []
    corner, size = cells.min(axis=0), np.ptp(cells, axis=0) + 1
    if len(cells) < min(math.prod(size), 50):
        return [Highlight(tile, row, column, colour=colour) for row, column in cells]
    return [Highlight(tile, *corner, rows=size[0], columns=size[1], colour=colour)]


def _product(
    terms: Terms, left: np.ndarray, right: np.ndarray, products: np.ndarray, present: np.ndarray
) -> list[Matrix]:
    hollow, blank = (np.where(present, SOLID, kind) for kind in (HOLLOW, BLANK))
    second = {"won": "1 where it is the maximum", "mean": "weight in the mean"}
    return [
        Matrix(f"from {terms.left.name}", left, "signed", kinds=hollow),
        Matrix(second.get(terms.right.name, f"from {terms.right.name}"), right, "signed", sign="×"),
        Matrix("products", products, "signed", sign="=", kinds=blank),
    ]


def _of_vectors(terms: Terms) -> tuple[Frame, list[dict[str, Any]]]:
    """A linear layer's two vectors, and the largest of their products."""
    products = terms.products[0]
    shown = np.sort(np.argsort(-np.abs(products), kind="stable")[:_LARGEST_SHOWN])
    charts: Frame = {}
    for side, factor in {"left": terms.left, "right": terms.right}.items():
        tile = folded(factor.values[0])
        where = ", ".join(":" if np.ptp(axis) else str(axis.flat[0]) for axis in factor.index)
        outlines = [Highlight(0, *divmod(item, tile.shape[2]), colour="green") for item in shown]
        charts[side] = HeatMap(
            _TITLES[factor.name],
            tile,
            palette="signed",
            note=f"{factor.name}[{where}]",
            flat=True,
            numbers=_has_room_for_numbers(tile),
            highlights=outlines,
        )
    sides = terms.left.values, terms.right.values, terms.products, terms.present
    matrices = _product(terms, *(each[:, shown] for each in sides))
    for matrix in matrices[1:]:
        matrix.below = True
    parts = [{"label": f"these {len(shown)}", "value": products[shown].sum()}]
    if others := len(products) - len(shown):
        parts.append({"label": f"the other {others:,}", "value": np.delete(products, shown).sum()})
    title = f"The {len(shown)} largest products" if others else "The products"
    return charts | {"products": Matrices(title, matrices, note="outlined above")}, parts
