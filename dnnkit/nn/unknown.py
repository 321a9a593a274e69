"""Sizes that are not known yet, so that shapes can be checked before there is any input."""

from dataclasses import dataclass, field
from typing import Any


@dataclass
class Variable:
    value: int | None = None


@dataclass(eq=False)
class Unknown:
    """The size n + `offset`. A layer's `output_shape` runs on it, and finds only certain mistakes.

    `output_shape` raises an error when a comparison is true, so a comparison is true only if it
    must be. After `size != 3` has been false, the size is known to be 3. Adding or subtracting a
    number changes the offset, and any other arithmetic gives a new unknown.
    """

    n: Variable = field(default_factory=Variable)
    offset: int = 0

    @property
    def value(self) -> int | None:
        return None if self.n.value is None else self.n.value + self.offset

    def __ne__(self, other: Any) -> bool:
        if isinstance(other, Unknown):
            if other.n is self.n:
                return self.offset != other.offset
            other = other.value
        if self.value is None and other is not None:
            self.n.value = other - self.offset
        return other is not None and self.value != other

    def __add__(self, other: Any) -> "Unknown":
        return Unknown(self.n, self.offset + other) if isinstance(other, int) else Unknown()

    def __sub__(self, other: Any) -> "Unknown":
        return self + -other if isinstance(other, int) else Unknown()

    def __mul__(self, other: Any) -> "Unknown":
        return self if other == 1 else Unknown()

    def _anything(self, *_: object) -> "Unknown":
        return Unknown()

    def _never(self, _: object) -> bool:
        return False

    __radd__ = __add__
    __rmul__ = __floordiv__ = __mul__
    __rsub__ = __mod__ = __floor__ = _anything
    __lt__ = __le__ = __gt__ = __ge__ = _never

    def __repr__(self) -> str:
        if self.value is not None:
            return str(self.value)
        return f"?{self.offset:+}" if self.offset else "?"


def unknown_shape(rank: int) -> tuple[Any, ...]:
    return tuple(Unknown() for _ in range(rank))
