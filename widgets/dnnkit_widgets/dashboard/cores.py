"""Leaving the browser a core.

BLAS splits a product evenly among as many threads as there are cores, and waits for the slowest.
If the browser has taken one of those cores, every product waits for the browser.
"""

import contextlib
import functools
import os
from typing import Any

from threadpoolctl import ThreadpoolController

from dnnkit.training import Trainer


@functools.cache
def _blas() -> ThreadpoolController:
    return ThreadpoolController().select(user_api="blas")


def one_spared(trainer: Trainer) -> contextlib.AbstractContextManager[Any]:
    """A deterministic run keeps its threads: another number of them may round differently."""
    if trainer.device != "cpu" or trainer.deterministic:
        return contextlib.nullcontext()
    allowed = [library.num_threads for library in _blas().lib_controllers]
    return _blas().limit(limits=max(min([(os.cpu_count() or 1) - 1, *allowed]), 1))
