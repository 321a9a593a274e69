"""The end of a training step: judge the gradients, and then update, skip or halt.

    update   all is finite: clip, unscale and apply the optimiser's rule
    skip     float16 gradients overflowed: go on to the next batch with nothing learnt
    halt     anything else is not finite: change nothing at all, not even the step's number

Steps come in bursts. `begin` hands over a burst's learning rates and `end` collects its records, so
that in between a GPU never talks to the host. Here is the array code; fused.py has the kernels.
"""

import contextlib
import math
import signal
import threading
from collections.abc import Iterator, Sequence

import numpy as np

from dnnkit import backend
from dnnkit.backend import Array
from dnnkit.backend.dtypes import FLOAT16
from dnnkit.nn import Buffer, Layer, Parameter
from dnnkit.optim.optimizers import Optimizer, gradient_norm, trained
from dnnkit.optim.scaling import LossScale

RECORD = ("lr", "loss", "accuracy", "gradient_norm", "loss_scale", "skipped")
"""What is written down about each step."""


class Update:
    """`step` and `scale` are device arrays of one number, for the rest of the step to read."""

    capturable = False  # it looks at the gradients from the host

    def __init__(self, model: Layer, optimizer: Optimizer) -> None:
        self.optimizer, self.memory = optimizer, optimizer._memory(model)
        self.parameters, self.float16 = trained(model), model.dtype == FLOAT16
        held = model._collect(Buffer).values()
        # The forward pass moves running statistics before anyone knows if the step is sound.
        self.statistics = [buffer for buffer in held if not isinstance(buffer, Parameter)]
        self.step, self.scale = backend.namespace(model.device).zeros((2, 1))
        self.halted = False

    def begin(self, step: int, rates: Sequence[float], loss_scale: LossScale) -> None:
        self.rates, self.loss_scale, self.halted = rates, loss_scale, False
        self.records: list[tuple[float, ...]] = []
        self.step.fill(step)
        self.scale.fill(loss_scale.value)
        self._keep_statistics()

    def __call__(self, losses: Array, hits: Array | None) -> None:
        """Finish a step, given its examples' losses and, if it classifies, which it got right."""
        scale, rate = self.loss_scale.value, self.rates[len(self.records)]
        loss, norm = float(losses.mean()), gradient_norm(self.parameters) / scale
        overflowed = not math.isfinite(norm)
        if not math.isfinite(loss) or (overflowed and not self.loss_scale.forgives(self.float16)):
            self.halted = True
            return

        with _uninterrupted():  # or only some of the weights would have taken the step
            if overflowed:
                self._restore_statistics()
            else:
                factor = self.optimizer._clipping(norm) / scale
                self.optimizer._apply(self.parameters, self.memory, rate, factor)
                self._keep_statistics()
            accuracy = math.nan if hits is None else float(hits.mean())
            self.records.append((rate, loss, accuracy, norm, scale, overflowed))
            self.loss_scale.after_step(overflowed)
            self.scale.fill(self.loss_scale.value)
            self.step += 1

    def end(self) -> np.ndarray:
        """A row of `RECORD` for each step that was taken. An unfinished step leaves no trace."""
        self._restore_statistics()
        return np.array(self.records, np.float64).reshape(-1, len(RECORD))

    def _keep_statistics(self) -> None:
        self.kept = [buffer.data.copy() for buffer in self.statistics]

    def _restore_statistics(self) -> None:
        for buffer, kept in zip(self.statistics, self.kept, strict=True):
            buffer.data = kept


@contextlib.contextmanager
def _uninterrupted() -> Iterator[None]:
    """Ctrl-C waits for the end of this block. A second one does not, in case it never ends."""
    handler, pressed = signal.getsignal(signal.SIGINT), []
    if threading.current_thread() is not threading.main_thread() or not callable(handler):
        yield  # no KeyboardInterrupt can arrive here
        return

    def postpone(*_: object) -> None:
        pressed.append(signal.signal(signal.SIGINT, handler))

    try:
        signal.signal(signal.SIGINT, postpone)
        yield
    finally:
        signal.signal(signal.SIGINT, handler)
        if pressed:
            handler(signal.SIGINT, None)
