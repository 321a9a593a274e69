"""Finds races: two threads access one cell, one of them writes, and no barrier lies between them.

Each cell remembers earlier accesses as stamps, and a stamp holds a time and a thread's id. It is
enough to remember the lowest and the highest thread for each kind of access: if those two are in
one block or warp, then so are all the threads between them.
"""

from collections.abc import Callable

import numpy as np

from dnnkit.simulator.machine.arrays import Access, Storage
from dnnkit.simulator.machine.state import Machine
from dnnkit.simulator.machine.threads import WARP

ID_BITS = 24
ID_MASK = (1 << ID_BITS) - 1
CONFLICTS = {
    "read": ("write", "atomic"),
    "write": ("write", "read", "atomic"),
    "atomic": ("write", "read"),
}
VERBS = {"read": "reads", "write": "writes", "atomic": "atomically updates"}


def check(
    m: Machine, storage: Storage, access: Access, cells: np.ndarray, changes: np.ndarray | None
) -> None:
    """Report the races of this access with earlier ones, and then remember it.

    `changes` says which threads write a new value. Two writes of the same value are no race.
    """
    ids, happened_before = access.threads, _ordering(m, access)
    for kind in CONFLICTS[access.kind]:
        for name in (f"lowest {kind}", f"highest {kind}"):
            if storage.has(name):
                stamps = storage.record(name)[cells]
                racing = ~happened_before(stamps)
                if kind == access.kind:
                    racing &= changes
                if racing.any():
                    _report_each(m, access, stamps, np.flatnonzero(racing))
    now = (len(m.history) - 1) << ID_BITS
    for end, replaces, order in (("lowest", np.less, -1), ("highest", np.greater, 1)):
        record = storage.record(f"{end} {access.kind}")
        stamps = record[cells]
        new = happened_before(stamps) | replaces(ids, stamps & ID_MASK)
        chosen = np.flatnonzero(new)[::order]  # of several threads on one cell, the last one stays
        record[cells[chosen]] = ids[chosen] + now
    m.cells_visited += len(ids) - int(np.count_nonzero(stamps))


def _ordering(m: Machine, access: Access) -> Callable[[np.ndarray], np.ndarray]:
    """A function that says, for a stamp for each thread, whether that access is surely complete."""
    ids, blocks = access.threads, m.block_in_wave(access.threads)
    after_barrier = ((m.block_synced + 1) << ID_BITS)[blocks]  # the first stamp that is after it

    def happened_before(stamps: np.ndarray) -> np.ndarray:
        others, ordered = stamps & ID_MASK, stamps < after_barrier
        if access.array.space == "global":  # a barrier says nothing about another block
            ordered &= (stamps == 0) | (m.block_in_wave(others) == blocks)
        ordered |= others == ids
        if m.warp_synced is not None:
            synced = m.warp_synced[ids - m.first_id, others % WARP]
            ordered |= (others // WARP == ids // WARP) & (stamps >> ID_BITS <= synced)
        return ordered

    return happened_before


def _report_each(m: Machine, access: Access, stamps: np.ndarray, racing: np.ndarray) -> None:
    times, first = np.unique(stamps[racing] >> ID_BITS, return_index=True)
    for time, at in zip(times, racing[first], strict=True):
        # A loop around atomicCAS reads its first guess with a plain load. A stale guess is safe.
        (_, early), (_, late) = sorted([m.history[time], m.history[-1]], key=_reads_first)
        if (early, late) != ("read", "atomicCAS"):
            report(m, access, at, stamps[at] & ID_MASK, time)
            return


def _reads_first(entry: tuple[int, str]) -> tuple[int, bool]:
    return entry[0], entry[1] != "read"


def report(m: Machine, access: Access, at: int, other: int, time: int) -> None:
    """Report that thread number `at` of `access` races with what thread `other` did at `time`."""
    id, array, stride = access.threads[at], access.array, m.launch.stride
    line, operation = m.history[time]
    kind = operation if operation in VERBS else "atomic"
    index = int(access.offsets[at] // array.itemsize)
    if id // stride != other // stride:
        advice = (
            "Blocks run in any order, and no barrier joins them. Give each thread its own "
            "element, use an atomic function such as atomicAdd, or use two launches."
        )
    elif line == access.line and kind == access.kind:
        advice = "Give each thread its own element, or use an atomic function such as atomicAdd."
    elif line == access.line:
        advice = (
            "If the threads add to one element, use atomicAdd. Otherwise read into a variable, "
            "call __syncthreads(), and then write."
        )
    else:
        advice = "Put __syncthreads() between the two accesses."
    label = array.label(index)
    where = {"index": index, "access": int(time) - 1}
    earlier = m.fault("race", line, other, f"{VERBS[kind]} {label}", array.name, **where)
    message = (
        f"{VERBS[access.kind]} {label}, and {m.launch.name(other)} {VERBS[kind]} it on line "
        f"{line}. Either can happen first. {advice}"
    )
    where["access"] = len(m.history) - 2
    m.report("race", access.line, id, message, array.name, other=earlier, **where)
