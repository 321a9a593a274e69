"""The numerical gradient check, for layers and losses that have no reference.

The layer's own forward is the reference. With L = Σ forward(x) · dy, each gradient is

    dL/dx[i] ≈ (L(x + h at i) − L(x − h at i)) / 2h
"""

import copy
import inspect
from functools import partial
from typing import Any

import numpy as np

from dnnkit import backend, nn
from dnnkit.course.checker.cases.base import AGAIN, Case, Outcome
from dnnkit.course.checker.cases.isolation import isolated
from dnnkit.course.checker.cases.layers import LayerCase, state_of
from dnnkit.course.checker.definition import Definition
from dnnkit.course.checker.probes import Probe, numbers
from dnnkit.course.checker.values import Value, agree

STEP = 1e-6
MOST_VALUES = 20_000  # each costs two forward passes
USUAL_SHAPES = ((2, 3), (2, 3, 4, 4))


class NotRepeatable(Exception):
    """The forward pass gives different results for the same input."""


class NumericalCase(LayerCase):
    """A case whose right gradients are finite differences."""

    def _draw_state(self, model: Any, rng: np.random.Generator) -> dict[str, np.ndarray]:
        """Draw values near the layer's own, because other values may be invalid for it."""
        state = {name: np.array(held.data) for name, held in state_of(model).items()}
        for name in model.gradients() if state else ():
            state[name] = state[name] + numbers(rng, *state[name].shape) / 30
        return state

    def _output_shape(self, model: Any) -> tuple[int, ...]:
        try:
            with isolated(generators=_generators(model)):
                return super()._output_shape(model)
        except Exception:  # the run of the solution reports this error
            return (1,)

    def _run_reference(self) -> None:
        inputs = self.input_names[: 1 if self.is_loss else None]
        if (count := sum(self.given[name].size for name in (*inputs, *self.trained))) > MOST_VALUES:
            raise ValueError(
                f"a gradient check of {count:,} values would take too long; use a smaller layer "
                f"or input, with at most {MOST_VALUES:,}"
            )
        if all(self.given[name].dtype.kind != "f" for name in inputs):  # integers have no gradient
            self.parts = [part for part in self.parts if part.result != self.gradient]
        self.generators = _generators(self.exercise.reference)
        own = self.run(self.exercise.reference, "cpu", {})
        parts = [p for p in self.parts if p.method == "forward" or self.probe.training]
        self.right = Outcome({p.result: own.results.get(p.result, np.zeros(())) for p in parts})
        if self.output in own.errors:
            self.right.errors = own.errors
            return
        second = self.run(self.exercise.reference, "cpu", {}).results.get(self.output)
        if second is None or not agree(second, own.results[self.output], 1e-12):
            raise NotRepeatable
        for part in parts:
            if part.method == "backward":
                names = inputs if part.result == self.gradient else [part.result[1:]]
                slopes = [self._slopes(name) for name in names]
                right = tuple(central for central, _ in slopes) if names[1:] else slopes[0][0]
                self.right.results |= {part.result: right, part.result + AGAIN: right}
                self.exercise.allowances[part.result] = partial(_nearest, slopes)

    def _slopes(self, name: str) -> tuple[np.ndarray, np.ndarray]:
        """Return the central differences for one array, and the error that each of them may have.

        At a kink, such as a ReLU's at 0, any slope between the two one-sided slopes is right.
        """
        x = self.given[name]
        if x.dtype.kind != "f":
            return np.zeros(x.shape), np.full(x.shape, np.inf)
        with isolated():
            model = self._make(self.exercise.reference, "cpu")
        terms = self._terms(model, name, x)
        right, left = np.zeros(x.shape), np.zeros(x.shape)
        for index in np.ndindex(x.shape):
            step = np.zeros(x.shape)
            step[index] = STEP
            right[index] = (self._terms(model, name, x + step) - terms).sum() / STEP
            left[index] = (terms - self._terms(model, name, x - step)).sum() / STEP
        rounding = 1e-15 * abs(terms).sum() / STEP
        central, spread = (right + left) / 2, abs(right - left) / 2
        if spread.max(initial=0) > rounding + 1e-3 * abs(central).max(initial=0) > rounding:
            tiny = 1e-12 * np.arange(1, 2, 1 / x.size)[: x.size].reshape(x.shape)
            if np.array_equal(self._terms(model, name, x + tiny), terms):
                raise ValueError(
                    "finite differences need float64, but forward rounds its values to fewer "
                    "digits; let every array in it follow the input's dtype"
                )
        return np.where(abs(central) > rounding, central, 0), spread + 2 * rounding

    def _terms(self, model: Any, name: str, values: np.ndarray) -> np.ndarray:
        """Return the terms of L, with `values` in place of the array `name`."""
        given = self.given | {name: values}
        layer = copy.deepcopy(model)  # so that a generator on the layer repeats its numbers
        for key, held in state_of(layer).items():
            held.data = given[key]
        with isolated(generators=self.generators):
            y = layer.forward(*(np.array(given[key]) for key in self.input_names))
        if getattr(y, "dtype", np.dtype(float)) != np.float64:
            raise ValueError(
                f"finite differences need float64, but forward turned it into {y.dtype}; "
                "let the output follow the input's dtype"
            )
        return np.asarray(y * given.get("dy", 1))


