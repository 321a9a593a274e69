"""`check`: hold a student's layer, loss or function against an exercise."""

import functools
import inspect
import os
import sys
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dnnkit import nn
from dnnkit.backend import devices
from dnnkit.course.checker import catalogue, ownership
from dnnkit.course.checker.catalogue import Exercise
from dnnkit.course.checker.diagnosis import Finding, Trial, diagnose
from dnnkit.course.checker.gradients import numerical_cases
from dnnkit.course.checker.report import Report
from dnnkit.course.checker.trials import FUNCTION, Case, prepare
from dnnkit.nn.layer import is_built_in

PASSES = ("forward", "backward")
LIBRARY = ("dnnkit.nn", "dnnkit.ops")  # what a function may not call, unless its exercise says


def check(
    solution: Any,
    *,
    exercise: str | Exercise | None = None,
    methods: str | Sequence[str] | None = None,
    skip: str | Sequence[str] = (),
    also: str | Sequence[str] = (),
    inputs: Any = None,
    device: str = "cpu",
) -> Report:
    """Probe a solution, and say what is wrong with it, if anything.

    A subclass of a library layer or loss is held against its base, and a function against its
    `exercise`. Any other layer or loss, and any with `inputs` (a shape or an array, or a list of
    them), is held against finite differences of its own forward.

    `methods` are those that the student must have written: they may not be inherited, nor call the
    library's. `skip` leaves out the probes that use a setting; `also` requires an optional one.

    >>> from dnnkit import nn
    >>> class MyReLU(nn.ReLU):
    ...     def backward(self, dy):
    ...         return dy * (dy > 0)
    >>> check(MyReLU).mistake
    'Your backward tests the sign of dy; the sign of the input decides what gets through.'
    """
    if isinstance(exercise, str):
        exercise = catalogue.named(exercise)
    kind = solution if isinstance(solution, type) else type(solution)
    if issubclass(kind, nn.Layer | nn.Loss):
        if exercise is not None and not isinstance(exercise.reference, type):
            raise TypeError(f"the exercise {exercise.name!r} asks for a function, not a layer")
        if exercise is not None and inputs is not None:
            raise ValueError("inputs are for the gradient check; an exercise has its own probes")
        exercise = exercise or (catalogue.for_class(kind) if inputs is None else None)
        if exercise:
            solution = kind
        elif solution is kind:
            solution = _instance(kind)
    elif exercise is None or not callable(solution):
        raise TypeError(
            'check needs a layer or a loss, or a function and exercise="its name"; '
            f"it got {getattr(solution, '__name__', None) or type(solution).__name__}"
        )
    elif isinstance(exercise.reference, type):
        raise TypeError(
            f"the exercise {exercise.name!r} asks for a subclass of nn.Layer or nn.Loss"
        )
    elif methods is not None or inputs is not None:
        raise ValueError("methods and inputs are for layers and losses, not for functions")
    if methods is not None and not (_names(methods) and {*_names(methods)} <= {*PASSES}):
        raise ValueError(f'methods must be "forward", "backward" or both, not {methods!r}')

    options = (_names(methods or ()), _names(skip), _names(also), inputs, devices.resolve(device))
    report = _Check(solution, exercise, *options).run(0)
    if not report.passed and os.environ.get("NBGRADER_EXECUTION") == "validate":
        print(report, file=sys.stderr)  # which is how a cell tells nbgrader that it has failed
    return report


