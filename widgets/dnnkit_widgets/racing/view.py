"""`race`, and the view that it returns."""

import itertools
import os
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import dnnkit as dk
from dnnkit.backend import devices
from dnnkit.kernels import workspace
from dnnkit.kernels.conv import DIRECTIONS
from dnnkit.kernels.conv.problem import check_direction
from dnnkit.tuning import Race, Recording, Setup
from dnnkit.tuning.archive import narrowed
from dnnkit.tuning.registry import candidates
from dnnkit.tuning.setups import LENET
from dnnkit_widgets.drawing.frames import Frame
from dnnkit_widgets.exhibit import Exhibit
from dnnkit_widgets.racing import charts
from dnnkit_widgets.racing.charts import Verdict, WinnerMap, text_of
from dnnkit_widgets.racing.venues import FIELDS, Absent, Heat, Live, Recorded

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_AXES = (*FIELDS, "direction")
_ENOUGH_FOR_A_MAP = 10  # recorded problems
_LAYERS = {f"LeNet's {name}": setup for name, setup in LENET.items()}


def race(
    *,
    recorded: bool | str | os.PathLike[str] | Recording | None = None,
    direction: str = "forward",
    workspace_limit: int | None = None,
    cudnn: bool = True,
    axes: tuple[str, str] | None = None,
    device: str = "auto",
    **setup: Any,
) -> "RaceView":
    """Race the convolution algorithms, with sliders on the problem.

    Args:
        recorded: True for the races that come with dnnkit, a file from `dnnkit record` for those,
            False to race live on `device`. By default it is live only on a GPU.
        cudnn: False leaves NVIDIA's library out of the ranking.
        axes: what the map of winners goes across and up, such as ("channels", "kernel").
        setup: `batch`, `channels`, `size`, `kernel`, `stride`, `dtype`, `filters` and `padding`.
    """
    check_direction(direction)
    if unknown := sorted(setup.keys() - vars(Setup()).keys()):
        raise TypeError(f"race has no {unknown[0]!r}; a problem has {', '.join(vars(Setup()))}")
    if axes is not None:
        _check_axes(axes)
    device = devices.resolve(device)
    is_live = recorded is False or (recorded is None and device == "cuda")
    if not isinstance(recorded, Recording):
        recorded = dk.tuning.recorded(None if isinstance(recorded, bool | None) else recorded)
    if workspace_limit is None:
        workspace_limit = dk.workspace_limit() if is_live else recorded.workspace_limit
    heat = Heat(Setup(**setup), workspace.checked_limit(workspace_limit), direction)
    return RaceView(Recorded(recorded), device, is_live, heat, list(setup), cudnn, axes)


def _check_axes(axes: Sequence[str]) -> None:
    if len(axes) != 2 or len(set(axes) & set(_AXES)) != 2:
        raise ValueError(f"axes must be two of {', '.join(_AXES)}; not {axes!r}")


