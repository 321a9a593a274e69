"""Running a model in inference mode over many images."""

from dataclasses import dataclass, field

import numpy as np

from dnnkit import backend
from dnnkit._util.units import ceil_div
from dnnkit.backend import Array
from dnnkit.datasets.batches import Batches
from dnnkit.training.step import Stepper, randomness


@dataclass(frozen=True, eq=False)
class Evaluation:
    """`accuracy` is a fraction. A model that reconstructs has NaN for it, and no `predictions`."""

    loss: float
    accuracy: float
    predictions: np.ndarray | None = field(repr=False)  # a class for each image
    outputs: np.ndarray = field(repr=False)


def outputs_for(stepper: Stepper, batches: Batches) -> Array:
    """The model's output for every image, in order."""
    device, count = stepper.model.device, len(batches)
    # On a GPU a new size means new kernels, so a short batch is filled up by wrapping round.
    few = device == "cpu" and count < stepper.batch_size
    size = 1 << (count - 1).bit_length() if few else stepper.batch_size
    plan = stepper.plan(min(size, stepper.batch_size), False)
    size, steps = plan.input_shapes[0][0], ceil_div(count, plan.input_shapes[0][0])

    xp, outputs = backend.namespace(device), []
    with np.errstate(all="ignore"), randomness(stepper.seed, 0):
        for step in xp.arange(steps, dtype=np.float64)[:, None]:
            x, _ = batches.take(step, size, size, plan.dtype, plan.layout)
            outputs.append(backend.widen(plan.forward(x)))
    return xp.concatenate(outputs)[:count]


def evaluate(stepper: Stepper, batches: Batches) -> Evaluation:
    objective, outputs = stepper.objective, outputs_for(stepper, batches)
    first = backend.namespace(outputs).zeros(1)
    targets = objective.targets(batches, first, len(batches), batches.labels, outputs.dtype)
    with np.errstate(all="ignore"):
        loss = float(objective.loss.forward(outputs, targets))
    outputs = backend.to_numpy(outputs)
    if not objective.classifies:
        return Evaluation(loss, np.nan, None, outputs)
    predictions = outputs.argmax(axis=1)
    accuracy = float(np.mean(predictions == backend.to_numpy(batches.labels)))
    return Evaluation(loss, accuracy, predictions, outputs)