@dataclass(frozen=True)
class _Check:
    solution: Any
    exercise: Exercise | None  # None: finite differences
    named: tuple[str, ...]
    skip: tuple[str, ...]
    also: tuple[str, ...]
    inputs: Any
    device: str

    @property
    def kind(self) -> type:
        return self.solution if isinstance(self.solution, type) else type(self.solution)

    @functools.cached_property
    def methods(self) -> tuple[str, ...]:
        """The methods that are judged: those named, or else those that the class defines."""
        if not issubclass(self.kind, nn.Layer | nn.Loss):
            return (FUNCTION,)
        if self.exercise is None:
            return ("backward",)
        written = tuple(m for m in PASSES if not ownership.inherits(self.kind, m))
        return self.named or written or PASSES

    def run(self, seed: int) -> Report:
        rng = np.random.default_rng(seed)
        optional: list[Case]
        if self.exercise is None:
            required, optional = numerical_cases(self.solution, self.inputs, rng), []
        else:
            required, optional = self._select(self.exercise, prepare(self.exercise, rng))
        trials = self._try(required)
        findings = diagnose(trials, self.methods)
        findings = [self._own(f, trials) for f in findings if f.part.title not in self.skip]
        passed = all(finding.status == "passed" for finding in findings)
        notes = self._limits(trials, optional) if passed else []
        if (
            self.exercise is None
            and self.inputs is None
            and trials[0].outcome.errors.get("forward")
        ):
            notes.append("If the layer needs another input, give its shape: inputs=(2, 5).")
        name = getattr(self.solution, "__name__", self.kind.__name__)
        return Report(name, self._against(), len(trials), findings, notes, self.run)

    def _select(self, exercise: Exercise, cases: list[Case]) -> tuple[list[Case], list[Case]]:
        """The cases that a solution must pass, and those that go beyond the exercise."""
        features = set.union(*(case.probe.features for case in cases))
        features |= {name for case in cases for name in getattr(case, "buffers", ())}
        if unknown := {*self.skip, *self.also} - features:
            offered = ", ".join(sorted(features)) or "none"
            raise ValueError(f"no probe uses {min(unknown)!r}; the settings in use are: {offered}")
        excused = {*exercise.optional, *self.skip} - {*self.also}
        required = [case for case in cases if not case.probe.features & excused]
        if not required:
            raise ValueError(f"skipping {', '.join(self.skip)} leaves no probes")
        return required, [case for case in cases if len(case.probe.features & excused) == 1]

    def _try(self, cases: list[Case]) -> list[Trial]:
        return [
            Trial(case, case.run(self.solution, self.device, self._forbidden)) for case in cases
        ]

    @functools.cached_property
    def _forbidden(self) -> dict[str, ownership.Forbidden]:
        if self.exercise is None:
            return {}
        reference, forbid = self.exercise.reference, self.exercise.forbid
        answers = [
            e.reference for e in catalogue.known().values() if inspect.isfunction(e.reference)
        ]
        if isinstance(reference, type):
            answers += [getattr(reference, method) for method in PASSES]
        elif forbid is None:
            forbid = LIBRARY
        things = ["torch", *(forbid or ()), *answers]
        return dict.fromkeys((FUNCTION, *self.named), ownership.Forbidden(things))

    def _own(self, finding: Finding, trials: list[Trial]) -> Finding:
        """Take back the credit for a method that the student did not write."""
        part, method = finding.part, finding.part.method
        if method not in self.methods:
            return finding
        if method != FUNCTION and ownership.inherits(self.kind, method) and self._must_write():
            message = f"{self.kind.__name__} has no {method} of its own."
            return Finding(part, "to do", message)
        for trial in trials:
            for call in trial.outcome.borrowed.get(method, ()):
                message = f"Your {method} calls {call}, which does the work for it. Write your own."
                return replace(Finding(part, "failed"), message=message)
        return finding

    def _must_write(self) -> bool:
        return bool(self.named) or (self.exercise is not None and not is_built_in(self.kind))

    def _limits(self, trials: list[Trial], optional: list[Case]) -> list[str]:
        """What a solution that passes would still get wrong in some network."""
        notes = []
        if self.methods == ("forward",) and not _all_pass(trials, ("backward",)):
            notes.append("It cannot train yet: it has no backward that works with this forward.")
        required = set.union(*(trial.case.probe.features for trial in trials))
        beyond = [t.case.probe for t in self._try(optional) if not _all_pass([t], self.methods)]
        lacking = {
            f"{name}=False" if probe.settings.get(name) is False else name
            for probe in beyond
            for name in probe.features - required
        }
        if lacking:
            notes.append(f"Beyond this exercise, it does not handle: {', '.join(sorted(lacking))}.")
        return notes

    def _against(self) -> str:
        if self.exercise is None:
            return "finite differences"
        name = self.exercise.name
        return f"nn.{name}" if vars(nn).get(name) is self.exercise.reference else "the reference"


def _all_pass(trials: list[Trial], methods: Sequence[str]) -> bool:
    parts = [(t, part) for t in trials for part in t.case.parts if part.method in methods]
    return not any(trial.fails(part.result) for trial, part in parts)


def _instance(kind: type) -> Any:
    try:
        return kind()
    except TypeError as error:
        error.add_note(f"To give it arguments, check an instance: dk.check({kind.__name__}(...))")
        raise


def _names(names: str | Sequence[str]) -> tuple[str, ...]:
    return (names,) if isinstance(names, str) else tuple(names)
