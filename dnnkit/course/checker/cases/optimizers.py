"""Running an optimiser on a probe: a few steps with given gradients."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from dnnkit import nn
from dnnkit.course.checker.cases.base import Case, Outcome, Part
from dnnkit.course.checker.definition import Definition
from dnnkit.course.checker.probes import Probe
from dnnkit.course.checker.values import snapshot

UPDATE = Part("new_w", "update", "update")


class OptimizerCase(Case):
    """The probe's inputs are `w`, `g` and `schedule`, and the result is `w` after each step.

    w: (parameters, ...)    g, new_w: (steps, parameters, ...)    schedule: (steps,)
    """

    def __init__(self, exercise: Definition, probe: Probe) -> None:
        super().__init__(exercise, probe)
        self.given = dict(zip(("w", "g", "schedule"), probe.inputs, strict=True))
        self.parts = [UPDATE]
        self._run_reference()

    def _run(self, solution: Any, device: str, outcome: Outcome) -> None:
        w, g, schedule = self.probe.inputs
        with outcome.attempt("__init__", UPDATE.result):
            outcome.instance = self.probe.build(solution)
            with outcome.attempt("update", UPDATE.result):
                weights = take_steps(outcome.instance, w, g, schedule, device, outcome)
                outcome.results[UPDATE.result] = np.array(weights)


class _Model(nn.Layer):
    def __init__(self, weights: Sequence[np.ndarray]) -> None:
        self.weights = [nn.Parameter(w) for w in weights]


def take_steps(
    optimizer: Any, w: Any, g: Any, schedule: Any, device: str, outcome: Outcome
) -> list[list[np.ndarray]]:
    """Step parameters that start at `w` with each set of gradients in `g`, and return all values.

    `optimizer.lr` is multiplied by the step's number in `schedule`.
    """
    model, lr = _Model(w).to(device, "float64"), optimizer.lr
    history = []
    for gradients, factor in zip(g, schedule, strict=True):
        for parameter, gradient in zip(model.weights, gradients, strict=True):
            parameter.grad = gradient
        optimizer.lr = lr * float(factor)
        outcome.call("update", optimizer.step, model)
        history.append([snapshot(parameter.data) for parameter in model.weights])
    return history
