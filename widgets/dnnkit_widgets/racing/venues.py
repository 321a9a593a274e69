"""Where races come from: a recording, or this machine. Both answer the same few questions."""

import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, NamedTuple

from dnnkit._util.units import format_bytes
from dnnkit.backend import devices
from dnnkit.kernels.conv import ConvProblem
from dnnkit.tuning import Race, Recording, Setup
from dnnkit.tuning.archive import narrowed
from dnnkit.tuning.choice import race_on
from dnnkit.tuning.registry import candidates
from dnnkit.tuning.roofline import Ceilings, measure_ceilings

# A slider that is on its way somewhere should not start a race at every stop.
_SETTLING = 0.3
_MOST_FLOPS = {"cpu": 5e9, "cuda": 2e11}
_MOST_BYTES = {"cpu": 2**27, "cuda": 2**29}
_LIMITS = [0, *(2**20 * size for size in (1, 8, 64, 512))]
_STOPS: dict[str, list[Any]] = {
    "batch": [1, 4, 16, 64, 256],
    "channels": [1, 4, 16, 64, 256],
    "size": [8, 16, 32, 64, 128],
    "kernel": [1, 3, 5, 7, 11],
    "stride": [1, 2, 4],
    "dtype": ["float64", "float32", "float16", "bfloat16"],
    "workspace_limit": _LIMITS,
}
FIELDS = tuple(_STOPS)


class Heat(NamedTuple):
    """Everything that the controls choose."""

    setup: Setup
    workspace_limit: int
    direction: str

    def value(self, field: str) -> Any:
        return getattr(self if field in self._fields else self.setup, field)

    def but(self, field: str, value: Any) -> "Heat":
        """A layer's own filters and padding last until a control that they depend on moves."""
        if field in self._fields:
            return self._replace(**{field: value})
        usual = {"channels": "filters", "kernel": "padding", "size": "padding"}
        moved = field in usual and value != self.value(field)
        changes: dict[str, Any] = {field: value} | ({usual[field]: None} if moved else {})
        return self._replace(setup=replace(self.setup, **changes))


class Absent(NamedTuple):
    """Why there is no race to show: in a word or two, and in a sentence."""

    brief: str
    reason: str


class Recorded:
    def __init__(self, recording: Recording) -> None:
        self.recording = recording
        self.label = f"Recorded on {recording.device_name}"
        self.detail = ", ".join(f"{name} {number}" for name, number in recording.versions.items())

    def stops(self, field: str) -> list[Any]:
        if field == "workspace_limit":
            return [*_LIMITS, self.recording.workspace_limit]
        setups = [setup for setup in self.recording.races if setup.filters is None]
        return sorted({getattr(setup, field) for setup in setups})

    def nearest(self, heat: Heat, keeping: Sequence[str]) -> Heat:
        return heat._replace(setup=self.recording.nearest(heat.setup, keeping=keeping))

    def race(self, heat: Heat) -> Race | Absent:
        if heat.setup not in self.recording.races:
            return Absent("not recorded", "This race was not recorded.")
        return narrowed(self.recording.races[heat.setup][heat.direction], (), heat.workspace_limit)

    def ceilings(self, dtype: str) -> Ceilings | None:
        return self.recording.ceilings[dtype]


class Live:
    """Races run in a thread, one at a time, and only those that are still wanted."""

    def __init__(self, device: str, on_news: Callable[[], None]) -> None:
        self.device, self._on_news = device, on_news
        self.label = f"Live on this machine: {devices.describe(device)}"
        self.detail = "timed now, or remembered by Find"
        self._results: dict[object, Any] = {}
        self._jobs: dict[object, Callable[[], object]] = {}
        self._fresh: set[object] = set()  # to be run again, whatever Find remembers
        self._guard, self._working, self._wanted_at = threading.Lock(), False, 0.0

    def stops(self, field: str) -> list[Any]:
        return _STOPS[field]

    def nearest(self, heat: Heat, keeping: Sequence[str]) -> Heat:
        return heat

    def race(self, heat: Heat) -> Race | Absent:
        if refusal := self._refusal(self._problem(heat)):
            return Absent("too large", refusal)
        key = self._key(heat)
        waiting = (
            Absent("racing…", "Racing…") if key in self._jobs else Absent("", "Not raced yet.")
        )
        return self._results.get(key, waiting)

    def ceilings(self, dtype: str) -> Ceilings | None:
        return found if isinstance(found := self._results.get(dtype), Ceilings) else None

    @property
    def backlog(self) -> int:
        return len(self._jobs)

    def want(self, heats: Sequence[Heat]) -> None:
        """Run these, in order, in place of whatever was waiting."""
        jobs: dict[object, Callable[[], object]] = {}
        for heat in heats:
            if not self._refusal(problem := self._problem(heat)):
                key, dtype = self._key(heat), heat.setup.dtype
                jobs[key] = partial(race_on, problem, cache=key not in self._fresh)
                jobs.setdefault(dtype, partial(measure_ceilings, self.device, dtype))
        with self._guard:
            self._jobs = {key: job for key, job in jobs.items() if key not in self._results}
            self._wanted_at = time.monotonic()
            if self._jobs and not self._working:
                self._working = True
                threading.Thread(target=self._work, name="dnnkit race", daemon=True).start()

    def forget(self, heat: Heat) -> None:
        self._results.pop(self._key(heat), None)
        self._fresh.add(self._key(heat))

    def _work(self) -> None:
        while True:
            while (early := self._wanted_at + _SETTLING - time.monotonic()) > 0:
                time.sleep(early)
            with self._guard:
                if not self._jobs:
                    self._working = False
                    return
                key, job = next(iter(self._jobs.items()))
            try:
                result = job()
            except Exception as error:  # such as no memory for the operands
                result = Absent("failed", f"{type(error).__name__}: {error}")
            with self._guard:
                self._results[key] = result
                self._jobs.pop(key, None)
            self._on_news()

    def _problem(self, heat: Heat) -> ConvProblem:
        return heat.setup.problem(heat.direction, self.device, heat.workspace_limit)

    def _key(self, heat: Heat) -> object:
        """A student's new algorithm makes it a new race."""
        return heat, candidates(heat.direction)

    def _refusal(self, problem: ConvProblem) -> str | None:
        flops, nbytes = _MOST_FLOPS[self.device], _MOST_BYTES[self.device]
        if problem.flops <= flops and problem.bytes_moved <= nbytes:
            return None
        return (
            f"This is {problem.flops / 1e9:,.1f} GFLOP on {format_bytes(problem.bytes_moved)} of "
            f"arrays. To stay quick, the widget races up to {flops / 1e9:g} GFLOP and "
            f"{format_bytes(nbytes)} here; dk.find has no such limit."
        )
