"""Running a model in inference mode over many images."""

from dataclasses import dataclass, field

import numpy as np

from dnnkit import backend
from dnnkit._util.units import ceil_div
from dnnkit.backend import Array, random
from dnnkit.datasets.batches import Batches
from dnnkit.training.step import PlainStep


@dataclass(frozen=True, eq=False)
class Evaluation:
    """`accuracy` is a fraction. A model that reconstructs has NaN for it, and no `predictions`."""

    loss: float
    accuracy: float
    predictions: np.ndarray | None = field(repr=False)  # a class for each image
    outputs: np.ndarray = field(repr=False)


def outputs_for(step: PlainStep, batches: Batches) -> Array:
    """The model's output for every image, in order."""
    # Each batch size needs its own plan, and on a GPU its own kernels. So only a few sizes are
    # used, and a short batch is filled up with images from the start.
    size = step.batch_size
    if batches.device == "cpu":
        size = min(size, 1 << (batches.count - 1).bit_length())
    outputs = []
    with (
        step.network(size, False) as network,
        np.errstate(all="ignore"),
        random.stream(step.seed, 0, 0),
    ):
        for number in range(ceil_div(batches.count, size)):
            x, _ = batches.take(number, size, size, network.dtype, network.layout)
            outputs.append(backend.widen(network.forward(x)))
    return backend.namespace(batches.device).concatenate(outputs)[: batches.count]


def evaluate(step: PlainStep, batches: Batches) -> Evaluation:
    objective, outputs, pixels = step.objective, outputs_for(step, batches), None
    if not objective.classifies:
        pixels, _ = batches.take(
            0, batches.count, batches.count, outputs.dtype, "NCHW", as_target=True
        )
    with np.errstate(all="ignore"):
        targets = objective.targets(outputs, batches.labels, pixels)
        loss = float(objective.loss.forward(outputs, targets))
    outputs = backend.to_numpy(outputs)
    if not objective.classifies:
        return Evaluation(loss, np.nan, None, outputs)
    predictions = outputs.argmax(axis=1)
    accuracy = float(np.mean(predictions == backend.to_numpy(batches.labels)))
    return Evaluation(loss, accuracy, predictions, outputs)