class RaceView(Exhibit):
    """`result` is the race on show. Nothing is timed until a browser shows the view."""

    script = Path(__file__).with_name("race.js")
    stylesheet = Path(__file__).with_name("race.css")
    caption = "dnnkit race"

    def __init__(
        self,
        recorded: Recorded,
        device: str,
        is_live: bool,
        heat: Heat,
        given: Sequence[str],
        cudnn: bool,
        axes: tuple[str, str] | None,
    ) -> None:
        self._recorded, self._live = recorded, Live(device, self._on_news)
        self._venue: Recorded | Live = self._live if is_live else recorded
        self._without = () if cudnn else ("cudnn",)
        self._axes, self._axes_are_chosen = axes or ("channels", "kernel"), axes is not None
        self._filling = False  # the whole map is wanted, and not only this problem
        self._listing: Frame | None = None
        self._go_to(heat, given)
        super().__init__()

    @property
    def setup(self) -> Setup:
        return self._heat.setup

    @property
    def result(self) -> Race | None:
        found = self._race(self._heat)
        return None if isinstance(found, Absent) else found

    def close(self) -> None:
        self._live.want([])
        super().close()

    # ---- Commands

    def refresh(self) -> None:
        """After a command: see to it that what is on show gets raced, and nothing else."""
        heats = [self._heat, *(self._heat.but("direction", each) for each in DIRECTIONS)]
        if self._filling:
            mapped = itertools.chain(*self._plane(self._axes))
            heats += sorted(mapped, key=lambda h: h.setup.problem("forward", "cpu", 0).flops)
        self._live.want(heats if self._venue is self._live else [])
        super().refresh()

    def _on_news(self) -> None:
        with self.lock:
            super().refresh()
            self.picture_later()

    def picture_later(self, wanted: bool = True) -> None:
        super().picture_later(wanted and not self._live.backlog)  # drawing would upset the clock

    def on_set(self, field: str, value: Any) -> None:
        self._filling &= field in self._axes
        self._go_to(self._heat.but(field, value), [field])

    def on_layer(self, name: str) -> None:
        self._filling = False
        self._go_to(self._heat._replace(setup=_LAYERS.get(name, Setup())), [])

    def on_cell(self, row: int, column: int) -> None:
        self._go_to(self._plane(self._axes)[row][column], self._axes)

    def on_venue(self, live: bool) -> None:
        self._venue, self._filling = self._live if live else self._recorded, False
        limit = min(self._heat.workspace_limit, self._venue.stops("workspace_limit")[-1])
        self._go_to(self._heat.but("workspace_limit", limit), [])

    def on_cudnn(self, wanted: bool) -> None:
        self._without = () if wanted else ("cudnn",)

    def on_axis(self, which: int, field: str) -> None:
        """Choosing the other axis's field makes the two change places."""
        other = self._axes[which] if field == self._axes[1 - which] else self._axes[1 - which]
        _check_axes(axes := (other, field) if which else (field, other))
        self._axes, self._axes_are_chosen, self._filling = axes, True, False

    def on_fill(self, wanted: bool) -> None:
        self._filling = wanted

    def on_again(self) -> None:
        self._live.forget(self._heat)

    def on_source(self, name: str | None, file: str | None = None) -> None:
        known = {each.name: each for each in (*candidates(), *candidates(self._heat.direction))}
        self._listing = None if name is None else charts.listing(known[name], file)

    def _go_to(self, wanted: Heat, keeping: Sequence[str]) -> None:
        self._heat = self._venue.nearest(wanted, keeping)
        self._notice = ""
        if self._heat != wanted:
            moved = [f for f in FIELDS if self._heat.value(f) != wanted.value(f)]
            changes = ", ".join(f"{field} {self._heat.value(field)}" for field in moved)
            self._notice = (
                f"That race was not recorded. This is the nearest: {changes or self.setup}."
            )
        if self._venue is self._recorded and not self._axes_are_chosen:
            self._axes = self._axes_with_most_to_show()

    def _axes_with_most_to_show(self) -> tuple[str, str]:
        if self._recorded_over(self._axes) >= _ENOUGH_FOR_A_MAP:
            return self._axes
        pairs = itertools.combinations(sorted(FIELDS, key=lambda field: field != "channels"), 2)
        best = max(pairs, key=self._recorded_over)
        return best if self._recorded_over(best) > 1 else ("direction", "workspace_limit")

    # ---- What is shown

    def _race(self, heat: Heat) -> Race | Absent:
        found = self._venue.race(heat)
        return found if isinstance(found, Absent) else narrowed(found, self._without)

    def _stops(self, field: str) -> list[Any]:
        if field == "direction":
            return list(DIRECTIONS)
        return sorted({*self._venue.stops(field), self._heat.value(field)})

    def _plane(self, axes: tuple[str, str]) -> list[list[Heat]]:
        """The races through this one, less the rows and columns in which none was recorded."""
        x, y = axes
        rows = [[self._heat.but(x, a).but(y, b) for a in self._stops(x)] for b in self._stops(y)]
        columns = filter(self._has_any, zip(*rows, strict=True))
        return [list(row) for row in zip(*columns, strict=True) if self._has_any(row)]

    def _has_any(self, heats: Sequence[Heat]) -> bool:
        races = self._recorded.recording.races
        return self._venue is self._live or any(heat.setup in races for heat in heats)

    def _recorded_over(self, axes: tuple[str, str]) -> int:
        setups = {heat.setup for heat in itertools.chain(*self._plane(axes))}
        return len(setups & self._recorded.recording.races.keys())

    def _map(self) -> WinnerMap:
        (x, y), plane = self._axes, self._plane(self._axes)
        columns = [text_of(x, heat.value(x)) for heat in plane[0]]
        rows = [text_of(y, row[0].value(y)) for row in plane]
        cells = [[Verdict.of(self._race(heat)) for heat in row] for row in plane]
        here = next((r, row.index(self._heat)) for r, row in enumerate(plane) if self._heat in row)
        return WinnerMap("Winners", x, y, columns, rows, cells, here)

    def frame(self) -> Frame:
        heat, venue, found = self._heat, self._venue, self._race(self._heat)
        is_live = venue is self._live
        problem = heat.setup.problem(heat.direction, "cpu", 0)
        frame = {
            "live": is_live,
            "venue": {"label": venue.label, "detail": venue.detail},
            "cudnn": not self._without,
            "has_cudnn": not is_live or self._live.device == "cuda",
            "layers": list(_LAYERS),
            "layer": next((name for name, each in _LAYERS.items() if each == heat.setup), ""),
            "controls": {
                field: {
                    "stops": (stops := self._stops(field)),
                    "texts": [text_of(field, stop) for stop in stops],
                    "at": stops.index(heat.value(field)),
                }
                for field in FIELDS
            },
            "problem": str(heat.setup),
            "flops": problem.flops,
            "notice": self._notice,
            "direction": heat.direction,
            "verdicts": {d: Verdict.of(self._race(heat.but("direction", d))) for d in DIRECTIONS},
            "backlog": self._live.backlog,
            "filling": self._filling and self._live.backlog > 0,
            "map": self._map(),
            "source": self._listing,
        }
        if isinstance(found, Absent):
            return frame | {"absent": found.reason}
        if found.ranked and (ceilings := venue.ceilings(heat.setup.dtype)):
            frame["roofline"] = charts.roofline_chart(found, ceilings)
        return frame | charts.ranking(found) | {"problem": f"{heat.setup} {found.problem.layout}"}

    def still_frame(self) -> Frame:
        """The race on show; or until a live one has been run, the nearest recorded one."""
        before = self._venue, self._heat, self._axes, self._notice
        try:
            if self.result is None:
                self._venue = self._recorded
                self._go_to(self._heat, [])
            return self.frame()
        finally:
            self._venue, self._heat, self._axes, self._notice = before

    def draw(self, frame: Frame) -> "Figure":
        from dnnkit_widgets.racing.stills import sheet

        title = f"{frame['venue']['label']}: {frame['direction']} of {frame['problem']}"
        return sheet(frame, f"{title}\n{frame['notice']}".strip())
