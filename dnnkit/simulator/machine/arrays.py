"""The arrays that pointers point into, and what is remembered about their bytes.

An address is an integer. Its high bits are the number of an array, and its low bits are an offset.
Arrays lie very far apart, so an index that is out of bounds does not reach another array.
"""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from dnnkit.simulator.datatypes import Type

OFFSET_BITS = 48
ORIGIN = 1 << (OFFSET_BITS - 1)  # the low bits of the address of an array's first byte


class Storage:
    """Bytes, divided into cells. A cell is as large as the smallest number accessed so far."""

    def __init__(self, data: np.ndarray, is_set: bool) -> None:
        self.data, self.is_set = data, is_set
        self.cell_size = 8
        self._records: dict[str, np.ndarray] = {}

    def view(self, type: Type) -> np.ndarray:
        """An array whose element i is the value of `type` that starts at byte `i * type.align`."""
        count = (len(self.data) - type.size) // type.align + 1
        return np.ndarray(count, type.dtype, self.data, strides=type.align)

    def cells(self, positions: np.ndarray, type: Type) -> list[np.ndarray]:
        """The cells of the values at these byte positions: an array for each part of a value."""
        smallest = min(scalar.size for _, scalar in type.scalars)
        if smallest < self.cell_size:
            parts, self.cell_size = self.cell_size // smallest, smallest
            self._records = {name: old.repeat(parts) for name, old in self._records.items()}
        first = positions // self.cell_size
        return [
            first + byte // self.cell_size if byte else first
            for offset, scalar in type.scalars
            for byte in range(offset, offset + scalar.size, self.cell_size)
        ]

    def has(self, name: str) -> bool:
        return name in self._records

    def record(self, name: str, dtype: type = np.int64) -> np.ndarray:
        """An array with an entry for each cell. It starts as zeros."""
        if name not in self._records:
            self._records[name] = np.zeros(len(self.data) // self.cell_size, dtype)
        return self._records[name]


def pitch(nbytes: int) -> int:
    """The bytes from one block's or thread's copy of an array to the next copy."""
    return nbytes + -nbytes % 16


@dataclass(frozen=True)
class Array:
    """An argument or a declared array. `space` is "global", "shared", "local" or "constant"."""

    name: str
    space: str
    shape: tuple[int, ...]
    itemsize: int
    nbytes: int
    start: int = 0  # where it begins in its storage, which arguments that overlap have in common
    restrict: bool = False

    def label(self, index: int) -> str:
        """An element as a kernel would write it: `x[70]` or `tile[4][6]`."""
        if self.space == "global":
            return f"{self.name}[{index}]"
        subscripts = []
        for size in self.shape[:0:-1]:
            index, last = divmod(index, size)
            subscripts.append(last)
        return self.name + "".join(f"[{i}]" for i in [index, *subscripts[::-1]][: len(self.shape)])


@dataclass(eq=False)
class Allocation:
    """An array with its bytes. A shared array has a copy for each block, a local one per thread."""

    array: Array
    storage: Storage
    is_written: bool = False
    in_registers: dict[str, Any] = field(default_factory=dict)  # see `counts.is_repeated`


@dataclass
class Access:
    """One load, store or atomic operation, done by many threads at once."""

    line: int
    kind: str  # "read", "write" or "atomic"
    array: Array
    size: int  # the bytes that each thread accesses
    align: int
    threads: np.ndarray  # their ids
    offsets: np.ndarray  # for each thread, the bytes from the start of the array
    barriers: Any  # how many barriers each thread has passed; one number if all agree
    counted: bool = True  # false for a load that a compiler would leave out
