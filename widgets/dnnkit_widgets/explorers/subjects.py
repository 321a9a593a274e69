"""What the tracer shows: one layer and an input, or every layer of a network in training."""

import copy
import math
from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, partial

import numpy as np

from dnnkit import Trainer, backend, datasets, nn
from dnnkit.backend import Array, Shape
from dnnkit.nn.layer import replica, title
from dnnkit.nn.tracing import TRACEABLE

_EXAMPLES = 4
_LARGEST_PLANE = 256 * 256


@dataclass(frozen=True)
class Subject:
    """For each layer's name, its description and a function that gives its trace."""

    titles: dict[str, str]
    traces: dict[str, Callable[[], nn.Trace]]
    note: str


def _too_large(*shapes: Shape) -> bool:
    return any(len(shape) > 4 or math.prod(shape[2:]) > _LARGEST_PLANE for shape in shapes)


def of_layer(layer: nn.Layer, x: Array, dy: Array | None) -> Subject:
    if not isinstance(layer, TRACEABLE):
        raise TypeError(
            "tracer needs a convolution, pooling or linear layer, a Trainer or a run, "
            f"not a {type(layer).__name__}"
        )
    if not hasattr(x, "shape"):
        raise TypeError(f"tracer needs an input array for {title(layer)}, not {x!r}")
    if not isinstance(layer, nn.Linear) and _too_large(
        x.shape, layer.built_in_class.output_shape(layer, x.shape)
    ):
        raise ValueError(f"tracer draws signals and images of up to 256×256, not shape {x.shape}")
    trace = nn.Trace(layer, x, dy)
    note = "the loss is ½ Σ y², so dy = y" if dy is None else ""
    return Subject({"": title(layer)}, {"": lambda: trace}, note)


def of_trainer(trainer: Trainer) -> Subject:
    """A few examples of the next batch, with copies of the weights as they are now."""
    with backend.lock:
        snapshot = trainer.probe(examples=_EXAMPLES)
        shapes = {place.name: (1, *place.shape) for place in snapshot.places}
        places = {
            place.name: (copy.deepcopy(replica(place.layer)), place.inputs[0])
            for place in snapshot.places
            if isinstance(place.layer, TRACEABLE)
            and not _too_large(shapes[place.name], shapes[place.inputs[0]])
        }
    if not places:
        raise ValueError("this model has no convolution, pooling or linear layer to trace")

    def trace(name: str) -> nn.Trace:
        layer, source = places[name]
        dy = snapshot.gradients[name] / snapshot.loss_scale
        return nn.Trace(layer, snapshot.activations[source], dy)

    return Subject(
        {name: f"{name}: {title(layer)}" for name, (layer, _) in places.items()},
        {name: cache(partial(trace, name)) for name in places},
        f"after step {snapshot.step:,}, on {snapshot.examples} images of the next batch",
    )


def edge_detector() -> Subject:
    """Sobel's two filters on two small digits."""
    layer = nn.Conv2d(1, 2, 3, padding=1, bias=False)
    sobel = np.outer([1, 2, 1], [-1, 0, 1]).astype(np.float32)
    layer.weight.data = np.stack([sobel, sobel.T])[:, None]
    digits = datasets.mnist_sample().test.images[:2, :, ::2, ::2]
    return of_layer(layer, np.round(digits / 255, 1), None)
