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


def dotted_name(thing: Any) -> str:
    """The full name of a module, class or function, as its frames will give it."""
    if isinstance(thing, str):
        return thing
    if inspect.ismodule(thing):
        return thing.__name__
    thing = inspect.unwrap(thing)
    if inspect.isfunction(thing):
        return f"{thing.__globals__.get('__name__')}.{thing.__code__.co_qualname}"
    if inspect.isclass(thing):
        return f"{thing.__module__}.{thing.__qualname__}"
    raise TypeError(
        "only modules, and classes and functions written in Python, can be forbidden: "
        f"not {thing!r}"
    )


@contextlib.contextmanager
def watch(forbidden: Iterable[str], calls: list[str]) -> Iterator[None]:
    """Add to `calls` each function called in this block that is, or lies in, a forbidden thing."""
    prefixes = tuple(f"{name}." for name in forbidden)

    def notice(frame: FrameType, event: str, _: Any) -> None:
        if event == "call":
            name = f"{frame.f_globals.get('__name__')}.{frame.f_code.co_qualname}"
            if f"{name}.".startswith(prefixes):
                calls.append(name)

    before = sys.getprofile()
    sys.setprofile(notice if prefixes else before)
    try:
        yield
    finally:
        sys.setprofile(before)
