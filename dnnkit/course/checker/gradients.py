"""The numerical gradient check, for layers and losses that have no reference.

A layer's own forward is the reference. With L = Σ forward(x) · dy, each gradient is

    dL/dx[i] ≈ (L(x + h at i) − L(x − h at i)) / 2h
"""

import copy
import inspect
from collections.abc import Callable
from typing import Any

import numpy as np

from dnnkit import backend, nn
from dnnkit.course.checker.catalogue import Exercise
from dnnkit.course.checker.probes import Probe, numbers
from dnnkit.course.checker.trials import AGAIN, Case, LayerCase, Outcome, held_by, quietly

STEP = 1e-6
MOST_VALUES = 20_000  # each costs two forward passes
USUAL_SHAPES = ((2, 3), (2, 3, 4, 4))


class NumericalCase(LayerCase):
    """A case whose right gradients are finite differences."""

    def _draw_state(self, model: Any, rng: np.random.Generator) -> dict[str, np.ndarray]:
        """Near the layer's own values, which may be the only ones that make sense for it."""
        state = {name: np.array(held.data) for name, held in held_by(model).items()}
        for name in model.gradients() if state else ():
            state[name] = state[name] + numbers(rng, *state[name].shape) / 30
        return state

    def _trial_output(self, model: Any) -> Any:
        try:
            return super()._trial_output(model)
        except Exception:  # the solution's own run will meet this again, and report it
            return np.zeros(1)

    def _run_reference(self) -> None:
        inputs = self.input_names[: 1 if self.is_loss else None]
        if (count := sum(self.given[name].size for name in (*inputs, *self.trained))) > MOST_VALUES:
            raise ValueError(
                f"a gradient check of {count:,} values would take too long; use a smaller layer "
                f"or input, with at most {MOST_VALUES:,}"
            )
        own = self.run(self.exercise.reference, "cpu", {})
        self.right = Outcome(
            {part.result: np.zeros(()) for part in self.parts} | own.results, own.errors
        )
        if own.errors:
            return
        with quietly():
            model = self._make(self.exercise.reference, "cpu")
        slopes = {
            name: _slopes(self._objective(model, name), self.given[name])
            for name in (*inputs, *self.trained)
        }
        right: dict[str, Any] = {f"d{name}": slopes[name] for name in self.trained}
        dx = tuple(slopes[name] for name in inputs)
        right[self.gradient] = dx if len(dx) > 1 else dx[0]
        self.right.results |= right | {name + AGAIN: value for name, value in right.items()}

    def _objective(self, model: Any, varied: str) -> Callable[[np.ndarray], float]:
        def objective(values: np.ndarray) -> float:
            given = self.given | {varied: values}
            layer = copy.deepcopy(model)  # so that each pass draws the same random numbers
            for name, held in held_by(layer).items():
                held.data = given[name]
            with quietly():
                y = layer.forward(*(np.array(given[name]) for name in self.input_names))
            if getattr(y, "dtype", np.dtype(float)) != np.float64:
                raise ValueError(
                    f"finite differences need float64, but forward turned it into {y.dtype}; "
                    "let the output follow the input's dtype"
                )
            return float(np.sum(y * given.get("dy", 1)))

        return objective


def _slopes(objective: Callable[[np.ndarray], float], at: np.ndarray) -> np.ndarray:
    slopes = np.zeros(at.shape)
    for index in np.ndindex(at.shape):
        step = np.zeros(at.shape)
        step[index] = STEP
        slopes[index] = (objective(at + step) - objective(at - step)) / (2 * STEP)
    slopes[abs(slopes) < 1e-7] = 0  # all that is left there is rounding
    return slopes


def numerical_cases(layer: Any, inputs: Any, rng: np.random.Generator) -> list[Case]:
    """`inputs` is a shape or an array, or a list of them; or None, for the shapes that work."""

    def case(examples: list[Any]) -> Case:
        probe = Probe(*(_example(example, rng) for example in examples))
        return NumericalCase(Exercise("finite differences", layer, lambda _: [probe]), probe, rng)

    if inputs is not None:
        return [case(inputs if isinstance(inputs, list) else [inputs])]
    if isinstance(layer, nn.Loss):
        raise TypeError("a gradient check of a loss needs inputs=[output, target]")
    parameters = inspect.signature(getattr(layer, "forward", lambda x: x)).parameters.values()
    count = sum(2 if p.kind is p.VAR_POSITIONAL else p.default is p.empty for p in parameters)
    cases = [case([shape] * count) for shape in USUAL_SHAPES]
    return [case for case in cases if "forward" not in case.right.errors] or cases[:1]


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
    return rng.normal(size=example)  # round numbers would land on kinks
