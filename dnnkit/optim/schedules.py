"""A schedule is any function from the epoch, fraction included, to a multiple of the rate.

>>> CosineDecay(epochs=10)(5.0)
0.5
"""

import itertools
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import TypeAlias

import numpy as np

from dnnkit._util.checks import non_negative

Schedule: TypeAlias = Callable[[float], float]


@dataclass(frozen=True)
class StepDecay:
    """Multiply the rate by `gamma` after every `epochs` epochs."""

    epochs: float
    gamma: float = 0.1

    def __post_init__(self) -> None:
        _check_length(self.epochs)
        non_negative("gamma", self.gamma)

    def __call__(self, epoch: float) -> float:
        return self.gamma ** (epoch // self.epochs)


@dataclass(frozen=True)
class CosineDecay:
    """Fall from 1 to `final` along half a cosine wave in `epochs` epochs, and stay there."""

    epochs: float
    final: float = 0.0

    def __post_init__(self) -> None:
        _check_length(self.epochs)
        non_negative("final", self.final)

    def __call__(self, epoch: float) -> float:
        wave = (1 + math.cos(math.pi * min(epoch / self.epochs, 1))) / 2
        return self.final + (1 - self.final) * wave


@dataclass(frozen=True)
class PiecewiseLinear:
    """Straight lines between points: `PiecewiseLinear([0, 5, 24], [0, 1, 0])` rises, then falls."""

    epochs: Sequence[float]
    factors: Sequence[float]

    def __post_init__(self) -> None:
        for name in ("epochs", "factors"):
            object.__setattr__(
                self, name, tuple(non_negative(name, v) for v in getattr(self, name))
            )
        rising = all(a < b for a, b in itertools.pairwise(self.epochs))
        if not (rising and 0 < len(self.epochs) == len(self.factors)):
            raise ValueError(f"{self} needs rising epochs, and a factor for each")

    def __call__(self, epoch: float) -> float:
        return float(np.interp(epoch, self.epochs, self.factors))


def _check_length(epochs: float) -> None:
    if not non_negative("epochs", epochs):
        raise ValueError("a schedule's epochs must be above 0")
