"""A chart in the form of an equation: small matrices of numbers with signs between them.

It may have steps, each of which marks some cells. The browser plays them without asking Python.
"""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass
from typing import Literal

import numpy as np

from dnnkit.backend import Array
from dnnkit_widgets.drawing.charts import Chart, Colour

SOLID, HOLLOW, BLANK, ABSENT = range(4)  # HOLLOW is dashed; BLANK is dashed and has no number


@dataclass
class Matrix:
    """`values` has two axes. `kinds`, `hues` and `shades` are shaped like it.

    A cell has the colour `colours[hue]`, and a shade from 0 to 1 (by default, from its value).
    `marks` has a row of flat indices for each step, and `mark_labels` a text for each column.
    """

    caption: str
    values: np.ndarray
    colours: Sequence[Colour] | Literal["signed"]
    _: KW_ONLY
    sign: str = ""  # drawn to its left
    below: bool = False  # drawn under the previous matrix, not beside it
    kinds: Array = None
    hues: Array = None
    shades: Array = None
    marks: np.ndarray | None = None
    mark_labels: Sequence[str] = ()
    row_labels: Sequence[str] = ()

    def __post_init__(self) -> None:
        plain = np.zeros(self.values.shape, np.uint8)
        self.kinds = plain if self.kinds is None else self.kinds
        self.hues = plain if self.hues is None else self.hues
        if self.shades is None:
            sizes = np.where(np.isfinite(self.values), np.abs(self.values), 0)
            self.shades = sizes / (sizes.max() or 1)


@dataclass
class Matrices(Chart):
    matrices: Sequence[Matrix]


@dataclass
class Steps:
    """A sentence for each step. When `key` changes, the browser goes to step `first`."""

    sentences: Sequence[str]
    key: str
    first: int = 0


def signed(value: float) -> str:
    """A whole number, with a true minus sign."""
    return f"{value:.0f}".replace("-0", "0").replace("-", "−")
