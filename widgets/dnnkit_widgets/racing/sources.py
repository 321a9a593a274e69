"""The two sources of races, with the same methods: a recording, and this machine."""

import threading
import time
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any, NamedTuple

from dnnkit._util.units import format_bytes
from dnnkit.backend import devices
from dnnkit.kernels.conv import ConvProblem
from dnnkit.tuning import Race, Recording, candidates, race_on
from dnnkit.tuning.roofline import Ceilings, measure_ceilings
from dnnkit.tuning.stopping import Stopped, Stopper
from dnnkit_widgets.racing.settings import RaceSetting

_DELAY = 0.3  # seconds before a race starts, so that a moving slider starts only one
_MAX_FLOPS = {"cpu": 5e9, "cuda": 2e11}
_MAX_BYTES = {"cpu": 2**27, "cuda": 2**29}
_STOPS: dict[str, list[Any]] = {
    "batch": [1, 4, 16, 64, 256],
    "channels": [1, 4, 16, 64, 256],
    "size": [8, 16, 32, 64, 128],
    "kernel": [1, 3, 5, 7, 11],
    "stride": [1, 2, 4],
    "dtype": ["float64", "float32", "float16", "bfloat16"],
    "workspace_limit": [0, *(2**20 * size for size in (1, 8, 64, 512))],
}


class NoRace(NamedTuple):
    """Why there is no race to show: in a word or two, and in a sentence."""

    brief: str
    reason: str


class RecordedSource:
    """Races from a recording."""

    def __init__(self, recording: Recording) -> None:
        self.recording = recording
        self.label = f"Recorded on {recording.device_name}"
        self.detail = ", ".join(f"{name} {number}" for name, number in recording.versions.items())

    def stops(self, control: str) -> list[Any]:
        if control == "workspace_limit":
            return [*_STOPS[control], self.recording.workspace_limit]
        setups = [setup for setup in self.recording.races if setup.filters is None]
        return sorted({getattr(setup, control) for setup in setups})

    def nearest(self, setting: RaceSetting, keeping: Sequence[str]) -> RaceSetting:
        return setting._replace(setup=self.recording.nearest(setting.setup, keeping=keeping))

    def race(self, setting: RaceSetting) -> Race | NoRace:
        if setting.setup not in self.recording.races:
            return NoRace("not recorded", "This race was not recorded.")
        race = self.recording.races[setting.setup][setting.direction]
        return race.filtered(workspace_limit=setting.workspace_limit)

    def ceilings(self, dtype: str) -> Ceilings | None:
        return self.recording.ceilings[dtype]


class LiveSource:
    """Races on this machine. A thread runs them one at a time, and calls `on_result` after each."""

    def __init__(self, device: str, on_result: Callable[[], None]) -> None:
        self.device, self._on_result = device, on_result
        self.label = f"Live on this machine: {devices.describe(device)}"
        self.detail = "timed now, or read from Find's cache"
        self._results: dict[object, Any] = {}
        self._jobs: dict[object, Callable[[], object]] = {}
        self._uncached: set[object] = set()  # races that must not be read from Find's cache
        self._running: tuple[object, Stopper] | None = None
        self._lock, self._has_thread, self._requested_at = threading.Lock(), False, 0.0

    def stops(self, control: str) -> list[Any]:
        return _STOPS[control]

    def nearest(self, setting: RaceSetting, keeping: Sequence[str]) -> RaceSetting:
        return setting

    def race(self, setting: RaceSetting) -> Race | NoRace:
        if refusal := self._refusal(self._problem(setting)):
            return NoRace("too large", refusal)
        if (key := self._key(setting)) in self._jobs:
            return NoRace("racing…", "Racing…")
        return self._results.get(key, NoRace("", "Not raced yet. Press Race again to start."))

    def ceilings(self, dtype: str) -> Ceilings | None:
        return found if isinstance(found := self._results.get(dtype), Ceilings) else None

    @property
    def backlog(self) -> int:
        return len(self._jobs)

    def request(self, settings: Sequence[RaceSetting]) -> None:
        """Run these races in order. Any other race that is waiting or running is stopped."""
        jobs: dict[object, Callable[[], object]] = {}
        for setting in settings:
            if not self._refusal(problem := self._problem(setting)):
                key, dtype = self._key(setting), setting.setup.dtype
                jobs[key] = partial(race_on, problem, cache=key not in self._uncached)
                jobs.setdefault(dtype, partial(measure_ceilings, self.device, dtype))
        with self._lock:
            self._jobs = {key: job for key, job in jobs.items() if key not in self._results}
            self._requested_at = time.monotonic()
            if self._running and self._running[0] not in self._jobs:
                self._running[1].stop()
            if self._jobs and not self._has_thread:
                self._has_thread = True
                threading.Thread(target=self._run_jobs, name="dnnkit race", daemon=True).start()

    def forget(self, setting: RaceSetting) -> None:
        self._results.pop(key := self._key(setting), None)
        self._uncached.add(key)

    def _run_jobs(self) -> None:
        while True:
            while (remaining := self._requested_at + _DELAY - time.monotonic()) > 0:
                time.sleep(remaining)
            with self._lock:
                if not self._jobs:
                    self._has_thread, self._running = False, None
                    return
                (key, job), stopper = next(iter(self._jobs.items())), Stopper()
                self._running = key, stopper
            try:
                with stopper.watching():
                    result = job()
            except Stopped:
                continue
            except BaseException as error:  # such as no memory for the operands, or sys.exit()
                result = NoRace("failed", f"{type(error).__name__}: {error}")
            with self._lock:
                self._results[key] = result
                self._jobs.pop(key, None)
            self._on_result()

    def _problem(self, setting: RaceSetting) -> ConvProblem:
        return setting.setup.problem(setting.direction, self.device, setting.workspace_limit)

    def _key(self, setting: RaceSetting) -> object:
        """The key includes the candidates, so a new or changed algorithm makes a new race."""
        return setting, candidates(setting.direction)

    def _refusal(self, problem: ConvProblem) -> str | None:
        flops, nbytes = _MAX_FLOPS[self.device], _MAX_BYTES[self.device]
        if problem.flops <= flops and problem.bytes_moved <= nbytes:
            return None
        return (
            f"This is {problem.flops / 1e9:,.1f} GFLOP on {format_bytes(problem.bytes_moved)} of "
            f"arrays. To stay quick, the widget races up to {flops / 1e9:g} GFLOP and "
            f"{format_bytes(nbytes)} here; dk.find has no such limit."
        )
