"""Whether a solution is the student's own, or hands the work to the library.

This keeps honest people honest. It is no sandbox: the student's code runs in this process.
"""

import contextlib
import inspect
import sys
from collections.abc import Iterable, Iterator
from types import FrameType
from typing import Any

from dnnkit.nn.layer import is_built_in


def inherits(kind: type, method: str) -> bool:
    """Whether the class leaves this method to the library."""
    definer = next((base for base in kind.__mro__ if method in vars(base)), None)
    return definer is None or is_built_in(definer)


class Forbidden:
    """Functions, and everything inside some modules and classes, which may be given by name."""

    def __init__(self, things: Iterable[Any] = ()) -> None:
        self._codes: set[int] = set()  # by identity: two functions with one text have equal code
        self._prefixes: tuple[str, ...] = ()
        for thing in things:
            if inspect.isclass(thing):
                self._prefixes += (f"{thing.__module__}.{thing.__qualname__}.",)
            elif isinstance(thing, str) or inspect.ismodule(thing):
                self._prefixes += (f"{getattr(thing, '__name__', thing)}.",)
            elif code := getattr(inspect.unwrap(thing), "__code__", None):
                self._codes.add(id(code))
            else:
                raise TypeError(f"{thing!r} cannot be forbidden: it is not written in Python")

    @contextlib.contextmanager
    def watch(self, calls: list[str]) -> Iterator[None]:
        """Add to `calls` the name of each forbidden function that is called in this block."""

        def notice(frame: FrameType, event: str, _: Any) -> None:
            if event == "call":
                name = f"{frame.f_globals.get('__name__')}.{frame.f_code.co_qualname}"
                if id(frame.f_code) in self._codes or f"{name}.".startswith(self._prefixes):
                    calls.append(name)

        before = sys.getprofile()
        sys.setprofile(notice)
        try:
            yield
        finally:
            sys.setprofile(before)
