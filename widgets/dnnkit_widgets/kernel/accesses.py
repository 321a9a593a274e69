"""A trace's accesses as one table, with a row for each thread's part in each access."""

import numpy as np

from dnnkit.simulator import Trace
from dnnkit.simulator.machine.arrays import Array

BITS = {"read": 1, "write": 2, "atomic": 4}  # a cell can have several


class AccessTable:
    """Each attribute is a column. A choice of rows is an array of bools."""

    def __init__(self, trace: Trace) -> None:
        accesses = trace.accesses or []
        sizes = [len(access.threads) for access in accesses]

        def column(values: list) -> np.ndarray:
            if not any(map(np.ndim, values)):
                return np.repeat(np.array(values, np.int32), sizes)
            parts = map(np.broadcast_to, values, sizes)
            return np.concatenate(list(parts), dtype=np.int32)

        numbers: dict[Array, int] = {array: i for i, array in enumerate(trace.arrays)}
        self.access = column(list(range(len(accesses))))
        self.array = column([numbers[a.array] for a in accesses])
        self.line = column([a.line for a in accesses])
        self.bits = column([BITS[a.kind] for a in accesses])
        self.thread = column([a.threads for a in accesses])
        self.barriers = column([a.barriers for a in accesses])
        self.first = column([a.offsets // a.array.itemsize for a in accesses])  # element
        self.count = column([max(1, a.size // a.array.itemsize) for a in accesses])  # of elements

    def by_element(self, rows: np.ndarray, size: int) -> np.ndarray:
        """For each element of an array, the bits of what these rows do to it."""
        first, count, bits = self.first[rows], self.count[rows], self.bits[rows]
        done = np.zeros(size, np.uint8)
        for k in range(count.max(initial=0)):
            done |= combine(first[count > k] + k, bits[count > k], size)
        return done


def combine(places: np.ndarray, bits: np.ndarray, size: int) -> np.ndarray:
    """An array of `size` elements, each with all the bits that are listed for its place."""
    done = np.zeros(size, np.uint8)
    for bit in BITS.values():
        done[places[(bits == bit) & (places < size)]] |= bit
    return done
