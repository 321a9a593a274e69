"""Where threads meet: barriers for a block, and shuffles and votes for a warp."""

import numpy as np

from dnnkit.simulator.machine import counts
from dnnkit.simulator.machine.state import DEFINED, Machine
from dnnkit.simulator.machine.threads import WARP, Values

LANE_BITS = np.uint32(1) << np.arange(WARP, dtype=np.uint32)


def sync_block(m: Machine, line: int) -> None:
    """`__syncthreads()`: every thread of a block must be here, or none."""
    m.spend(20_000 + 10 * len(m.active))
    arrived = np.bincount(m.block_in_wave(m.active.ids), minlength=len(m.blocks))
    size = m.launch.block_size
    if (incomplete := (arrived > 0) & (arrived < size)).any():
        block = int(np.argmax(incomplete))
        absent = np.setdiff1d(m.wave.ids[block * size : (block + 1) * size], m.active.ids)[0]
        advice = "Move the barrier out of the `if` or loop that only some threads run."
        if m.exited[absent - m.first_id]:
            advice = "It has returned: guard its work with an `if`, and do not return early."
        message = (
            f"does not reach this barrier, where {arrived[block]} of the block's {size} threads "
            f"wait. {advice}"
        )
        m.report("barrier", line, absent, message)
    m.block_synced[arrived > 0] = len(m.history) - 1
    m.barriers_passed[arrived > 0] += 1
    counts.forget_loads(m)


def sync_warp(m: Machine, line: int, mask: Values) -> None:
    """`__syncwarp(mask)`: each thread learns all that the lanes in its mask know to be complete."""
    require_lanes(m, line, "__syncwarp", mask)
    m.spend(50_000 + 200 * len(m.active))
    if m.warp_synced is None:
        m.warp_synced = np.zeros((m.slots, WARP), np.int32)
    slots, masks = m.active.ids - m.first_id, m.active.each(mask)
    m.warp_synced[slots, slots % WARP] = len(m.history) - 1
    for value in np.unique(masks):
        group = slots[masks == value]
        _, starts, warps = np.unique(group // WARP, return_index=True, return_inverse=True)
        m.warp_synced[group] = np.maximum.reduceat(m.warp_synced[group], starts)[warps]
    counts.forget_loads(m)


def ballot(m: Machine, votes: Values) -> np.ndarray:
    """For each active thread, a bit for each active lane of its warp whose vote is true."""
    slots = m.active.ids - m.first_id
    table = np.zeros(m.slots, bool)
    table[slots] = votes
    return _bits(table)[slots // WARP]


def require_lanes(m: Machine, line: int, name: str, mask: Values) -> None:
    """Each lane in the mask must be here, unless it has returned. Each caller must be in it."""
    m.spend(30_000 + 20 * len(m.active))
    ids = m.active.ids
    absent = mask & ~ballot(m, np.True_) & ~_bits(m.exited)[(ids - m.first_id) // WARP]
    if absent.any():
        at = np.argmax(absent > 0)
        message = (
            f"is in the mask of this {name}, but does not reach it. "
            "Let the whole warp make the call, or take this lane out of the mask."
        )
        lane = np.argmax(absent[at] & LANE_BITS > 0)
        m.report("barrier", line, ids[at] // WARP * WARP + lane, message)
    elif (outside := mask & LANE_BITS[ids % WARP] == 0).any():
        message = f"calls {name}, but is not in the mask. For a whole warp, use 0xffffffff."
        m.report("barrier", line, ids[np.argmax(outside)], message)


def shuffle(
    m: Machine, line: int, mask: Values, values: Values, causes: Values, lanes: np.ndarray
) -> np.ndarray:
    """Give each active thread the value of the thread in its warp whose lane is in `lanes`."""
    ids = m.active.ids
    sources = ids // WARP * WARP + lanes
    at = np.searchsorted(ids, sources).clip(max=len(ids) - 1)
    present = (ids[at] == sources) & (mask & LANE_BITS[lanes] > 0)
    if causes is not DEFINED or not present.all():
        problem = (
            "uses a value that was shuffled from a lane that did not take part. "
            "Let all 32 lanes take part, with a neutral value such as 0 where there is no data."
        )
        m.mark_undefined(np.where(present, m.active.each(causes)[at], m.cause(line, problem)))
    return m.active.each(values)[at]


def _bits(flags: np.ndarray) -> np.ndarray:
    """A flag for each thread → 32 bits for each warp."""
    return np.packbits(flags, bitorder="little").view("<u4")
