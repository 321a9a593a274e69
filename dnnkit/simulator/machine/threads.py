"""The threads of a launch, sets of them, and variables that hold a value for each thread."""

import math
from dataclasses import dataclass
from functools import cached_property
from typing import Any, TypeAlias

import numpy as np

from dnnkit.simulator.faults import Dim3

Values: TypeAlias = Any
"""An array with a value for each active thread, or one NumPy scalar if all have the same value."""

WARP = 32


@dataclass(frozen=True)
class Launch:
    """A grid of blocks. Threads have ids across the grid, and each block starts a new warp."""

    grid: Dim3
    block: Dim3
    shared_mem: int = 0

    @cached_property
    def blocks(self) -> int:
        return math.prod(self.grid)

    @cached_property
    def block_size(self) -> int:
        return math.prod(self.block)

    @cached_property
    def stride(self) -> int:
        """The distance between the ids of two blocks: the block size, rounded up to whole warps."""
        return self.block_size + -self.block_size % WARP

    def indices(self, ids: Values) -> tuple[Any, Any]:
        """The (x, y, z) of `blockIdx` and of `threadIdx` for these thread ids."""
        block, thread = np.divmod(ids, self.stride)
        return (
            np.unravel_index(block, self.grid, order="F"),
            np.unravel_index(thread, self.block, order="F"),
        )

    def name(self, id: int) -> str:
        """For example "thread (3, 1) of block 2". Dimensions that are not used are left out."""

        def text(index: Dim3, sizes: Dim3) -> str:
            used = 3 if sizes[2] > 1 else 2 if sizes[1] > 1 else 1
            return str(index[0]) if used == 1 else str(tuple(map(int, index[:used])))

        block, thread = self.indices(id)
        return f"thread {text(thread, self.block)} of block {text(block, self.grid)}"


class Threads:
    """A set of threads, as their sorted ids. It never changes."""

    def __init__(self, ids: np.ndarray) -> None:
        self.ids = ids
        self._positions: dict[Threads, np.ndarray] = {}

    def __len__(self) -> int:
        return len(self.ids)

    def each(self, values: Values) -> np.ndarray:
        """`values` as an array with an element for each thread."""
        return values if values.ndim else np.full(len(self.ids), values)

    def where(self, condition: Values) -> "Threads":
        """The threads for which `condition` is true."""
        if not condition.ndim:
            return self if condition else NOBODY
        count = np.count_nonzero(condition)
        return self if count == len(self.ids) else Threads(self.ids[condition]) if count else NOBODY

    def join(self, parts: "list[Threads]") -> "Threads":
        """The union of `parts`, which are subsets of this set that do not overlap."""
        parts = [part for part in parts if part]
        if sum(map(len, parts)) == len(self.ids):
            return self
        if len(parts) <= 1:
            return parts[0] if parts else NOBODY
        return Threads(np.sort(np.concatenate([part.ids for part in parts])))

    def positions_in(self, larger: "Threads") -> np.ndarray:
        if larger not in self._positions:
            self._positions[larger] = np.searchsorted(larger.ids, self.ids)
        return self._positions[larger]


NOBODY = Threads(np.empty(0, np.int64))


class PerThread:
    """A value for each thread of `owner`, which any subset of them can read and write."""

    def __init__(self, owner: Threads, values: Values) -> None:
        self.owner, self.values = owner, values
        self._private = False  # true when nothing else refers to the array, so it may be changed

    def read(self, threads: Threads) -> Values:
        if threads is self.owner or not self.values.ndim:
            self._private = False
            return self.values
        return self.values[threads.positions_in(self.owner)]

    def write(self, threads: Threads, values: Values) -> None:
        if threads is self.owner:
            self.values, self._private = values, False
            return
        if not self._private:
            self.values, self._private = self.owner.each(self.values).copy(), True
        self.values[threads.positions_in(self.owner)] = values
