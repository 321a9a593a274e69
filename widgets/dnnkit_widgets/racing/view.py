"""`race`, and the view that it returns."""

import itertools
import os
import weakref
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

import dnnkit as dk
from dnnkit.backend import devices
from dnnkit.kernels import workspace
from dnnkit.kernels.conv import BUILT_IN, DIRECTIONS
from dnnkit.kernels.conv.problem import check_direction
from dnnkit.tuning import LENET, Race, Recording, Setup, candidates
from dnnkit_widgets import jupyter
from dnnkit_widgets.drawing.frames import Frame
from dnnkit_widgets.exhibit import Exhibit
from dnnkit_widgets.racing import charts
from dnnkit_widgets.racing.charts import Winner, WinnerMap, text_of
from dnnkit_widgets.racing.settings import SLIDERS, RaceSetting
from dnnkit_widgets.racing.sources import LiveSource, NoRace, RecordedSource

if TYPE_CHECKING:
    from matplotlib.figure import Figure

_AXES = (*SLIDERS, "direction")
_ENOUGH_FOR_A_MAP = 10  # recorded problems
_LAYERS = {f"LeNet's {name}": setup for name, setup in LENET.items()}
_shown_views: "weakref.WeakSet[RaceView]" = weakref.WeakSet()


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
    """Race the convolution algorithms, with sliders that set the problem.

    Args:
        recorded: True for the races that come with dnnkit, the path of a file from `dnnkit record`,
            or False to race live on `device`. By default races are live only on a GPU.
        cudnn: False leaves NVIDIA's library out of the ranking.
        axes: the two axes of the map of winners, such as ("channels", "kernel").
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
    setting = RaceSetting(Setup(**setup), workspace.checked_limit(workspace_limit), direction)
    return RaceView(RecordedSource(recorded), device, is_live, setting, list(setup), cudnn, axes)


def _check_axes(axes: Sequence[str]) -> None:
    if len(axes) != 2 or len(set(axes) & set(_AXES)) != 2:
        raise ValueError(f"axes must be two of {', '.join(_AXES)}; not {axes!r}")


def _follow_algorithms() -> None:
    for view in list(_shown_views):
        view.follow_algorithms()


def _stop_all() -> None:
    for view in list(_shown_views):
        view.receive("stop", {})


class RaceView(Exhibit):
    """`result` is the race that is shown. Nothing is timed until a browser shows the view."""

    script = Path(__file__).with_name("race.js")
    stylesheet = Path(__file__).with_name("race.css")
    caption = "dnnkit race"

    def __init__(
        self,
        recorded: RecordedSource,
        device: str,
        is_live: bool,
        setting: RaceSetting,
        given: Sequence[str],
        cudnn: bool,
        axes: tuple[str, str] | None,
    ) -> None:
        self._recorded, self._live = recorded, LiveSource(device, self._show_result)
        self._source: RecordedSource | LiveSource = self._live if is_live else recorded
        self._without = () if cudnn else ("cudnn",)
        self._axes, self._axes_are_chosen = axes or ("channels", "kernel"), axes is not None
        self._filling = False  # whether every cell of the map is to be raced
        self._listed: tuple[str, str | None] | None = None  # the algorithm and file that are shown
        self._candidates = candidates()
        self._priority: list[str] = []  # the controls that were moved, the most recent first
        self._pages: set[str] = set()
        self._go_to(setting, given)
        super().__init__()
        jupyter.call_after_cells(_follow_algorithms)
        jupyter.call_on_interrupt(_stop_all)

    @property
    def setup(self) -> Setup:
        return self._setting.setup

    @property
    def result(self) -> Race | None:
        found = self._race(self._setting)
        return None if isinstance(found, NoRace) else found

    def close(self) -> None:
        _shown_views.discard(self)
        self._live.request([])
        super().close()

    def refresh(self) -> None:
        """Show the present state, and race what is shown if the races are live."""
        with self.lock:
            settings = [self._setting, *(self._setting.changed("direction", d) for d in DIRECTIONS)]
            if self._filling:
                mapped = itertools.chain(*self._grid(self._axes))
                settings += sorted(mapped, key=lambda s: s.setup.problem("forward", "cpu", 0).flops)
            self._live.request(settings if self._source is self._live and not self._stopped else [])
            self._candidates = candidates()
            super().refresh()

    def on_message(self, message: dict[str, Any]) -> None:
        """Also keep track of the pages that show the view, and race only while there is one."""
        if message["kind"] == "opened":
            self._pages.add(message["page"])
            _shown_views.add(self)
        elif message["kind"] == "closed":
            self._pages.discard(message["page"])
            if not self._pages:
                _shown_views.discard(self)
                self._filling = False
                self._live.request([])
        super().on_message(message)

    def follow_algorithms(self) -> None:
        """Show and race the present algorithms, if one was registered, changed or removed."""
        if candidates() != self._candidates:
            self._stopped = False
            self.receive("open", {})

    def _show_result(self) -> None:
        with self.lock:
            super().refresh()
            self.picture_later()

    def picture_later(self, wanted: bool = True) -> None:
        super().picture_later(wanted and not self._live.backlog)  # Drawing would slow the race.

    # ---- Commands

    def on_set(self, control: str, value: Any) -> None:
        self._filling &= control in self._axes
        self._go_to(self._wanted.changed(control, value), [control])

    def on_layer(self, name: str) -> None:
        self._filling = False
        self._go_to(self._setting._replace(setup=_LAYERS.get(name, Setup())), [])

    def on_cell(self, values: dict[str, Any]) -> None:
        """Go to a cell of the map. `values` has the value of each of its two axes."""
        wanted = self._setting
        for control, value in values.items():
            wanted = wanted.changed(control, value)
        self._go_to(wanted, list(values))

    def on_live(self, wanted: bool) -> None:
        self._source, self._filling = self._live if wanted else self._recorded, False
        limit = min(self._wanted.workspace_limit, self._source.stops("workspace_limit")[-1])
        self._go_to(self._wanted.changed("workspace_limit", limit), [])

    def on_cudnn(self, wanted: bool) -> None:
        self._without = () if wanted else ("cudnn",)

    def on_axis(self, which: int, control: str) -> None:
        """If the control is already on the other axis, the two axes are exchanged."""
        other = self._axes[which] if control == self._axes[1 - which] else self._axes[1 - which]
        _check_axes(axes := (other, control) if which else (control, other))
        self._axes, self._axes_are_chosen, self._filling = axes, True, False

    def on_fill(self) -> None:
        self._filling, self._stopped = True, False

    def on_stop(self) -> None:
        self._filling, self._stopped = False, self._stopped or self._live.backlog > 0

    def on_again(self) -> None:
        self._live.forget(self._setting)
        self._stopped = False

    def on_listing(self, name: str | None, file: str | None = None) -> None:
        self._listed = None if name is None else (name, file)

    def _go_to(self, wanted: RaceSetting, moved: Sequence[str]) -> None:
        """Show the wanted race, or the nearest recorded one.

        `_wanted` keeps what the user asked for. So when the nearest race needs another value of a
        second control, that value lasts only as long as it is needed.
        """
        self._priority = list(dict.fromkeys([*moved, *self._priority]))
        self._wanted, self._setting = wanted, self._source.nearest(wanted, self._priority)
        self._stopped = False
        if self._source is self._recorded and not self._axes_are_chosen:
            self._axes = self._axes_with_most_races()

    def _axes_with_most_races(self) -> tuple[str, str]:
        if self._count_recorded(self._axes) >= _ENOUGH_FOR_A_MAP:
            return self._axes
        pairs = itertools.combinations(sorted(SLIDERS, key=lambda name: name != "channels"), 2)
        best = max(pairs, key=self._count_recorded)
        return best if self._count_recorded(best) > 1 else ("direction", "workspace_limit")

    # ---- What is shown

    def _race(self, setting: RaceSetting) -> Race | NoRace:
        found = self._source.race(setting)
        return found if isinstance(found, NoRace) else found.filtered(without=self._without)

    def _stops(self, control: str) -> list[Any]:
        if control == "direction":
            return list(DIRECTIONS)
        return sorted({*self._source.stops(control), self._setting.value(control)})

    def _grid(self, axes: tuple[str, str]) -> list[list[RaceSetting]]:
        """The settings of a map, without the rows and columns in which no race was recorded."""
        x, y = axes
        rows = [
            [self._setting.changed(x, a).changed(y, b) for a in self._stops(x)]
            for b in self._stops(y)
        ]
        columns = filter(self._has_any, zip(*rows, strict=True))
        return [list(row) for row in zip(*columns, strict=True) if self._has_any(row)]

    def _has_any(self, settings: Sequence[RaceSetting]) -> bool:
        races = self._recorded.recording.races
        return self._source is self._live or any(setting.setup in races for setting in settings)

    def _count_recorded(self, axes: tuple[str, str]) -> int:
        setups = {setting.setup for setting in itertools.chain(*self._grid(axes))}
        return len(setups & self._recorded.recording.races.keys())

    def _map(self) -> WinnerMap:
        (x, y), grid, shown = self._axes, self._grid(self._axes), self._setting
        columns, rows = [each.value(x) for each in grid[0]], [row[0].value(y) for row in grid]
        cells = [[Winner.of(self._race(setting)) for setting in row] for row in grid]
        here = rows.index(shown.value(y)), columns.index(shown.value(x))
        texts = [text_of(x, value) for value in columns], [text_of(y, value) for value in rows]
        return WinnerMap("Winners", x, y, *texts, cells, here, columns, rows)

    def _notice(self) -> str:
        shown, wanted = self._setting, self._wanted
        if shown == wanted:
            return ""
        changes = ", ".join(
            f"{name.replace('dtype', 'format')} {shown.value(name)} (not {wanted.value(name)})"
            for name in SLIDERS
            if shown.value(name) != wanted.value(name)
        )
        return f"That race was not recorded. This is the nearest: {changes or self.setup}."

    def _not_in_race(self) -> Iterator[tuple[str, str]]:
        """The name of each of the user's algorithms that is not in this race, and the reason."""
        here = {algorithm.name for algorithm in candidates(self._setting.direction)}
        for name in dict.fromkeys(each.name for each in candidates() if each not in BUILT_IN):
            if name not in here:
                yield name, f"is not registered for {self._setting.direction}"
            elif self._source is self._recorded:
                yield name, "is not in this recording. Press Live to race it on this machine."

    def _listing(self) -> Frame | None:
        """The present source of the chosen algorithm, or None if it has been removed."""
        name, file = self._listed or (None, None)
        known = {each.name: each for each in (*candidates(), *candidates(self._setting.direction))}
        return charts.listing(known[name], file) if name in known else None

    def frame(self) -> Frame:
        setting, source, found = self._setting, self._source, self._race(self._setting)
        is_live = source is self._live
        frame = {
            "live": is_live,
            "source": {"label": source.label, "detail": source.detail},
            "cudnn": not self._without,
            "has_cudnn": not is_live or self._live.device == "cuda",
            "layers": list(_LAYERS),
            "layer": next((name for name, each in _LAYERS.items() if each == setting.setup), ""),
            "sliders": {
                name: {"value": setting.value(name), "stops": self._stops(name)} for name in SLIDERS
            },
            "limits": {n: text_of("workspace_limit", n) for n in self._stops("workspace_limit")},
            "problem": str(setting.setup),
            "flops": setting.setup.problem(setting.direction, "cpu", 0).flops,
            "notice": self._notice(),
            "direction": setting.direction,
            "winners": {
                d: Winner.of(self._race(setting.changed("direction", d))) for d in DIRECTIONS
            },
            "backlog": self._live.backlog,
            "map": self._map(),
            "listing": self._listing(),
        }
        if isinstance(found, NoRace):
            is_stopped = self._stopped and not found.brief
            reason = "Stopped. Press Race again to start." if is_stopped else found.reason
            return frame | {"no_race": reason}
        if found.ranked and (ceilings := source.ceilings(setting.setup.dtype)):
            frame["roofline"] = charts.roofline_chart(found, ceilings)
        ranking = charts.ranking(found, dict(self._not_in_race()))
        return frame | ranking | {"problem": f"{setting.setup} {found.problem.layout}"}

    def still_frame(self) -> Frame:
        """The race that is shown. Until a live race has run, the nearest recorded one."""
        before = self._source, self._setting, self._axes, self._stopped
        try:
            if self.result is None:
                self._source = self._recorded
                self._go_to(self._wanted, [])
            return self.frame()
        finally:
            self._source, self._setting, self._axes, self._stopped = before

    def draw(self, frame: Frame) -> "Figure":
        from dnnkit_widgets.racing.stills import sheet

        title = f"{frame['source']['label']}: {frame['direction']} of {frame['problem']}"
        return sheet(frame, f"{title}\n{frame['notice']}".strip())
