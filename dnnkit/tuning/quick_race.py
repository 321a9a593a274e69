"""The race that a plan runs on the CPU. It looks only for the winner, in the time of a few steps.

A full race runs each algorithm and setting four to eight times, which for a large network takes
minutes. This race saves time in three ways:

1. It times only the top rows of the images. It keeps the whole batch, because a smaller batch
   changes the ranking: Winograd's transform of the filters costs the same for any batch.
2. It skips an algorithm whose multiplications alone would take as long as the best time so far.
3. It times in rounds, and after each round it drops the algorithms that are clearly slower.
"""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace

from dnnkit import backend
from dnnkit._util.units import format_seconds
from dnnkit.backend import devices, timing
from dnnkit.kernels import workspace
from dnnkit.kernels.conv import Algorithm, ConvProblem
from dnnkit.tuning.benchmark import Benchmark, usable_settings
from dnnkit.tuning.race import catching_failure
from dnnkit.tuning.registry import UserAlgorithm
from dnnkit.tuning.results import NOT_RUN, Entry, Race, Rejected
from dnnkit.tuning.roofline import measure_flops
from dnnkit.tuning.slow_code import reject_if_too_slow

_MIN_POSITIONS, _MIN_FLOPS = 4096, 2e8  # A smaller sample would mostly measure fixed costs.
_CHEAP = 0.005  # seconds; a run this short is never skipped, and is made at least twice
_MIN_GAIN = 0.1  # the part of the best time that an algorithm must be able to save
_FAR_BEHIND = 2  # times the best time; the algorithm's other settings are then not tried
_MARGINS = (1.5, 1.25, 1.25, 1.15, 1.15, 1.15)  # times the best, to stay in for each further round
_SURE_ROUNDS, _ROUNDS_BUDGET = 3, 0.1  # Later rounds run only within this many seconds.


@dataclass
class _Trial:
    """One setting of one algorithm, and its shortest time on the sample."""

    entry: Entry
    run: Callable[[], object]
    seconds: float


def run_quick_race(problem: ConvProblem, candidates: Sequence[Algorithm]) -> Race:
    """Race the built-in candidates on a sample of the problem, and users' own on all of it."""
    sample = sample_of(problem)
    scale = problem.flops / sample.flops
    built_in = [a for a in candidates if not isinstance(a, UserAlgorithm)]
    rejected: dict[str, str] = {}
    try:
        trials = _first_round(problem, sample, built_in, rejected)
        _further_rounds(trials)
        fastest: dict[str, Entry] = {}
        for trial in sorted(trials, key=lambda trial: trial.seconds):
            entry = replace(trial.entry, seconds=trial.seconds * scale)
            fastest.setdefault(entry.name, entry)
        ranked = list(fastest.values())
        for algorithm in (a for a in candidates if isinstance(a, UserAlgorithm)):
            best = min((entry.seconds for entry in ranked), default=math.inf)
            with catching_failure(algorithm, rejected):
                settings = usable_settings(algorithm, problem)
                if len(candidates) > 1:  # A forced algorithm runs, however slow it is.
                    reject_if_too_slow(algorithm, problem, best)
                ranked.append(Benchmark(problem).measure(algorithm, settings, best))
    finally:
        workspace.release()
    ranked.sort(key=lambda entry: entry.seconds)
    return Race(problem, devices.describe("cpu"), ranked, rejected, bool(trials) and scale > 1)


def sample_of(problem: ConvProblem) -> ConvProblem:
    """The problem with fewer rows, or the problem itself if it is small."""
    batch, _, rows, *others = problem.output_shape
    wanted = max(
        2 * (problem.window.span[0] - 1),  # so that the overlap of the windows counts little
        _MIN_POSITIONS / (batch * math.prod(others)),
        _MIN_FLOPS / (problem.flops / rows),
    )
    kept = 4 * math.ceil(wanted / 4)  # whole tiles, for Winograd
    return problem.with_output_size((kept, *others)) if 2 * kept <= rows else problem


def _first_round(
    problem: ConvProblem,
    sample: ConvProblem,
    candidates: Sequence[Algorithm],
    rejected: dict[str, str],
) -> list[_Trial]:
    """Check each setting of each algorithm that could win. That one run also gives a time."""
    usable: dict[Algorithm, list[int]] = {}
    for algorithm in candidates:
        with catching_failure(algorithm, rejected):
            usable[algorithm] = usable_settings(algorithm, problem)
    benchmark = Benchmark(sample)
    trials: list[_Trial] = []
    for algorithm in sorted(usable, key=lambda a: a.flops(sample)):
        # The setting with the most workspace is usually the fastest, so it is tried first.
        for setting in sorted(usable[algorithm], key=lambda s: -algorithm.workspace(problem, s)):
            with catching_failure(algorithm, rejected):
                best = min((trial.seconds for trial in trials), default=math.inf)
                _reject_if_it_cannot_win(algorithm, sample, best, problem.flops / sample.flops)
                with backend.lock:  # The first write to new memory is slow, so it is not timed.
                    for array in workspace.borrow("cpu", algorithm.scratch(sample, setting)):
                        array.fill(0)
                entry, run = benchmark.check(algorithm, setting)
                entry = replace(entry, workspace=algorithm.workspace(problem, setting))
                trials.append(_Trial(entry, run, entry.seconds))
                if entry.seconds > max(_FAR_BEHIND * best, _CHEAP):
                    break
    for trial in trials:  # One correct setting is enough.
        rejected.pop(trial.entry.name, None)
    return trials


def _reject_if_it_cannot_win(
    algorithm: Algorithm, sample: ConvProblem, best: float, scale: float
) -> None:
    if not _CHEAP < best < math.inf:
        return
    least = algorithm.flops(sample) / measure_flops("cpu", backend.accumulator(sample.dtype).name)
    if least > (1 - _MIN_GAIN) * best:
        raise Rejected(
            f"{NOT_RUN}: its multiplications alone would take {format_seconds(least * scale)}, "
            f"and the best so far took {format_seconds(best * scale)}"
        )


def _further_rounds(trials: list[_Trial]) -> None:
    """Time the fastest trials again, in turn, so that a busy moment slows all of them equally."""
    spent = 0.0
    for number, margin in enumerate(_MARGINS, start=2):
        limit = margin * min((trial.seconds for trial in trials), default=0)
        close = [t for t in trials if t.seconds <= max(limit, _CHEAP if number == 2 else 0)]
        if len(close) < 2 or (number > _SURE_ROUNDS and spent > _ROUNDS_BUDGET):
            return
        for trial in close:
            with backend.lock:
                seconds = timing.time_undisturbed(trial.run)
            trial.seconds, spent = min(trial.seconds, seconds), spent + seconds
