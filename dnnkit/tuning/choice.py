"""Choosing an algorithm: by the clock, by name, or by a fixed rule."""

import contextlib
import functools
import math
from collections.abc import Iterator
from contextvars import ContextVar
from dataclasses import dataclass, replace
from typing import Any

from dnnkit.backend import Array, Shape
from dnnkit.kernels import workspace
from dnnkit.kernels.conv import Algorithm, ConvProblem
from dnnkit.tuning import cache
from dnnkit.tuning.race import Race, Rejected, run_race, usable_settings
from dnnkit.tuning.registry import Registered, candidates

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

    `workspace_limit` is in bytes. With `cache=False` the race is run even if it has been before.
    """
    if not hasattr(layer, "problem"):
        raise TypeError(f"find needs a convolution layer, not {layer!r}")
    problem = layer.problem(input_shape, direction)
    if workspace_limit is not None:
        problem = replace(problem, workspace_limit=workspace.checked_limit(workspace_limit))
    return race_on(problem, cache=cache)


def race_on(problem: ConvProblem, *, cache: bool = True) -> Race:
    """`find`, for a problem that no layer poses."""
    field = candidates(problem.direction)
    if not cache:
        return run_race(problem, field, only_winner=False)[0]
    return _remembered_race(problem, field, False)


@contextlib.contextmanager
def fixed_rule(active: bool = True) -> Iterator[None]:
    """Within this block nothing is timed, and only deterministic algorithms are chosen."""
    token = _by_rule.set(active)
    try:
        yield
    finally:
        _by_rule.reset(token)


def choose(problem: ConvProblem, name: str = "auto") -> Choice:
    """The algorithm for a problem. A name with no function for this direction leaves it to Find."""
    return (_choose_by_rule if _by_rule.get() else _choose_by_clock)(problem, _field(problem, name))


def check_support(problem: ConvProblem, name: str = "auto") -> None:
    """Raise what `choose` would if every candidate refuses the problem, without running any."""
    rejected = {}
    for algorithm in reversed(_field(problem, name)):  # the plainest accept the most
        try:
            usable_settings(algorithm, problem)
            return
        except Rejected as reason:
            rejected[algorithm.name] = str(reason)
    raise _nothing_runs(problem, rejected)


def _field(problem: ConvProblem, name: str) -> tuple[Algorithm, ...]:
    everyone = candidates()
    if name != "auto" and all(name != algorithm.name for algorithm in everyone):
        names = ", ".join(dict.fromkeys(algorithm.name for algorithm in everyone))
        raise ValueError(f'there is no algorithm named {name!r}; choose "auto" or one of {names}')
    field = tuple(a for a in everyone if problem.direction in a.directions)
    return tuple(a for a in field if a.name == name) or field


@functools.lru_cache(maxsize=4096)
def _choose_by_clock(problem: ConvProblem, field: tuple[Algorithm, ...]) -> Choice:
    if len(field) == 1 and not isinstance(field[0], Registered):
        with contextlib.suppress(Rejected):  # the race below gives the reason
            if len(settings := usable_settings(field[0], problem)) == 1:
                return Choice(problem, field[0], settings[0])
    race = _remembered_race(problem, field, problem.device == "cuda")
    if not race.ranked:
        raise _nothing_runs(problem, race.rejected)
    winner = race.ranked[0]
    return Choice(problem, next(a for a in field if a.name == winner.name), winner.setting, race)


@functools.lru_cache(maxsize=4096)
def _choose_by_rule(problem: ConvProblem, field: tuple[Algorithm, ...]) -> Choice:
    """Tensor cores if possible; else an algorithm made for few channels; else im2col."""
    narrow = problem.out_channels * math.prod(problem.weight_shape[1:]) <= 4096
    specialists = ["implicit_gemm", *["direct_tiled", "im2col_rows"] * narrow]
    preferred = [*specialists, "im2col", "direct_thread", "direct"]
    by_name = {algorithm.name: algorithm for algorithm in field}
    rejected = {}
    for algorithm in field if len(field) == 1 else [by_name[name] for name in preferred]:
        try:
            if not algorithm.deterministic:
                raise Rejected("is not deterministic")
            if isinstance(algorithm, Registered):  # it must still prove itself right
                return _choose_by_clock(problem, field)
            return Choice(problem, algorithm, usable_settings(algorithm, problem)[0])
        except Rejected as reason:
            rejected[algorithm.name] = str(reason)
    raise _nothing_runs(problem, rejected)


def _nothing_runs(problem: ConvProblem, rejected: dict[str, str]) -> Exception:
    reasons = "; ".join(f"{name} {reason}" for name, reason in rejected.items())
    kind = MemoryError if "ran out of memory" in reasons else ValueError
    return kind(f"cannot run {problem}: {reasons}")


def _remembered_race(problem: ConvProblem, field: tuple[Algorithm, ...], only_winner: bool) -> Race:
    """A student's function may change between sittings, so its races are not kept on disk."""
    if any(isinstance(algorithm, Registered) for algorithm in field):
        return _race_with_guests(problem, field, only_winner)
    rules = ([algorithm.name for algorithm in field], only_winner)
    if race := cache.load(problem, rules):
        return race
    race, clean = run_race(problem, field, only_winner=only_winner)
    if clean:
        cache.store(race, rules)
    return race


@functools.lru_cache(maxsize=1024)
def _race_with_guests(
    problem: ConvProblem, field: tuple[Algorithm, ...], only_winner: bool
) -> Race:
    return run_race(problem, field, only_winner=only_winner)[0]
