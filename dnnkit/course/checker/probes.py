"""Probes: small inputs, chosen so that a mistake cannot hide."""

from typing import Any

import numpy as np


class Probe:
    """The arguments of a function; or the inputs of a layer, and its constructor's `settings`.

    With `training=False` a layer runs in inference, and forward only. `edge=True` marks ties and
    extreme values: they must be passed, but help to name a mistake only if nothing else fails.
    `needs` names something that the inputs demand, so that it can be skipped as a setting can.
    """

    def __init__(
        self,
        *inputs: Any,
        training: bool = True,
        edge: bool = False,
        needs: str = "",
        **settings: Any,
    ) -> None:
        self.inputs, self.settings = inputs, settings
        self.training, self.edge, self.needs = training, edge, needs

    def build(self, kind: type) -> Any:
        """A layer of this class, with the probe's settings."""
        return kind(**self.settings)

    @property
    def features(self) -> set[str]:
        """What a solution must support to pass this probe."""
        return {*self.settings, self.needs, "" if self.training else "inference"} - {""}


def numbers(rng: np.random.Generator, *shape: int) -> np.ndarray:
    """Random numbers that can be checked by hand: short, of either sign, all different, none zero.

    >>> numbers(np.random.default_rng(0), 2, 3).shape
    (2, 3)
    """
    count = int(np.prod(shape))
    ticks = 10  # in a unit; a large array needs more decimals to have no two alike
    while 3 * ticks < count:
        ticks *= 10
    sizes = rng.choice(3 * ticks, count, replace=False) + 1
    return (sizes * rng.choice([-1, 1], count) / ticks).reshape(shape)
