"""Checks of the numbers that users pass. Each returns the number, or says what it should be."""

import math
import numbers
import operator
from typing import Any


def whole(name: str, value: Any, least: int = 1) -> int:
    if isinstance(value, bool) or not hasattr(value, "__index__") or value < least:
        raise ValueError(f"{name} must be a whole number, at least {least}, not {value!r}")
    return operator.index(value)


def fraction(name: str, value: Any) -> float:
    if not isinstance(value, numbers.Real) or not 0 <= float(value) <= 1:
        raise ValueError(f"{name} must be a number from 0 to 1, not {value!r}")
    return float(value)


def checked(name: str, value: float, below: float = math.inf) -> float:
    if not isinstance(value, numbers.Real) or not 0 <= value < below:
        limit = f" and below {below}" if below < math.inf else ""
        raise ValueError(f"{name} must be a number, at least 0{limit}, not {value!r}")
    return float(value)
