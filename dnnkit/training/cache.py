"""What a trainer keeps only to save time. All of it can be thrown away and made again."""

import math
from typing import Any

from dnnkit.datasets.batches import Batches
from dnnkit.training import checks
from dnnkit.training.compiled_step import CompiledStep, signature
from dnnkit.training.inspection.probe import Probes
from dnnkit.training.step import PlainStep


class Cache:
    def __init__(self) -> None:
        self.batches: dict[tuple[Any, ...], Batches] = {}
        self.seconds_per_step = math.inf
        self._signature: list[Any] = []
        self._compiled: CompiledStep | None = None
        self._probes: Probes | None = None

    def compiled(self, step: PlainStep) -> CompiledStep:
        """The compiled version of a step. It is made again only if a setting has changed."""
        self._forget_if_changed(step)
        if self._compiled is None:
            checks.check_last_batch(step.model, step.batches.data, step.batch_size)
            self._compiled, self._probes = CompiledStep(step), None
            self._signature = signature(step)  # only now, because it may have moved the weights
        return self._compiled

    def probes(self, step: PlainStep) -> Probes:
        if step is not self._compiled:
            self._forget_if_changed(step)
        self._probes = self._probes or Probes(step)
        return self._probes

    def _forget_if_changed(self, step: PlainStep) -> None:
        if (present := signature(step)) != self._signature:
            self._signature, self._compiled, self._probes = present, None, None
            self.seconds_per_step = math.inf
