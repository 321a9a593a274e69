"""A probe: plain, unfused copies of a model's layers, whose every array can be looked at.

The copies share the model's weights, but own their gradients and running statistics, and they pick
their algorithms by rule. So a probe changes nothing, and never starts a race.
"""

import copy
import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from dnnkit import backend, nn
from dnnkit.backend import Array, Shape
from dnnkit.backend.cuda.capture import Recorder
from dnnkit.datasets import Augment, Split
from dnnkit.datasets.batches import Batches
from dnnkit.nn.conv import Conv
from dnnkit.nn.graph import Node, flatten
from dnnkit.nn.layer import is_built_in
from dnnkit.plan import Plan
from dnnkit.training.step import randomness

if TYPE_CHECKING:
    from dnnkit.training.trainer import Trainer

# On a GPU a small probe is all launches and no work, so it is captured. A large one is not, because
# a graph would hold on to its memory.
_MOST_CAPTURED = 32


@dataclass(frozen=True)
class Place:
    """A layer's place in the flattened model. The first is the input's, and has no `layer`."""

    name: str
    layer: Any
    shape: Shape  # of one example's output
    inputs: tuple[str, ...]


def places_in(model: nn.Layer, image_shape: Shape) -> list[Place]:
    flat = flatten(model)
    shapes, nodes = flat._shapes((2, *image_shape)), (*flat._inputs, *flat._nodes)
    if any(node.name == "input" for node in flat._nodes):
        nodes[0].name = "(input)"
    return [
        Place(node.name, node.layer, shapes[node][1:], tuple(s.name for s in node.inputs))
        for node in nodes
    ]


def examples_within(places: list[Place], values: int) -> int:
    """A batch size, a power of two, at which the layers' outputs hold about this many values."""
    fitting = values // sum(math.prod(place.shape) for place in places)
    return 1 << max(fitting, 2).bit_length() - 1


@dataclass
class Trace:
    """What one pass left on the device, by the name of the layer."""

    activations: dict[str, Array]
    gradients: dict[str, Array]
    batch_statistics: dict[str, tuple[Array, Array]]  # mean and 1 / standard deviation
    losses: Array = None
    labels: Array = None

    def copy(self) -> "Trace":
        """A graph writes each pass over the last."""
        return Trace(
            {name: array.copy(order="K") for name, array in self.activations.items()},
            {name: array.copy(order="K") for name, array in self.gradients.items()},
            {name: (a.copy(), b.copy()) for name, (a, b) in self.batch_statistics.items()},
            None if self.losses is None else self.losses.copy(),
            self.labels.copy(),
        )


class Probe:
    """For `size` examples in the format `dtype`. With `own_weights`, others may be loaded."""

    def __init__(self, trainer: "Trainer", size: int, dtype: np.dtype, own_weights: bool) -> None:
        image_shape = trainer.data.train.images.shape[1:]
        self.places = places_in(trainer.model, image_shape)
        self.model = trainer.model._replica()
        layers = [layer for _, layer in self.model.named_layers()]
        self.is_built_in = all(is_built_in(type(layer)) for layer in layers)
        for layer in layers:
            if isinstance(layer, Conv):
                layer.algorithm = "auto"
        if own_weights:
            for parameter in self.model.parameters().values():
                parameter._data = parameter.data.copy()
        self.parameters = self.model.parameters()
        self.plan = Plan(
            self.model,
            (size, *image_shape),
            training=True,
            precision=dtype,
            layout=None if trainer.compile else trainer.model.layout,
            deterministic=True,
            fuse=False,
            input_layout="plan",
        ).build()
        self._graphs: dict[bool, tuple[tuple[Array, ...], Callable[[], Trace]]] = {}

    @classmethod
    def of(
        cls, trainer: "Trainer", size: int, dtype: np.dtype, own_weights: bool = False
    ) -> "Probe":
        """It is kept with the trainer's plans, unless it holds a student's ever-changing layer."""
        with trainer._working() as stepper:
            key = (size, dtype, own_weights)
            probe = stepper.probes.get(key) or cls(trainer, *key)
            if probe.is_built_in:
                stepper.probes[key] = probe
            return probe

    def run(
        self, trainer: "Trainer", step: int, guest: Split | None = None, scale: float | None = None
    ) -> Trace:
        """Go forward on the start of a step's batch; and given a `scale` for the loss, backward.

        `guest` is one example, which takes the place of the first.
        """
        xp = backend.namespace(self.plan.device)
        when, factor = (None if n is None else xp.full(1, n, np.float64) for n in (step, scale))
        inputs = (*self._batch(trainer, step, when, guest), when, factor)
        if recorded := self._graphs.get(scale is None):
            fixed, replay = recorded
            for target, source in zip(fixed, inputs, strict=True):
                if target is not None:
                    backend.assign(target, source)
            return replay().copy()

        trace = self._pass(trainer, *inputs)
        small = self.plan.input_shapes[0][0] <= _MOST_CAPTURED
        if small and trainer._objective.capturable and not self.plan.why_not_captured:
            trace = trace.copy()  # its inputs now belong to the graph
            replay = Recorder().capture(lambda: self._pass(trainer, *inputs))
            self._graphs[scale is None] = inputs, replay
        return trace

    def _pass(self, trainer: "Trainer", *inputs: Array) -> Trace:
        plan, (x, labels, targets, when, factor) = self.plan, inputs
        objective = copy.copy(trainer._objective)
        objective.loss = copy.copy(objective.loss)
        first = self.places[0].name
        trace = Trace({first: self._kept(x)}, {}, {}, labels=labels)

        def observe(direction: str, node: Node, array: Array) -> None:
            if node.covers:  # type: ignore[attr-defined]  # a reorder is none of the model's layers
                arrays = trace.activations if direction == "forward" else trace.gradients
                arrays[node.name] = self._kept(array)
            if direction == "forward" and hasattr(node.layer, "saved_invstd"):
                trace.batch_statistics[node.name] = node.layer.saved_mean, node.layer.saved_invstd

        plan._graph._observer = observe
        try:
            with np.errstate(all="ignore"):
                with randomness(trainer.seed, when):
                    output = plan._forward(x)
                if factor is not None:
                    trace.losses, _, dy = objective(output, labels, targets, factor, plan.layout)
                    trace.gradients[first] = plan._backward(dy)
        finally:
            plan._graph._observer = None
            plan._forget()
        trace.gradients = dict(reversed(trace.gradients.items()))
        return trace

    def _batch(
        self, trainer: "Trainer", step: int, when: Array, guest: Split | None
    ) -> tuple[Array, ...]:
        plan, objective = self.plan, trainer._objective
        form, size = (plan.dtype, plan.layout), plan.input_shapes[0][0]
        batches = trainer._batches(trainer.data.train)
        batches.shuffle(trainer.seed, step // trainer.steps_per_epoch, trainer.augment or Augment())
        batch = objective.batch(batches, when, trainer.batch_size, size, *form)
        if guest is not None:
            alone = objective.batch(Batches(guest, trainer.data, plan.device), when, 1, 1, *form)
            for array, replacement in zip(batch, alone, strict=True):
                backend.assign(array[:1], replacement)
        return batch

    def _kept(self, array: Array) -> Array:
        """A student's layer may write over what it is given."""
        return array if self.is_built_in else array.copy()
