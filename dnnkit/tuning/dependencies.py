"""What a user's function depends on, so that Find notices when one of its helpers is redefined.

Running a cell again makes new function objects. So it is enough to list the objects that the
function can reach by name, and to compare two such lists by identity.
"""

import dis
import functools
import inspect
import sys
import types
from collections.abc import Iterator
from typing import Any

_LIBRARIES = {"dnnkit", "numpy", "cupy", *sys.stdlib_module_names}
_MEMBERS = (bool, int, float, str, tuple, classmethod, property)  # watched, although not callable


def dependencies(*roots: object) -> list[object]:
    """The roots, and the code, helpers, classes and constants that they use at any depth."""
    found, visited = list(roots), set()
    for value in found:  # The list grows during the loop.
        if id(value) not in visited:
            visited.add(id(value))
            found += _used_by(value)
    return found


def is_users(value: Any) -> bool:
    """Whether a function, class or module is the user's own, and not part of a library."""
    name = value.__name__ if isinstance(value, types.ModuleType) else value.__module__ or ""
    file = getattr(sys.modules.get(name), "__file__", None) or ""
    is_installed = "site-packages" in file or "dist-packages" in file
    return name == "__main__" or not (is_installed or name.partition(".")[0] in _LIBRARIES)


def _used_by(value: Any) -> Iterator[object]:
    if isinstance(value, types.FunctionType):
        yield getattr(value, "__wrapped__", None)
        if is_users(value):
            yield from _used_by_function(value)
    elif isinstance(value, types.ModuleType | type):
        if is_users(value):
            members = list(vars(value).values())
            yield from (each for each in members if callable(each) or isinstance(each, _MEMBERS))
            yield from getattr(value, "__bases__", ())
    elif isinstance(value, functools.partial):
        yield from (value.func, *value.args, *value.keywords.values())
    elif isinstance(value, types.MethodType | staticmethod | classmethod):
        yield from (value.__func__, getattr(value, "__self__", None))
    elif isinstance(value, property):
        yield value.fget
    elif isinstance(value, list | tuple | dict):  # Its data may change at every call.
        yield from filter(callable, list(value.values() if isinstance(value, dict) else value))
    else:  # An object's data may change at every call too, so only its code counts.
        yield from (type(value), inspect.getattr_static(value, "__wrapped__", None))
        if is_users(type(value)):
            yield from filter(callable, list(getattr(value, "__dict__", {}).values()))


def _used_by_function(function: types.FunctionType) -> Iterator[object]:
    code = function.__code__
    yield code
    yield from (*(function.__defaults__ or ()), *(function.__kwdefaults__ or {}).values())
    read, assigned = _names(code)
    # A variable that the function assigns, such as a counter, is its state and not its source.
    yield from (function.__globals__.get(name) for name in sorted(read - assigned))
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        if name not in assigned and cell != types.CellType():  # An empty cell has no value yet.
            yield cell.cell_contents


@functools.lru_cache(maxsize=1024)
def _names(code: types.CodeType) -> tuple[set[str], set[str]]:
    """The global names that the code reads, and the global and enclosing names that it assigns."""
    instructions = list(dis.get_instructions(code))
    read = {i.argval for i in instructions if i.opname in ("LOAD_GLOBAL", "LOAD_NAME")}
    assigned = {i.argval for i in instructions if i.opname in ("STORE_GLOBAL", "STORE_DEREF")}
    for inner in code.co_consts:
        if isinstance(inner, types.CodeType):  # a nested function or a comprehension
            inner_read, inner_assigned = _names(inner)
            read, assigned = read | inner_read, assigned | inner_assigned
    return read, assigned
