"""Calls a compiled kernel, on one thread or on several. spinning.py has the helpers' side."""

import ctypes
import functools
import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from dnnkit.backend.locking import lock
from dnnkit.kernels import compiled, threads

JOB_LENGTH = 20  # a kernel's address, and room for the most arguments that one has

_Job: Any = ctypes.c_char_p * JOB_LENGTH  # each holds 64 bits: a number, or the address of bytes

# A spinning helper starts at once, so a kernel is divided as if it were so many times larger.
CHEAPER = 4


def call(name: str, parts: Sequence[Sequence[int | bytes]], *shared: int | np.ndarray) -> None:
    """Run a kernel on a thread for each part. Its arguments are `shared`, and then that part.

    An array is passed as its address, so it must be dense. So are bytes.
    """
    values = [a.ctypes.data if isinstance(a, np.ndarray) else a for a in shared]
    jobs = [_Job(compiled.address_of(name), *values, *part) for part in parts]
    with lock:  # a helper has only one mailbox
        helpers = threads.helpers(len(jobs) - 1)
        for helper in helpers:
            if not helper.spinning and helper.jobs.empty():
                arguments = map(ctypes.byref, (helper.mailbox, helper.spinning, _yielding()))
                helper.jobs.put(functools.partial(_function("spin", 3), *arguments))
        mailboxes = _addresses([helper.mailbox for helper in helpers])
        _function("fork_and_join", 4)(_addresses(jobs), mailboxes, len(helpers), _yielding())


def _addresses(things: Sequence[Any]) -> Any:
    return (ctypes.c_void_p * len(things))(*map(ctypes.addressof, things))


@functools.cache
def _function(name: str, arguments: int) -> Any:
    """ctypes releases the GIL while it runs."""
    return ctypes.CFUNCTYPE(None, *[ctypes.c_void_p] * arguments)(compiled.address_of(name))


@functools.cache
def _yielding() -> Any:
    if sys.platform == "win32":
        function = ctypes.windll.kernel32.SwitchToThread
    else:
        function = ctypes.CDLL(None).sched_yield
    return _Job(ctypes.cast(function, ctypes.c_void_p).value)
