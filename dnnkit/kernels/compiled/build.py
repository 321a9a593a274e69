"""Compile the CPU's loops with Numba. Only a separate process imports this file."""

import importlib
import inspect
import os
import sys
from collections.abc import Callable
from typing import Any

import llvmlite.binding as llvm
import numba

from dnnkit.kernels import compiled

# A sum may be reordered, which lets Numba vectorise it. NaN and infinity keep their meaning.
_OPTIONS = {"fastmath": {"reassoc", "contract"}, "error_model": "numpy", "forceinline": True}
_modules: list[Any] = []

inline: Any = numba.njit(no_cpython_wrapper=True, no_cfunc_wrapper=True, **_OPTIONS)


def kernel(function: Callable[..., None]) -> Callable[..., None]:
    """Compile a function for the types in its annotations. `calls.call` runs it by its name."""
    kinds = [each.annotation for each in inspect.signature(function).parameters.values()]
    result = numba.cfunc(numba.void(*(numba.int64 if k is int else k for k in kinds)), **_OPTIONS)(
        function
    )
    module = llvm.parse_assembly(result.inspect_llvm())
    if "call " in "".join(line for line in str(module).splitlines() if "@numba_" in line):
        raise TypeError(f"{function.__name__} can raise an error, so it would need Numba to run")
    module.get_function(result.native_name).name = f"dnnkit_{function.__name__}"
    _modules.append(module)
    return function


def main() -> None:
    """Write the machine code of all kernels to standard output, as one object file."""
    if hasattr(os, "nice"):
        os.nice(5)  # training and the notebook come first
    for name in compiled.SOURCES:
        importlib.import_module(name)
    first, *others = _modules
    for other in others:
        first.link_in(other)
    sys.stdout.buffer.write(compiled.target_machine().emit_object(first))