def _nearest(slopes: list[tuple[np.ndarray, np.ndarray]], yours: Value) -> Value:
    """Return the student's gradient where it is within the error, and elsewhere the right one."""
    pairs = zip(yours if slopes[1:] else [yours], slopes, strict=True)
    nearest = [np.where(abs(a - central) <= error, a, central) for a, (central, error) in pairs]
    return tuple(nearest) if slopes[1:] else nearest[0]


def _generators(model: Any) -> list[np.random.Generator]:
    """Return the NumPy generators that a model's forward methods can reach outside the model."""
    layers = dict(model.named_layers()).values() if isinstance(model, nn.Layer) else [model]
    found: list[Any] = []
    for layer in layers:
        if inspect.isfunction(forward := getattr(type(layer), "forward", None)):
            forward = inspect.unwrap(forward)
            found += [*forward.__globals__.values(), *vars(type(layer)).values()]
            found += inspect.getclosurevars(forward).nonlocals.values()
    return [value for value in found if type(value) is np.random.Generator]


def numerical_cases(layer: Any, inputs: Any, rng: np.random.Generator) -> list[Case]:
    """Return the cases of a gradient check, and for a layer also one case in inference.

    `inputs` is a shape or an array, or a list of them. With None, the usual shapes are tried.
    """

    def case(*arrays: np.ndarray, training: bool = True) -> Case:
        probe = Probe(*arrays, training=training)
        return NumericalCase(Definition("finite differences", layer, lambda _: [probe]), probe, rng)

    if inputs is not None:
        examples = inputs if isinstance(inputs, list) else [inputs]
        cases = [case(*(_example(example, rng) for example in examples))]
    elif isinstance(layer, nn.Loss):
        raise TypeError("a gradient check of a loss needs inputs=[output, target]")
    else:
        parameters = inspect.signature(getattr(layer, "forward", lambda x: x)).parameters.values()
        count = sum(2 if p.kind is p.VAR_POSITIONAL else p.default is p.empty for p in parameters)
        cases = [case(*(_example(shape, rng) for _ in range(count))) for shape in USUAL_SHAPES]
        cases = [case for case in cases if not case.right.errors] or cases[:1]
    if isinstance(layer, nn.Layer):
        cases.append(case(*cases[0].probe.inputs, training=False))
    return cases


def _example(example: Any, rng: np.random.Generator) -> np.ndarray:
    if hasattr(example, "strides"):
        array = backend.to_numpy(example)
        return array if array.dtype.kind in "biu" else array.astype(float)
    if not isinstance(example, tuple) or not all(isinstance(n, int) and n > 0 for n in example):
        raise TypeError(f"inputs must be a shape, an array, or a list of them; not {example!r}")
    if np.prod(example, dtype=float) > MOST_VALUES:
        raise ValueError(
            f"a gradient check takes at most {MOST_VALUES:,} values, not shape {example}"
        )
    return rng.normal(size=example)
