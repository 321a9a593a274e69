"""A few numbers about a large array, computed on the device that holds the array.

NaN and infinity are counted, and otherwise left out: one of them would spoil every sum and scale.
"""

import math
from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

import ml_dtypes
import numpy as np

from dnnkit import backend
from dnnkit.backend import Array


@dataclass(frozen=True)
class Statistics:
    """`count` values, of which `not_finite` are NaN or infinite. The rest describes the others."""

    count: int
    not_finite: int
    mean: float
    std: float
    low: float
    high: float

    @property
    def rms(self) -> float:
        """The root of the mean square: how large a typical value is."""
        return math.hypot(self.mean, self.std)


def flat(array: Array, dtype: type = np.float64) -> Array:
    """The values in the order of their memory. Float64 can hold the square of any float32."""
    axes = sorted(range(array.ndim), key=lambda axis: -array.strides[axis])
    with np.errstate(over="ignore"):
        return backend.widen(array).transpose(axes).reshape(-1).astype(dtype, copy=False)


def fetch(numbers: list[Array]) -> np.ndarray:
    """Bring small arrays of one shape to the host together: each transfer waits for the GPU."""
    return (
        backend.to_numpy(backend.namespace(numbers[0]).stack(numbers)) if numbers else np.empty(0)
    )


def _finite(values: Array) -> Array:
    return values[backend.namespace(values).isfinite(values)]


def summarise(arrays: Mapping[str, Array]) -> dict[str, Statistics]:
    """The statistics of each array."""

    def reduce(values: Array) -> list[Array]:
        return [values.sum(), (values * values).sum(), values.min(), values.max()]

    with backend.lock, np.errstate(all="ignore"):
        reduced = fetch([number for array in arrays.values() for number in reduce(flat(array))])
        results = {}
        for (name, array), numbers in zip(arrays.items(), reduced.reshape(-1, 4), strict=True):
            kept = array.size
            if not math.isfinite(numbers[0]):  # this is rare, so they are removed only now
                values = _finite(flat(array))
                kept = values.size
                numbers = fetch(reduce(values)) if kept else np.full(4, np.nan)
            mean, square = numbers[:2] / kept
            std = np.sqrt(np.maximum(square - mean**2, 0))
            moments = map(float, (mean, std, *numbers[2:]))
            results[name] = Statistics(array.size, array.size - kept, *moments)
        return results


class Histogram(NamedTuple):
    """Counts in equal bins, the range that the bins cover, and the array's statistics."""

    counts: np.ndarray
    low: float
    high: float
    statistics: Statistics


def histogram(array: Array, bins: int) -> Histogram:
    with backend.lock:
        xp, values = backend.namespace(array), flat(array)
        statistics = summarise({"": values})[""]
        if statistics.not_finite == statistics.count:
            return Histogram(np.zeros(bins, int), -1.0, 1.0, statistics)
        low, high = statistics.low, statistics.high
        if low == high:
            low, high = low - 1, high + 1
        values = _finite(values) if statistics.not_finite else values
        places = ((values - low) * (bins / (high - low))).astype(np.int32)
        counts = xp.bincount(xp.minimum(places, bins - 1), minlength=bins)
        return Histogram(backend.to_numpy(counts), low, high, statistics)


@dataclass(frozen=True)
class Exponents:
    """How many values lie between each power of two and the next: `counts[i]` from 2^POWERS[i]."""

    POWERS = np.arange(-126, 128)

    counts: np.ndarray
    not_finite: int

    def underflow(self, dtype: str, *, by_size: bool = False) -> float:
        """The fraction of the non-zero values that this format would round to zero.

        `by_size` weighs each by its magnitude, so that losing negligible ones counts for little.
        """
        weights = self.counts * 2.0**self.POWERS if by_size else self.counts
        lost = representable(dtype)[0] - 1 > self.POWERS  # below half of the smallest number
        return float(weights[lost].sum() / (weights.sum() or 1))

    def overflow(self, dtype: str) -> float:
        """The fraction of the non-zero values that are too large for this format, or not finite."""
        lost = self.counts[representable(dtype)[1] <= self.POWERS].sum() + self.not_finite
        return float(lost / (self.counts.sum() + self.not_finite or 1))

    def __add__(self, other: "Exponents") -> "Exponents":
        return Exponents(self.counts + other.counts, self.not_finite + other.not_finite)


def representable(dtype: str) -> tuple[int, int]:
    """The powers of two between which a format has numbers: (−24, 16) for float16."""
    limits = ml_dtypes.finfo(dtype)
    return limits.minexp - limits.nmant, limits.maxexp


def count_exponents(arrays: Mapping[str, Array]) -> dict[str, Exponents]:
    """A float32 is a sign, eight bits of exponent and 23 of fraction: count those eight bits."""

    def count(array: Array) -> Array:
        bits = flat(array, np.float32).view(np.int32)
        return backend.namespace(bits).bincount((bits >> 23) & 0xFF, minlength=256)

    with backend.lock:
        rows = fetch([count(array) for array in arrays.values()])
    # Exponent 0 is zero and the few numbers next to it, and 255 for NaN and infinity.
    return {n: Exponents(row[1:255], int(row[255])) for n, row in zip(arrays, rows, strict=True)}


class Condenser:
    """Turns a curve of one value a step into at most `most` points, however long it grows.

    A point covers a power of two of steps, so that a growing curve does not flicker, and so that
    only the points at its end must be computed again.
    """

    def __init__(self, most: int) -> None:
        self.most, self.width = most, 0
        self.complete = np.empty((4, 0))

    def __call__(self, values: np.ndarray) -> np.ndarray:
        """Four rows: each point's last step, its mean, its least value and its greatest."""
        width = 1 << max(math.ceil(len(values) / self.most) - 1, 0).bit_length()
        if width != self.width:
            self.width, self.complete = width, np.empty((4, 0))
        starts = np.arange(self.complete.shape[1] * width, len(values), width)
        ends = np.minimum(starts + width, len(values))
        total, low, high = (each.reduceat(values, starts) for each in (np.add, np.fmin, np.fmax))
        points = np.hstack([self.complete, [ends, total / (ends - starts), low, high]])
        self.complete = points[:, : len(values) // width]
        return points
