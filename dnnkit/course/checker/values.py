"""How the checker stores results, and when two results count as equal."""

from typing import Any, TypeAlias

import numpy as np

from dnnkit import backend
from dnnkit.backend import dtypes

Value: TypeAlias = Any
"""A NumPy array, or a tuple of values."""

TOLERANCE = dtypes.TOLERANCE[dtypes.FLOAT32]  # a solution may do its arithmetic in float32


def snapshot(result: Any) -> Value:
    """Return a NumPy copy of a result, so that later changes do not affect it."""
    if not isinstance(result, tuple | list):
        return np.array(backend.to_numpy(result))
    items = tuple(map(snapshot, result))
    return items if any(isinstance(v, tuple) or v.ndim for v in items) else np.array(items)


def is_numeric(array: np.ndarray) -> bool:
    return array.dtype.kind in "biufc" or array.dtype in dtypes.FLOATS


def exact(array: np.ndarray) -> np.ndarray:
    """Return the numbers as float64 or complex128, in which they can be subtracted."""
    return array.astype(complex if array.dtype.kind == "c" else float)


def wrong_places(
    actual: np.ndarray, expected: np.ndarray, tolerance: float | None, margin: float = 1
) -> np.ndarray:
    """Return a mask of where two arrays differ by more than rounding. Integers must be equal."""
    if not (is_numeric(actual) and is_numeric(expected)):
        return np.asarray(actual.astype(object) != expected.astype(object))
    if tolerance is None:
        whole = expected.dtype.kind in "biu"
        tolerance = 0 if whole else max(TOLERANCE, dtypes.TOLERANCE.get(expected.dtype, 0))
    actual, expected = exact(actual), exact(expected)
    largest = abs(expected[np.isfinite(expected)]).max(initial=0)
    scale = largest if largest > 1e-12 else 1  # all zeros, apart from rounding
    return ~np.isclose(actual, expected, rtol=0, atol=margin * tolerance * scale, equal_nan=True)


def same_form(actual: Value, expected: Value) -> bool:
    if isinstance(expected, tuple) != isinstance(actual, tuple):
        return False
    if isinstance(expected, tuple):
        return len(actual) == len(expected) and all(map(same_form, actual, expected))
    return actual.shape == expected.shape and is_numeric(actual) == is_numeric(expected)


def agree(actual: Value, expected: Value, tolerance: float | None, margin: float = 1) -> bool:
    """Return whether two results are equal, within `margin` times the tolerance."""
    if not same_form(actual, expected):
        return False
    if isinstance(expected, tuple):
        return all(agree(a, e, tolerance, margin) for a, e in zip(actual, expected, strict=True))
    return not wrong_places(actual, expected, tolerance, margin).any()


def unchanged(array: Any, original: np.ndarray) -> bool:
    """Return whether an array has its original values, apart from rounding as in x + h − h."""
    tolerance = np.finfo(original.dtype).eps ** 0.75 if original.dtype.kind == "f" else 0
    return agree(snapshot(array), original, float(tolerance))
