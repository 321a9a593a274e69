"""Running a student's code so that it is repeatable, and does not affect the notebook."""

import io
import itertools
import random
import warnings
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager, redirect_stderr, redirect_stdout
from typing import Any

import numpy as np

from dnnkit.backend.random import initial_weights, stream


@contextmanager
def isolated(
    printed: io.StringIO | None = None, generators: Iterable[np.random.Generator] = ()
) -> Iterator[None]:
    """Send output to `printed`, hide warnings, and draw the same random numbers every time.

    Afterwards the global random generators, and `generators`, have their earlier state again.
    """
    printed = printed or io.StringIO()
    default_rng, seeds = np.random.default_rng, itertools.count(1)

    def seeded_rng(seed: Any = None) -> np.random.Generator:
        return default_rng(next(seeds) if seed is None else seed)

    with (
        redirect_stdout(printed),
        redirect_stderr(printed),
        warnings.catch_warnings(action="ignore"),
        np.errstate(all="ignore"),
        stream(0),
        ExitStack() as restore,
    ):
        for generator in (initial_weights, *generators):
            bits = generator.bit_generator
            restore.callback(setattr, bits, "state", bits.state)
        restore.callback(random.setstate, random.getstate())
        restore.callback(np.random.set_state, np.random.get_state())  # noqa: NPY002
        restore.callback(setattr, np.random, "default_rng", default_rng)
        random.seed(0)
        np.random.seed(0)  # noqa: NPY002
        np.random.default_rng = seeded_rng
        yield
