"""A size that is not known yet, so that shapes can be checked before there is any input."""

from typing import Any


class Unknown:
    """Arithmetic on it gives it back, and no comparison with it holds, not even `!=`.

    Shape rules complain only when a comparison holds, so they find just the certain mistakes.
    """

    def _same(self, *_: object) -> "Unknown":
        return self

    def _false(self, _: object) -> bool:
        return False

    __add__ = __radd__ = __sub__ = __rsub__ = __mul__ = __rmul__ = _same
    __floordiv__ = __mod__ = __floor__ = _same
    __lt__ = __le__ = __gt__ = __ge__ = __ne__ = _false  # type: ignore[assignment]

    def __repr__(self) -> str:
        return "?"


UNKNOWN: Any = Unknown()
