"""The smallest whole view: one chart of each kind, and two commands."""

from pathlib import Path

import numpy as np

from dnnkit_widgets.drawing import charts
from dnnkit_widgets.drawing.charts import Axis
from dnnkit_widgets.drawing.stills import sheet
from dnnkit_widgets.exhibit import Exhibit

MARKUP = "<img src=x onerror=alert(1)> $x^{$"


class Sampler(Exhibit):
    script = Path(__file__).with_suffix(".js")

    def __init__(self):
        super().__init__()
        self.picked, self.level = None, 0
        self.maps = np.arange(6 * 4 * 5, dtype=np.float32).reshape(6, 4, 5) - 40
        self.maps[0, 0, 1] = np.nan

    def draw(self, frame):
        return sheet(frame)

    def on_pick(self, tile, row, column):
        if np.isnan(self.maps[tile, row, column]):
            raise ValueError("that cell holds no number")
        self.picked = charts.Highlight(tile, row, column)

    def on_level(self, level):
        if level == 7:
            raise ValueError("seven is refused")
        self.level = min(level, 8)

    def frame(self):
        steps = np.arange(1, 51)
        decay = charts.Series("decay", steps, 1 / steps, low=0.7 / steps, high=1.3 / steps)
        return {
            "level": self.level,
            "lines": charts.Lines(
                "Lines",
                [decay, charts.Series("points", [10, 30], [0.5, np.inf], style="points")],
                Axis("step", unit="count"),
                Axis("loss", log=True),
                marks=[charts.Mark(20, MARKUP)],
                guides=[charts.Mark(0.1, "a tenth")],
            ),
            "bars": charts.Bars(
                "Bars", ["quick", MARKUP], [2e-4, 3e-3], Axis("time", unit="seconds")
            ),
            "maps": charts.HeatMap(
                "Maps", self.maps, highlights=[self.picked] if self.picked else []
            ),
            "histogram": charts.Histogram(
                "Histogram",
                [1, 4, 3, 2],
                -2,
                2,
                Axis("value"),
                spans=[charts.Span(0, 2, "positive", "green")],
            ),
            "table": charts.Table(
                MARKUP, {"name": "text", "size": "bytes"}, [[MARKUP, 2500], ["none", None]]
            ),
        }
