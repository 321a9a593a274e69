"""A race: each algorithm must first get the right answer, and only then is it timed."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

from dnnkit import backend
from dnnkit._util.tables import ShownAsTable, Table
from dnnkit._util.units import format_bytes, format_seconds
from dnnkit.backend import Array, devices, memory, random, timing
from dnnkit.backend.cuda import loader
from dnnkit.backend.dtypes import FLOAT32, FLOAT64, TOLERANCE
from dnnkit.kernels import workspace
from dnnkit.kernels.conv import Algorithm, ConvProblem, Direct
from dnnkit.tuning.registry import Registered

_HOPELESS = 3  # times the best so far: one slow run is then enough


@dataclass(frozen=True)
class Entry:
    """How one algorithm did."""

    name: str
    seconds: float
    workspace: int  # bytes
    error: float  # ‖result − reference‖ / ‖reference‖
    deterministic: bool
    setting: int


@dataclass(frozen=True, repr=False)
class Race(ShownAsTable):
    """The finishers, fastest first, and for each of the others the reason."""

    problem: ConvProblem
    device_name: str
    ranked: list[Entry]
    rejected: dict[str, str]

    def _table(self) -> Table:
        rows = [
            (e.name, format_seconds(e.seconds), format_bytes(e.workspace), f"{e.error:.1e}")
            for e in self.ranked
        ]
        header = ("algorithm", "time", "workspace", "error")
        notes = [f"{name}: {reason}" for name, reason in self.rejected.items()]
        title = f"{self.problem} ({self.device_name})"
        return Table(title, header, rows, right=header[1:], notes=notes)


class Rejected(Exception):
    """An algorithm is out of this race; the message says why."""


def usable_settings(algorithm: Algorithm, problem: ConvProblem) -> list[int]:
    """The settings with which the algorithm accepts the problem and keeps to its memory limit."""
    if reason := algorithm.refuses(problem):
        raise Rejected(reason)
    needs = {s: algorithm.workspace(problem, s) for s in algorithm.settings(problem)}
    if not needs:
        raise Rejected("has no plan for this problem")
    _check_limit(problem, min(needs.values()))
    return [setting for setting, nbytes in needs.items() if nbytes <= problem.workspace_limit]


def _check_limit(problem: ConvProblem, nbytes: int) -> None:
    if nbytes > problem.workspace_limit:
        limit = format_bytes(problem.workspace_limit)
        raise Rejected(f"needs {format_bytes(nbytes)} of workspace; the limit is {limit}")


def run_race(
    problem: ConvProblem, field: Sequence[Algorithm], *, only_winner: bool
) -> tuple[Race, bool]:
    """The race, and whether it ran without accident. Lack of memory, say, may not happen again.

    With `only_winner`, an algorithm that cannot win is not even started.
    """
    track = _Track(problem)
    ranked, rejected, clean = [], {}, True
    for algorithm in field:
        try:
            settings = usable_settings(algorithm, problem)
            if only_winner:
                track.check_it_can_win(algorithm)
            ranked.append(track.best_of(algorithm, settings))
        except Rejected as reason:
            rejected[algorithm.name] = str(reason)
        except Exception as error:  # whatever one runner does, the race goes on
            what = "ran out of memory" if isinstance(error, MemoryError) else "crashed"
            rejected[algorithm.name] = f"{what}: {type(error).__name__}: {error}"
            clean = False
    del track
    workspace.release()
    ranked.sort(key=lambda entry: entry.seconds)
    return Race(problem, devices.describe(problem.device), ranked, rejected), clean


class _Track:
    """Random operands, the right answer for them, and the time to beat."""

    def __init__(self, problem: ConvProblem) -> None:
        self.problem, self.best = problem, math.inf
        *operands, _ = problem._operands()
        with backend.lock:
            self.operands = [
                backend.convert(
                    random.uniform(shape, problem.device, key) - 0.5, problem.dtype, layout
                )
                for key, (shape, layout) in enumerate(operands)
            ]
            wider = FLOAT32 if backend.is_half(problem.dtype) else FLOAT64
            exact = replace(problem, dtype=wider, workspace_limit=2**28)
            self.reference = Direct().run(exact, Direct().settings(exact)[0], *self.operands)
            self.result = problem._empty_result()

    def check_it_can_win(self, algorithm: Algorithm) -> None:
        """On a GPU, compiling a loser takes far longer than running it."""
        p = self.problem
        if p.device == "cpu" or (algorithm.tensor_cores and backend.is_half(p.dtype)):
            return
        least = algorithm.flops(p) / (devices.peak_flops() / 2)
        if least > self.best and not isinstance(algorithm, Registered):
            raise Rejected(
                f"not run: at half the peak of the ordinary cores it would take "
                f"{format_seconds(least)}, and the best takes {format_seconds(self.best)}"
            )

    def best_of(self, algorithm: Algorithm, settings: Sequence[int]) -> Entry:
        """The fastest setting that gives the right answer."""
        entries, reasons = [], []
        if algorithm.kernel_files:
            operands = (*self.operands, self.result)
            loader.precompile(lambda: [algorithm.run(self.problem, s, *operands) for s in settings])
        for setting in settings:
            try:
                entries.append(self.run(algorithm, setting))
            except Rejected as reason:
                reasons.append(str(reason))
        if not entries:
            raise Rejected(reasons[0])
        return min(entries, key=lambda entry: entry.seconds)

    def run(self, algorithm: Algorithm, setting: int) -> Entry:
        problem = self.problem
        operands = algorithm.prepared(problem, *self.operands)
        foreign = isinstance(algorithm, Registered)
        if foreign:  # it might write to them
            operands = operands[0].copy(order="K"), operands[1].copy(order="K")

        def once() -> None:
            algorithm.run(problem, setting, *operands, self.result)

        with backend.lock:
            self.result.fill(math.nan)  # whatever is not written will fail
            if foreign:
                nbytes = memory.peak_bytes(once, problem.device) - self.result.nbytes
                _check_limit(problem, nbytes := max(nbytes, 0))
                if any(map(relative_error, operands, self.operands)):
                    raise Rejected("changed its inputs")
            else:
                nbytes = algorithm.workspace(problem, setting)
                once()
            error = relative_error(self.result, self.reference)
            if not error <= TOLERANCE[problem.dtype]:  # written so that NaN fails
                limit = TOLERANCE[problem.dtype]
                raise Rejected(f"wrong result: its relative error is {error:.2g}, above {limit:g}")
            seconds = timing.median_seconds(
                once, problem.device, capture=algorithm.capturable, give_up=_HOPELESS * self.best
            )
        self.best = min(self.best, seconds)
        return Entry(algorithm.name, seconds, nbytes, error, algorithm.deterministic, setting)


def relative_error(result: Array, reference: Array) -> float:
    """‖result − reference‖ / ‖reference‖, or the plain distance if the reference is all zeros."""
    reference = backend.widen(reference)
    difference = backend.convert(result, reference.dtype) - reference
    distance, size = (float((a * a).ravel("K").sum()) ** 0.5 for a in (difference, reference))
    return distance / (size or 1.0)
