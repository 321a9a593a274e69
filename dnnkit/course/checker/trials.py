"""Running a function, a layer or a loss on a probe, and recording all that it did."""

import copy
import inspect
import io
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, nullcontext, redirect_stderr, redirect_stdout, suppress
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import numpy as np

from dnnkit import backend, nn
from dnnkit.backend import random
from dnnkit.course.checker.catalogue import Exercise
from dnnkit.course.checker.ownership import Forbidden
from dnnkit.course.checker.probes import Probe, numbers
from dnnkit.course.checker.values import Value, agree, snapshot
from dnnkit.nn.parameter import Counter
from dnnkit.tuning.choice import fixed_rule

FUNCTION = "function"  # stands where a layer has "forward" or "backward"
AGAIN = "_again"  # ends the name of a result of the second call of backward


class Part(NamedTuple):
    """One result that is judged, and marked, by itself."""

    result: str
    method: str
    title: str


class Misuse(Exception):
    """The code ran, but broke a rule of the interface. The message follows "Your forward"."""


@dataclass
class Outcome:
    """What a solution did on one probe. All but `results` are by method."""

    results: dict[str, Value] = field(default_factory=dict)
    errors: dict[str, Exception] = field(default_factory=dict)
    modified: dict[str, str] = field(default_factory=dict)
    borrowed: dict[str, list[str]] = field(default_factory=dict)
    printed: io.StringIO = field(default_factory=io.StringIO)
    layer: Any = None


class Case:
    """A probe made ready, with the reference's results. `given` holds its values by name."""

    given: dict[str, Any]
    parts: list[Part]
    right: Outcome

    def __init__(self, exercise: Exercise, probe: Probe) -> None:
        self.exercise, self.probe = exercise, probe

    @property
    def size(self) -> int:
        return sum(np.size(v) for v in self.given.values() if isinstance(v, np.ndarray))

    def run(self, solution: Any, device: str, forbidden: Mapping[str, Forbidden]) -> Outcome:
        """`forbidden` says, for each method, what it must not call."""
        outcome = Outcome()
        with quietly(outcome.printed):
            for method, step in self._steps(solution, device, outcome):
                try:
                    calls = outcome.borrowed.setdefault(method, [])
                    with forbidden[method].watch(calls) if method in forbidden else nullcontext():
                        step()
                except Exception as error:  # whatever the student's code raises is a finding
                    outcome.errors[method] = error
                    break
        return outcome

    def _steps(
        self, solution: Any, device: str, outcome: Outcome
    ) -> Iterator[tuple[str, Callable[[], None]]]:
        raise NotImplementedError

    def _run_reference(self) -> None:
        self.right = self.run(self.exercise.reference, "cpu", {})
        for error in self.right.errors.values():
            error.add_note(f"in the reference of the exercise {self.exercise.name!r}")
            raise error

    def _first_changed(self, arrays: Mapping[str, Any]) -> str:
        """The name of the first array that is no longer what was given, if any."""
        for name, array in arrays.items():
            before = self.given[name]
            if isinstance(before, np.ndarray) and not agree(snapshot(array), before, 0):
                return name
        return ""


class FunctionCase(Case):
    def __init__(self, exercise: Exercise, probe: Probe) -> None:
        super().__init__(exercise, probe)
        bound = inspect.signature(exercise.reference).bind(*probe.inputs, **probe.settings)
        self.passed = list(bound.arguments)
        bound.apply_defaults()
        self.given = dict(bound.arguments)
        self.parts = [Part(name, FUNCTION, name) for name in exercise.results]
        self.parts += [Part(f"new_{name}", FUNCTION, f"new {name}") for name in exercise.in_place]
        self._run_reference()

    def _steps(
        self, solution: Any, device: str, outcome: Outcome
    ) -> Iterator[tuple[str, Callable[[], None]]]:
        arguments = {name: _fresh(self.given[name], device) for name in self.passed}
        keywords = {name: arguments[name] for name in self.probe.settings}
        names, in_place = self.exercise.results, self.exercise.in_place

        def call() -> None:
            returned = solution(*(v for k, v in arguments.items() if k not in keywords), **keywords)
            outcome.results |= split(returned, names)
            outcome.results |= {f"new_{name}": snapshot(arguments[name]) for name in in_place}
            kept = {name: value for name, value in arguments.items() if name not in in_place}
            outcome.modified[FUNCTION] = self._first_changed(kept)

        yield FUNCTION, call


