"""The training step: batch, forward, loss, backward, update. A trainer repeats it.

After the backward pass, one of three things happens:

    update   the loss and the gradients are finite, so the optimiser changes the weights
    skip     float16 gradients overflowed, so this batch is left out and the loss scale falls
    stop     something else is not finite, so nothing is changed and the trainer raises an error
"""

import contextlib
import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from dnnkit import backend, nn
from dnnkit.backend import Array, random
from dnnkit.backend.locking import uninterrupted
from dnnkit.datasets import Augment
from dnnkit.datasets.batches import Batches
from dnnkit.nn.layer import collect, in_mode
from dnnkit.optim.optimizers import Optimizer, gradient_norm, lr_factor
from dnnkit.optim.scaling import LossScale
from dnnkit.training.history import History
from dnnkit.training.objective import Objective


@dataclass(eq=False)
class PlainStep:
    """Runs the model's own layers, one after another. compiled_step.py has the fast version."""

    model: nn.Layer
    optimizer: Optimizer
    objective: Objective
    batches: Batches
    batch_size: int
    augment: Augment | None
    seed: int

    def train(
        self, first: int, size: int, schedule: Sequence[float], scale: LossScale, history: History
    ) -> None:
        """Take a step for each value of the schedule, from batch number `first`, on `size` images.

        Each step that is taken adds a row to the history.
        """
        parameters, statistics = [], []
        for buffer in collect(self.model, nn.Buffer).values():
            if not isinstance(buffer, nn.Parameter):
                statistics.append(buffer)
            elif not buffer.frozen:
                parameters.append(buffer)
        if not parameters:
            raise ValueError(NOTHING_TO_TRAIN)

        with self.network(size, training=True) as network, np.errstate(all="ignore"):
            for number, factor in enumerate(schedule, start=first):
                before = [(buffer, buffer.data.copy()) for buffer in statistics]
                token = lr_factor.set(factor)
                try:
                    x, labels, pixels = self.batch(number, size, network.layout)
                    with random.stream(self.seed, number, 0):  # for dropout
                        output = network.forward(x)
                    loss, correct, dy = self.objective(output, labels, pixels, scale.value)
                    network.backward(dy)

                    for parameter in parameters if scale.value != 1 else ():
                        parameter.grad /= scale.value
                    loss, norm = float(loss.mean()), gradient_norm(parameters)
                    overflowed = not math.isfinite(norm)
                    if not math.isfinite(loss) or (overflowed and not scale.may_overflow):
                        return
                    accuracy = math.nan if correct is None else float(correct.mean())
                    row = (
                        self.optimizer.lr,
                        loss,
                        accuracy,
                        norm,
                        scale.value,
                        overflowed,
                    )
                    with uninterrupted():  # so that the weights and the history always agree
                        if not overflowed:
                            self.optimizer.step(self.model)
                            before = []
                        history.append([row])
                        if scale.dynamic:
                            scale.adjust(overflowed)
                finally:
                    lr_factor.reset(token)
                    for buffer, values in before:  # with no update, undo the running statistics
                        buffer.data = values

    def batch(
        self, number: int | Array, size: int, layout: str, dtype: Any = None
    ) -> tuple[Array, Array, Array | None]:
        """A batch's inputs and labels; and its pixels, if the model learns to reconstruct them."""
        dtype = dtype or self.model.dtype
        x, labels = self.batches.take(number, self.batch_size, size, dtype, layout)
        if self.objective.classifies:
            return x, labels, None
        wide = backend.accumulator(dtype)
        return x, labels, self.batches.take(number, self.batch_size, size, wide, "NCHW", True)[0]

    def network(self, size: int, training: bool) -> contextlib.AbstractContextManager[Any]:
        """A context that gives what runs `forward` and `backward` on batches of this size."""
        return in_mode(self.model, training)


NOTHING_TO_TRAIN = "the model has nothing to train: no parameters, or only frozen ones"
