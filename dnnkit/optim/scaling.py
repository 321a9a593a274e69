"""Loss scaling: move gradients into float16's range, and divide them again before the update.

Float16 rounds to zero below 3e-8, and overflows above 65,504. Multiplying the loss multiplies every
gradient by the same factor. The best factor is the largest that does not overflow. A dynamic scale
searches for it: it halves after an overflow, and doubles after many steps without one.
"""

import math
import numbers
from dataclasses import dataclass

GROWTH_INTERVAL = 2000  # a dynamic scale doubles after this many good steps in a row
_FIRST, SMALLEST = 2.0**16, 2.0**-16


@dataclass
class LossScale:
    setting: float | str  # a number, "dynamic", or "auto": dynamic for float16, and otherwise 1
    precision: str
    value: float
    dynamic: bool
    good_steps: int = 0  # since the value last changed

    @classmethod
    def of(cls, setting: float | str, precision: str) -> "LossScale":
        if setting == "dynamic" or (setting == "auto" and precision == "float16"):
            return cls(setting, precision, _FIRST, dynamic=True)
        if setting == "auto":
            return cls(setting, precision, 1.0, dynamic=False)
        if not isinstance(setting, numbers.Real) or not 0 < setting < math.inf:
            raise ValueError(f'loss_scale must be "auto", "dynamic" or above 0, not {setting!r}')
        return cls(setting, precision, float(setting), dynamic=False)

    @property
    def may_overflow(self) -> bool:
        """Whether this scale can be the cause of gradients that are not finite."""
        return self.value > SMALLEST if self.dynamic else self.precision == "float16"

    def adjust(self, overflowed: bool) -> None:
        """Change a dynamic scale after a step."""
        self.good_steps = 0 if overflowed else self.good_steps + 1
        if overflowed or self.good_steps >= GROWTH_INTERVAL:
            self.value, self.good_steps = self.value * (0.5 if overflowed else 2), 0