def split(returned: Any, names: Sequence[str]) -> dict[str, Value]:
    """What a function returned, under the names of its results."""
    if not names:
        return {}
    _require_something(returned)
    if len(names) == 1:
        return {names[0]: snapshot(returned)}
    if not isinstance(returned, tuple | list) or len(returned) != len(names):
        raise Misuse(f"must return {len(names)} things: {', '.join(names)}")
    return dict(zip(names, map(snapshot, returned), strict=True))


class LayerCase(Case):
    """Forward, backward and backward again, with random parameters and a random gradient.

    A `used` layer has already seen another batch, as it will have in a network.
    """

    def __init__(
        self, exercise: Exercise, probe: Probe, rng: np.random.Generator, *, used: bool = False
    ) -> None:
        super().__init__(exercise, probe)
        self.used = used
        with quietly():
            model = self._make(exercise.reference, "cpu")
            self.is_loss = isinstance(model, nn.Loss)
            self.input_names = _input_names(model, len(probe.inputs))
            self.given = dict(zip(self.input_names, probe.inputs, strict=True))
            self.state = self._draw_state(model, rng)
            self.given |= self.state
            self.trained = [] if self.is_loss else list(model.gradients())
            if not self.is_loss and probe.training:
                self.given["dy"] = numbers(rng, *np.shape(self._trial_output(model)))
        self.buffers = [name for name in self.state if name not in model.parameters()]
        self.output, self.gradient = ("loss", "doutput") if self.is_loss else ("y", "dx")
        self.parts = [
            Part(self.output, "forward", "loss" if self.is_loss else "output"),
            *(Part(f"new_{name}", "forward", name) for name in self.buffers),
            Part(self.gradient, "backward", "gradient" if self.is_loss else "input gradient"),
            *(Part(f"d{name}", "backward", f"{name} gradient") for name in self.trained),
        ]
        self._run_reference()

    def _draw_state(self, model: Any, rng: np.random.Generator) -> dict[str, np.ndarray]:
        """Nothing is left at 0 or 1, where leaving it out would go unnoticed."""
        state = {}
        for name, held in held_by(model).items():
            values = numbers(rng, *held.shape)
            values += np.sign(values) * (abs(values) == 1) / 20
            state[name] = values if isinstance(held, nn.Parameter) else abs(values)
        return state

    def _trial_output(self, model: Any) -> Any:
        return model.forward(*(_fresh(x, "cpu") for x in self.probe.inputs))

    def _make(self, kind: Any, device: str) -> Any:
        layer = self.probe.build(kind) if isinstance(kind, type) else copy.deepcopy(kind)
        if isinstance(layer, nn.Layer):
            layer.to(device, "float64").train(self.probe.training)
        return layer

    def _steps(
        self, solution: Any, device: str, outcome: Outcome
    ) -> Iterator[tuple[str, Callable[[], None]]]:
        arrays = {name: _fresh(value, device) for name, value in self.given.items()}
        inputs = [arrays[name] for name in self.input_names]
        dy = [arrays["dy"]] if "dy" in arrays else []

        def make() -> None:
            outcome.layer = self._make(solution, device)
            if self.used:
                self._use(outcome.layer, device)
            for name, values in self.state.items():
                _state(outcome.layer, name).data = values

        def look_for_changes(method: str) -> None:
            kept = [name for name in self.state if name not in self.buffers]
            now = arrays | {name: _state(outcome.layer, name).data for name in kept}
            if (name := self._first_changed(now)) not in outcome.modified.values():
                outcome.modified[method] = name

        def forward() -> None:
            y = outcome.layer.forward(*inputs)
            outcome.results[self.output] = snapshot(
                y if self.is_loss and y is not None else _array(y)
            )
            for name in self.buffers:
                outcome.results[f"new_{name}"] = snapshot(_state(outcome.layer, name).data)
            look_for_changes("forward")

        def backward() -> None:
            for suffix in ("", AGAIN):
                dx = outcome.layer.backward(*dy)
                for name in self.trained:
                    gradient = _state(outcome.layer, name).grad
                    outcome.results[f"d{name}{suffix}"] = snapshot(gradient)
                outcome.results[self.gradient + suffix] = self._input_gradients(dx)
                if not suffix:
                    look_for_changes("backward")

        yield "__init__", make
        yield "forward", forward
        if self.probe.training:
            yield "backward", backward

    def _use(self, layer: Any, device: str) -> None:
        """Leave behind whatever a solution keeps from an earlier, larger batch."""
        batch = [_fresh(np.concatenate([np.flip(x), x]), device) for x in self.probe.inputs]
        with suppress(Exception):  # the real passes will meet the same fault
            y = layer.forward(*batch)
            layer.backward() if self.is_loss else layer.backward(y * 0 + 1)
        for name in self.trained:
            _state(layer, name).grad.fill(0)

    def _input_gradients(self, returned: Any) -> Value:
        count = 1 if self.is_loss else len(self.probe.inputs)
        gradients = returned if isinstance(returned, tuple | list) else [returned]
        arrays = tuple(snapshot(_array(gradient)) for gradient in gradients)
        if len(arrays) != count:
            raise Misuse(
                f"must return one array for each input: there were {count}, "
                f"and it returned {len(arrays)}"
            )
        return arrays if count > 1 else arrays[0]


