"""Loss scaling: lift gradients into float16's range, and divide again before the update.

Float16 rounds to zero below 3e-8 and overflows above 65,504. Multiplying the loss multiplies every
gradient alike. The best factor is the largest that does not overflow, so a dynamic scale feels for
it: halve and skip the step on overflow, and double after a long run without one.
"""

import math
import numbers
from dataclasses import dataclass

GROWTH_INTERVAL = 2000  # good steps in a row, after which a dynamic scale doubles
_FIRST, SMALLEST = 2.0**16, 2.0**-16


@dataclass
class LossScale:
    value: float
    dynamic: bool
    streak: int = 0  # good steps since the value last changed

    @classmethod
    def of(cls, setting: float | str, float16: bool) -> "LossScale":
        """From a number, "dynamic", or "auto": dynamic for float16, and otherwise 1."""
        if setting == "dynamic" or (setting == "auto" and float16):
            return cls(_FIRST, dynamic=True)
        if setting == "auto":
            return cls(1.0, dynamic=False)
        if not isinstance(setting, numbers.Real) or not 0 < setting < math.inf:
            raise ValueError(f'loss_scale must be "auto", "dynamic" or above 0, not {setting!r}')
        return cls(float(setting), dynamic=False)

    def forgives(self, float16: bool) -> bool:
        """Whether gradients that are not finite may be the scale's fault."""
        return self.value > SMALLEST if self.dynamic else float16

    def after_step(self, overflowed: bool) -> None:
        self.streak = 0 if overflowed else self.streak + 1
        if self.dynamic and (overflowed or self.streak >= GROWTH_INTERVAL):
            self.value, self.streak = self.value * (0.5 if overflowed else 2), 0
