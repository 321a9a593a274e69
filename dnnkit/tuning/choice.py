"""Choosing an algorithm: by a race, by name, or by a fixed rule."""

import contextlib
import functools
import math
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import Any

from dnnkit.backend import Array, Shape
from dnnkit.kernels import workspace
from dnnkit.kernels.conv import Algorithm, ConvProblem
from dnnkit.tuning import cache
from dnnkit.tuning.benchmark import usable_settings
from dnnkit.tuning.quick_race import run_quick_race
from dnnkit.tuning.race import run_race
from dnnkit.tuning.registry import UserAlgorithm, candidates
from dnnkit.tuning.results import OUT_OF_MEMORY, Race, Rejected

Candidates = tuple[Algorithm, ...]
_by_rule: ContextVar[bool] = ContextVar("by_rule", default=False)


@dataclass(frozen=True)
class Choice:
    """The algorithm that runs a problem, and the race that it won, if there was one."""

    problem: ConvProblem
    algorithm: Algorithm
    setting: int
    race: Race | None = None

    @property
    def workspace(self) -> int:
        if self.race:
            return self.race.ranked[0].workspace
        return self.algorithm.workspace(self.problem, self.setting)

    def run(self, a: Array, b: Array, out: Array | None = None) -> Array:
        return self.algorithm.run(self.problem, self.setting, a, b, out)


def find(
    layer: Any,
    input_shape: Shape,
    direction: str = "forward",
    *,
    workspace_limit: int | None = None,
    cache: bool = True,
) -> Race:
    """Race every algorithm on one direction of a convolution layer, on the layer's device.

    `workspace_limit` is in bytes. With `cache=False` the race is run even if its result is stored.
    """
    if not hasattr(layer, "problem"):
        raise TypeError(f"find needs a convolution layer, not {layer!r}")
    problem = layer.problem(input_shape, direction)
    if workspace_limit is not None:
        problem = replace(problem, workspace_limit=workspace.checked_limit(workspace_limit))
    return race_on(problem, cache=cache)


def race_on(problem: ConvProblem, *, cache: bool = True) -> Race:
    """Like `find`, but takes a problem in place of a layer."""
    algorithms = candidates(problem.direction)
    return _cached(run_race, problem, algorithms) if cache else run_race(problem, algorithms)


@contextlib.contextmanager
def fixed_rule(active: bool = True) -> Iterator[None]:
    """Within this block nothing is timed, and only deterministic algorithms are chosen."""
    token = _by_rule.set(active)
    try:
        yield
    finally:
        _by_rule.reset(token)


def choose(problem: ConvProblem, name: str = "auto") -> Choice:
    """The algorithm for a problem. If `name` has no function for this direction, Find chooses."""
    chooser = _choose_by_rule if _by_rule.get() else _choose_by_race
    return chooser(problem, _candidates_named(problem, name))


def check_support(problem: ConvProblem, name: str = "auto") -> None:
    """Raise the error of `choose` if every candidate refuses the problem. Nothing is run."""
    rejected = {}
    for algorithm in reversed(_candidates_named(problem, name)):  # The last ones refuse least.
        try:
            usable_settings(algorithm, problem)
            return
        except Rejected as reason:
            rejected[algorithm.name] = str(reason)
    raise _no_algorithm_error(problem, rejected)


def _candidates_named(problem: ConvProblem, name: str) -> Candidates:
    known = candidates()
    if name != "auto" and all(name != algorithm.name for algorithm in known):
        names = ", ".join(dict.fromkeys(algorithm.name for algorithm in known))
        raise ValueError(f'there is no algorithm named {name!r}; choose "auto" or one of {names}')
    algorithms = tuple(a for a in known if problem.direction in a.directions)
    return tuple(a for a in algorithms if a.name == name) or algorithms


@functools.lru_cache(maxsize=4096)
def _choose_by_race(problem: ConvProblem, algorithms: Candidates) -> Choice:
    if len(algorithms) == 1 and not isinstance(algorithms[0], UserAlgorithm):
        with contextlib.suppress(Rejected):  # The race below gives the reason.
            if len(settings := usable_settings(algorithms[0], problem)) == 1:
                return Choice(problem, algorithms[0], settings[0])
    race = _cached(run_quick_race if problem.device == "cpu" else _gpu_race, problem, algorithms)
    if not race.ranked:
        raise _no_algorithm_error(problem, race.rejected)
    winner = race.ranked[0]
    algorithm = next(a for a in algorithms if a.name == winner.name)
    return Choice(problem, algorithm, winner.setting, race)


def _gpu_race(problem: ConvProblem, algorithms: Candidates) -> Race:
    return run_race(problem, algorithms, only_winner=True)


@functools.lru_cache(maxsize=4096)
def _choose_by_rule(problem: ConvProblem, algorithms: Candidates) -> Choice:
    """Tensor cores if possible; else an algorithm made for few channels; else im2col."""
    is_narrow = math.prod(problem.weight_shape) <= 4096
    for_few_channels = ["direct_tiled", "im2col_rows"] if is_narrow else []
    preferred = ["implicit_gemm", *for_few_channels, "im2col", "direct_thread", "direct"]
    by_name = {algorithm.name: algorithm for algorithm in algorithms}
    rejected = {}
    for algorithm in algorithms if len(algorithms) == 1 else [by_name[n] for n in preferred]:
        try:
            if not algorithm.deterministic:
                raise Rejected("is not deterministic")
            if isinstance(algorithm, UserAlgorithm):  # A race of one checks its result.
                return _choose_by_race(problem, algorithms)
            return Choice(problem, algorithm, usable_settings(algorithm, problem)[0])
        except Rejected as reason:
            rejected[algorithm.name] = str(reason)
    raise _no_algorithm_error(problem, rejected)


def _no_algorithm_error(problem: ConvProblem, rejected: dict[str, str]) -> Exception:
    reasons = "; ".join(f"{name} {reason}" for name, reason in rejected.items())
    kind = MemoryError if OUT_OF_MEMORY in reasons else ValueError
    return kind(f"cannot run {problem}: {reasons}")


def _cached(
    run: Callable[[ConvProblem, Candidates], Race], problem: ConvProblem, algorithms: Candidates
) -> Race:
    """The stored result of `run`, or a new one. A race with a user's function is never stored."""
    if any(isinstance(algorithm, UserAlgorithm) for algorithm in algorithms):
        return run(problem, algorithms)
    rules = (run.__name__, [algorithm.name for algorithm in algorithms])
    if race := cache.load(problem, rules):
        return race
    race = run(problem, algorithms)
    if not race.had_exception:
        cache.store(race, rules)
    return race
