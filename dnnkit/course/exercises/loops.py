"""The mistake of a `return` that is indented inside a loop."""

import itertools
from collections.abc import Callable
from functools import partial

import numpy as np

from dnnkit.backend import Array
from dnnkit.course.checker.catalogue import Exercise

EARLY_RETURN = (
    "Your result has only what the first iteration of a loop computes. Check that "
    "`return` is not indented inside the loop."
)


def add_early_return(
    exercise: Exercise, result: str, compute: Callable[..., Array], axes: int = 4
) -> None:
    """Add the mistake, for every range of axes whose loops stop after one iteration.

    `compute` names its values as any mistake does. It also gets `first`, a function that keeps only
    the elements of an array that such loops would reach.
    """
    for start, stop in itertools.combinations(range(axes + 1), 2):
        first = partial(_first, start=start, stop=stop)
        exercise.mistake(EARLY_RETURN, of=result)(partial(compute, first=first))


def _first(array: Array, start: int, stop: int) -> Array:
    index = tuple(0 if start <= axis < stop else slice(None) for axis in range(array.ndim))
    kept = np.zeros_like(array)
    kept[index] = array[index]
    return kept