def prepare(exercise: Exercise, rng: np.random.Generator) -> list[Case]:
    """The exercise's cases, smallest first."""
    probes = [
        p if isinstance(p, Probe) else Probe(*p) if isinstance(p, tuple) else Probe(p)
        for p in exercise.probes(rng)
    ]
    if len(probes) < 2:
        raise ValueError(f"the exercise {exercise.name!r} needs at least two probes")
    cases: list[Case]
    if isinstance(exercise.reference, type):
        cases = [LayerCase(exercise, probe, rng) for probe in probes]
        cases.append(LayerCase(exercise, probes[0], rng, used=True))
    else:
        cases = [FunctionCase(exercise, probe) for probe in probes]
    return sorted(cases, key=lambda case: (getattr(case, "used", False), case.size))


@contextmanager
def quietly(printed: io.StringIO | None = None) -> Iterator[None]:
    """Nothing is shown, nothing is timed, and the notebook's random weights are not disturbed."""
    printed = printed or io.StringIO()
    weights = random.initial_weights.bit_generator
    state = weights.state
    with (
        redirect_stdout(printed),
        redirect_stderr(printed),
        warnings.catch_warnings(action="ignore"),
        np.errstate(all="ignore"),
        fixed_rule(),
        random.stream(0),
    ):
        try:
            yield
        finally:
            weights.state = state


def _fresh(value: Any, device: str) -> Any:
    """A copy that the solution may do with as it likes. Arrays keep their order in memory."""
    if isinstance(value, np.ndarray):
        return backend.to_device(value.copy(order="K"), device)
    if type(value) in (tuple, list):
        return type(value)(_fresh(item, device) for item in value)
    return copy.deepcopy(value)


def _input_names(layer: Any, count: int) -> list[str]:
    parameters = inspect.signature(layer.forward).parameters.values()
    names = [p.name for p in parameters if p.kind is not p.VAR_POSITIONAL]
    if len(names) >= count:
        return names[:count]
    return ["x"] if count == 1 else [f"x{i}" for i in range(count)]


def held_by(layer: Any) -> dict[str, Any]:
    held = layer._collect(nn.Buffer) if isinstance(layer, nn.Layer) else {}
    return {name: state for name, state in held.items() if not isinstance(state, Counter)}


def _state(layer: Any, name: str) -> Any:
    if (state := held_by(layer).get(name)) is None:
        raise Misuse(
            f"must leave self.{name} a Parameter or Buffer; its values are in self.{name}.data"
        )
    return state


def _require_something(returned: Any) -> None:
    if returned is None:
        raise Misuse("returned None; is a return statement missing?")


def _array(returned: Any) -> Any:
    _require_something(returned)
    if not hasattr(returned, "strides"):
        raise Misuse(f"must return an array, not {type(returned).__name__}")
    return returned
