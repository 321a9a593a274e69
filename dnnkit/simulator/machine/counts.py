"""What an access costs on real hardware: sectors of global memory, and bank conflicts."""

import numpy as np

from dnnkit.simulator.machine.arrays import Access, Allocation
from dnnkit.simulator.machine.state import Machine
from dnnkit.simulator.machine.threads import WARP

SECTOR = 32  # bytes
BANKS, BANK_WIDTH = 32, 4


def cost(access: Access) -> int:
    """The bank conflicts of an access to shared memory, or the sectors of one to global memory.

    Each warp counts the different sectors that it asks for.
    """
    if access.kind == "atomic" or not access.counted:
        return 0
    ids, total = access.threads, 0
    # A struct without extra alignment, such as a float3, takes one instruction for each part.
    for part in range(0, access.size, access.align):
        offsets = access.offsets + (access.array.start + part)
        if access.array.space == "global":
            total += len(_distinct(ids // WARP << 32 | offsets // SECTOR))
        else:
            total += bank_conflicts(lane_groups(access), offsets, access.align)
    return total


def bank_conflicts(groups: np.ndarray, offsets: np.ndarray, size: int) -> int:
    """The passes over shared memory after the first, summed over the groups of lanes.

    In one pass each bank delivers one word, to any number of threads.
    """
    width = max(size, BANK_WIDTH)
    words = _distinct(groups << 32 | offsets // width)
    groups = (words >> 32) - (words[0] >> 32)
    banks = words & (BANKS * BANK_WIDTH // width - 1)
    per_bank = np.bincount(groups * BANKS + banks, minlength=(groups[-1] + 1) * BANKS)
    passes = per_bank.reshape(-1, BANKS).max(axis=1)
    return int(passes.sum() - np.count_nonzero(passes))


def lane_groups(access: Access) -> np.ndarray:
    """A number for each thread. Threads with the same number are served together.

    A group asks for 128 bytes: it is a warp, half a warp for 8-byte values, or a quarter for
    16-byte values. It is twice as large if the lanes of a warp load the same values in pairs.
    """
    ids, lanes = access.threads, BANKS * BANK_WIDTH // max(access.align, BANK_WIDTH)
    if lanes == WARP or access.kind != "read":
        return ids // lanes
    slots = ids - ids[0] // WARP * WARP
    table = np.full((slots[-1] // WARP + 1, WARP), -1)  # (warps, lanes)
    table.flat[slots] = access.offsets
    paired = np.zeros(len(table), bool)
    for distance in (1, 2):
        partner = table[:, np.arange(WARP) ^ distance]
        paired |= ((table == partner) | (table < 0) | (partner < 0)).all(axis=1)
    return (ids // lanes) & ~paired[slots // WARP].astype(int)  # an odd group joins the one before


def is_repeated(
    m: Machine, allocation: Allocation, access: Access, text: str, variables: list[object]
) -> bool:
    """Whether a compiler would keep the value in a register, and leave this load out.

    It does so if the threads have already accessed the same `text`, such as `x[i]`, and since then
    the variables in it have not changed, and there was no barrier and no store that could reach it.
    """
    versions = [m.registers[key].version for key in variables if key in m.registers]
    old_versions, old = allocation.in_registers.get(text, (None, None))
    if access.kind == "read" and old_versions == versions:
        at = np.searchsorted(old.threads, access.threads).clip(max=len(old.threads) - 1)
        if ((old.threads[at] == access.threads) & (old.offsets[at] == access.offsets)).all():
            return True
    allocation.in_registers[text] = versions, access
    return False


def forget_loads(m: Machine, written: Allocation | None = None) -> None:
    """Note a store to `written`, or a barrier. Arguments may overlap unless one is `restrict`."""

    def may_overlap(allocation: Allocation) -> bool:
        return allocation.array.space == "global" and not allocation.array.restrict

    for other in m.allocations.values():
        if written in (None, other) or (written and may_overlap(written) and may_overlap(other)):
            other.in_registers.clear()


def _distinct(keys: np.ndarray) -> np.ndarray:
    keys = np.sort(keys)
    return keys[np.concatenate(([True], keys[1:] != keys[:-1]))]
