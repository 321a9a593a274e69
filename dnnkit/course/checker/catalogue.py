"""Exercises: a reference solution, probes, and the wrong solutions that students often write."""

import importlib
import inspect
import pkgutil
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

import numpy as np

from dnnkit.nn.layer import is_built_in

BUILT_IN = "dnnkit.course.exercises"

Function = TypeVar("Function", bound=Callable[..., Any])
Probes = Callable[[np.random.Generator], Iterable[Any]]

_known: dict[str, "Exercise"] = {}


@dataclass(frozen=True)
class Mistake:
    sentence: str
    result: str | None  # None: everything that the function returns
    compute: Callable[..., Any]
    credit: float


@dataclass(frozen=True, repr=False)
class Exercise:
    """What `exercise` makes of a reference solution."""

    name: str
    reference: Any
    probes: Probes
    results: Sequence[str] = ("result",)
    in_place: Sequence[str] = ()
    forbid: Sequence[Any] | None = None
    optional: Sequence[str] = ()
    tolerance: float | None = None
    same_dtype: bool = False
    show_expected: bool = True
    mistakes: list[Mistake] = field(default_factory=list)
    allowances: dict[str, Callable[..., Any]] = field(default_factory=dict)

    def mistake(
        self, sentence: str, *, of: str | None = None, credit: float = 0.5
    ) -> Callable[[Function], Function]:
        """Add a wrong way to compute the result `of`, and the sentence that tells the student so.

        The function asks by name for what it needs: any of the probe's inputs, any right result,
        and `yours`, the student's value. Repeat a sentence to add another form of the same mistake.
        """
        if not 0 <= credit < 1:
            raise ValueError(f"credit is a share from 0 up to 1, not {credit!r}")

        def add(compute: Function) -> Function:
            self.mistakes.append(Mistake(sentence, of, compute, credit))
            return compute

        return add

    def allow(self, *, of: str = "result") -> Callable[[Function], Function]:
        """Where several answers are right: add a function that gives the one nearest to `yours`."""

        def add(nearest: Function) -> Function:
            self.allowances[of] = nearest
            return nearest

        return add

    def extend_to(self, layer: type, probes: Probes) -> "Exercise":
        """The same exercise, mistakes included, for a related layer."""
        return _register(replace(self, name=layer.__name__, reference=layer, probes=probes))

    def verify(self, *, seeds: int = 3) -> None:
        """Raise unless the probes expose every known mistake, and tell each from all the others."""
        from dnnkit.course.checker.diagnosis import verify  # which itself builds on this module

        for seed in range(seeds):
            verify(self, np.random.default_rng(seed))

    def __repr__(self) -> str:
        count = len({mistake.sentence for mistake in self.mistakes})
        return f"<Exercise {self.name!r}, known mistakes: {count}>"


def exercise(
    name: str,
    probes: Probes,
    *,
    results: Sequence[str] = ("result",),
    in_place: Sequence[str] = (),
    forbid: Sequence[Any] | None = None,
    optional: Sequence[str] = (),
    tolerance: float | None = None,
    same_dtype: bool = False,
    show_expected: bool = True,
) -> Callable[[Any], Exercise]:
    """Turn a reference solution, a function or the class of a layer or loss, into an exercise.

    `probes(rng)` yields tuples of arguments, or `Probe`s. The options are in docs/checker.md.

    >>> @exercise("square", lambda rng: [rng.normal(size=n) for n in (1, 2, 5)])
    ... def square(x):
    ...     return x * x
    >>> @square.mistake("You doubled x instead of squaring it.")
    ... def _(x):
    ...     return 2 * x
    >>> import dnnkit as dk
    >>> dk.check(lambda a: a + a, exercise="square").mistake
    'You doubled x instead of squaring it.'
    """
    options = (results, in_place, forbid, optional, tolerance, same_dtype, show_expected)
    return lambda reference: _register(Exercise(name, reference, probes, *options))


def _register(new: Exercise) -> Exercise:
    if not _origin(new).startswith(BUILT_IN):
        known()
    old = _known.get(new.name)
    # Running a cell again may redefine its exercise, but nothing replaces one of the course's.
    if old and _origin(old).startswith(BUILT_IN) and _origin(old) != _origin(new):
        raise ValueError(f"{_origin(old)} already has an exercise named {new.name!r}")
    _known[new.name] = new
    return new


def _origin(exercise: Exercise) -> str:
    return getattr(exercise.probes, "func", exercise.probes).__module__  # a partial has a func


def known() -> Mapping[str, Exercise]:
    """Every exercise by name. Each module in exercises/ adds its own when it is first imported."""
    for module in pkgutil.walk_packages(importlib.import_module(BUILT_IN).__path__, f"{BUILT_IN}."):
        importlib.import_module(module.name)
    return _known


def named(name: str) -> Exercise:
    if name not in (exercises := known()):
        raise ValueError(
            f"there is no exercise named {name!r}; choose one of {', '.join(sorted(exercises))}"
        )
    return exercises[name]


def for_class(kind: type) -> Exercise | None:
    """The exercise of the library layer or loss that a class derives from."""
    base = next(filter(is_built_in, kind.__mro__))
    found = known().get(base.__name__)
    return found if found and found.reference is base else None


def call_by_name(function: Callable[..., Any], values: Mapping[str, Any]) -> Any:
    """Call a function with those of the values that its parameters name."""
    wanted = inspect.signature(function).parameters.values()
    if unknown := [p.name for p in wanted if p.name not in values and p.default is p.empty]:
        raise UnknownName(f"there is no {unknown[0]!r} to ask for; there are {', '.join(values)}")
    return function(**{p.name: values[p.name] for p in wanted if p.name in values})


class UnknownName(TypeError):
    """A fault in an exercise, as opposed to a known mistake that is meant to crash."""
