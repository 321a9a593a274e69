"""Trying a user's function on tiny problems first, because loops in Python can run for hours."""

import functools
import math

from dnnkit import backend
from dnnkit._util.units import ceil_div, format_seconds, format_shape
from dnnkit.backend import timing
from dnnkit.kernels.conv import Algorithm, ConvProblem
from dnnkit.tuning.benchmark import Benchmark
from dnnkit.tuning.results import Rejected

TIME_LIMIT = 2.0  # seconds for one run, or ten times the best time if that is longer


def reject_if_too_slow(algorithm: Algorithm, problem: ConvProblem, best: float) -> None:
    """Time the algorithm on growing problems, and raise `Rejected` once it is clearly too slow.

    `best` is the shortest time of the race so far, or infinity if there is none.
    """
    limit = max(TIME_LIMIT, 10 * best if best < math.inf else 0)
    previous = math.inf
    for small in smaller_problems(problem):
        seconds = _seconds(algorithm, small)
        if seconds is not None and seconds > limit / 8:  # The first run may include compiling.
            seconds = min(seconds, _seconds(algorithm, small) or seconds)
        if seconds is None:
            continue
        estimate = seconds * problem.flops / small.flops
        # A time that is short, or that does not grow with the problem, is mostly a fixed cost.
        is_reliable = seconds > limit or seconds > max(limit / 8, 2 * previous)
        if is_reliable and estimate > limit:
            raise Rejected(
                f"too slow: one run would take about {_format_duration(estimate)}, because an "
                f"input of {format_shape(small.input_shape)} took {format_seconds(seconds)}"
            )
        previous = seconds


def smaller_problems(problem: ConvProblem) -> list[ConvProblem]:
    """Problems from one output pixel upwards, each about four times as large as the one before."""
    problems = [problem]
    while (batch := problems[-1].input_shape[0]) > 1:
        problems.append(problems[-1].with_batch(ceil_div(batch, 4)))
    divisor = 4 if len(problem.kernel_size) == 1 else 2
    while True:
        size = tuple(ceil_div(n, divisor) for n in problems[-1].output_shape[2:])
        if (smaller := problems[-1].with_output_size(size)) == problems[-1]:
            return problems[:0:-1]
        problems.append(smaller)


def _seconds(algorithm: Algorithm, problem: ConvProblem) -> float | None:
    """The time of one run, or None if the algorithm refuses this problem or fails on it."""
    try:
        if algorithm.refuses(problem):
            return None
        run = functools.partial(algorithm.run, problem, 0, *Benchmark(problem).operands)
        with backend.lock:
            return timing.time_once(run, problem.device)
    except Exception:  # The race reports the error, if it also happens on the real problem.
        return None


def _format_duration(seconds: float) -> str:
    for unit, size in (("days", 86400), ("hours", 3600), ("minutes", 60)):
        if seconds >= 2 * size:
            return f"{seconds / size:,.0f} {unit}"
    return f"{seconds:.0f} s"
