"""Which files a trainer may replace, and when it saves without being asked."""

import math
import time
import warnings
from collections.abc import Callable
from pathlib import Path

import numpy as np

from dnnkit._util.checks import non_negative
from dnnkit._util.files import File, check_destination
from dnnkit.training.state import State


class OwnFiles:
    """The checkpoints that one trainer has saved or restored, each with how good its run was."""

    def __init__(self) -> None:
        self._quality: dict[Path, tuple[float, float]] = {}

    def add(self, file: File, state: State) -> None:
        self._quality[Path(file).expanduser().resolve()] = _loss_and_size(state)

    def may_replace(self, file: File, state: State) -> bool:
        """False if the file is another run's, or if this run has become much worse since then."""
        if (old := self._quality.get(Path(file).expanduser().resolve())) is None:
            return False
        loss, size = _loss_and_size(state)
        return loss <= 2 * old[0] + 0.1 and size <= 10 * old[1]


def _loss_and_size(state: State) -> tuple[float, float]:
    """The recent loss, and the largest weight, which also shows what the last step did."""
    sizes = [abs(state.weights[name]).max(initial=0) for name in state.optimizer_state]
    return float(state.history.loss[-20:].mean()) if state.step else math.inf, np.max([1, *sizes])


class Autosave:
    """Where and how often a trainer saves itself."""

    def __init__(self, path: File, seconds: float) -> None:
        self.seconds, self.last = non_negative("seconds", seconds), time.monotonic()
        self.path = check_destination(path, "safetensors")
        self.error: Exception | None = None  # of the last save

    @property
    def is_due(self) -> bool:
        return time.monotonic() - self.last >= self.seconds

    def run(self, save: Callable[[Path], object]) -> None:
        """Save. A failure is reported, and training goes on."""
        try:
            save(self.path)
            self.error = None
        except (OSError, ValueError) as error:
            self.error = error
            # `warnings.warn` would show the same message only once.
            warnings.warn_explicit(f"autosave failed: {error}", UserWarning, "dnnkit", 1)
        self.last = time.monotonic()
