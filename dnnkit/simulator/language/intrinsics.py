"""CUDA's built-in functions that involve other threads: barriers, atomics, shuffles and votes."""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from dnnkit.simulator.datatypes import DOUBLE, FLOAT, HALF, INT, LONG, UINT, ULONG, VOID, Type
from dnnkit.simulator.faults import SourceError
from dnnkit.simulator.language.maths import count_arguments, fit
from dnnkit.simulator.language.values import Expr, constant, decayed, promoted
from dnnkit.simulator.machine import barriers, memory
from dnnkit.simulator.machine.state import Machine
from dnnkit.simulator.machine.threads import WARP, Values

# The types that each allows, and the new value, from the old value and the operands.
ATOMICS: dict[str, tuple[list[Type], Callable[..., Any]]] = {
    "atomicAdd": ([INT, UINT, ULONG, FLOAT, DOUBLE, HALF], operator.add),
    "atomicSub": ([INT, UINT], operator.sub),
    "atomicMin": ([INT, UINT, LONG, ULONG], min),
    "atomicMax": ([INT, UINT, LONG, ULONG], max),
    "atomicAnd": ([INT, UINT, ULONG], operator.and_),
    "atomicOr": ([INT, UINT, ULONG], operator.or_),
    "atomicXor": ([INT, UINT, ULONG], operator.xor),
    "atomicExch": ([INT, UINT, ULONG, FLOAT], lambda old, new: new),
    "atomicInc": ([UINT], lambda old, top: 0 if old >= top else old + 1),
    "atomicDec": ([UINT], lambda old, top: top if old == 0 or old > top else old - 1),
    "atomicCAS": ([INT, UINT, ULONG], lambda old, expected, new: new if old == expected else old),
}
# The lane to read from: from a thread's lane, the argument, and the first lane of its section.
SHUFFLES: dict[str, Callable[..., Any]] = {
    "__shfl_sync": lambda lane, n, first, width: first + n % width,
    "__shfl_up_sync": lambda lane, n, first, width: np.where(lane - n >= first, lane - n, lane),
    "__shfl_down_sync": lambda lane, n, first, width: np.where(
        lane + n < first + width, lane + n, lane
    ),
    "__shfl_xor_sync": lambda lane, n, first, width: np.where(
        lane ^ n < first + width, lane ^ n, lane
    ),
}
# The result, from the bits of the lanes that vote yes, and of all the lanes that vote.
VOTES: dict[str, tuple[Type, Callable[..., Any]]] = {
    "__ballot_sync": (UINT, lambda yes, voters: yes),
    "__any_sync": (INT, lambda yes, voters: yes != 0),
    "__all_sync": (INT, lambda yes, voters: yes == voters),
}
# The result, from the number of a block's threads that vote yes, and the size of the block.
BLOCK_VOTES: dict[str, Callable[..., Any]] = {
    "__syncthreads_count": lambda yes, size: yes,
    "__syncthreads_or": lambda yes, size: yes > 0,
    "__syncthreads_and": lambda yes, size: yes == size,
}
NAMES = {*ATOMICS, *SHUFFLES, *VOTES, *BLOCK_VOTES, "__syncthreads", "__syncwarp", "__activemask"}


def call(name: str, arguments: list[Expr], line: int) -> Expr:
    for table, translate in ((ATOMICS, _atomic), (SHUFFLES, _shuffle), (VOTES, _vote)):
        if name in table:
            return translate(name, arguments, line)
    if name in BLOCK_VOTES:
        return _block_vote(name, arguments, line)
    if name == "__syncwarp":
        [mask] = fit(name, arguments or [constant(UINT, 0xFFFFFFFF)], [UINT])
        return Expr(lambda m: barriers.sync_warp(m, line, m.use(mask)), type=VOID)
    count_arguments(name, arguments, 0)
    if name == "__activemask":
        return Expr(lambda m: barriers.ballot(m, np.True_), type=UINT)
    return Expr(lambda m: barriers.sync_block(m, line), type=VOID)


def _atomic(name: str, arguments: list[Expr], line: int) -> Expr:
    types, update = ATOMICS[name]
    count_arguments(name, arguments, 3 if name == "atomicCAS" else 2)
    address = decayed(arguments[0])
    type = address.type.target if address.type.kind == "pointer" else VOID
    if type not in types or type.const or type.volatile:
        allowed = ", ".join(f"{type}*" for type in types)
        raise SourceError(f"the first argument of {name} must be one of {allowed}: write &x[i]")
    operands = fit(name, arguments[1:], [type] * (len(arguments) - 1))

    def run(m: Machine) -> Values:
        location = memory.Location(m.use(address), type, line)
        return memory.atomic(m, location, name, update, [m.use(operand) for operand in operands])

    return Expr(run, type=type)


def _shuffle(name: str, arguments: list[Expr], line: int) -> Expr:
    if len(arguments) != 4:
        count_arguments(name, arguments, 3)
        arguments = [*arguments, constant(INT, WARP)]
    type = promoted(arguments[1].type)
    mask, value, argument, width = fit(name, arguments, [UINT, type, INT, INT])

    def run(m: Machine) -> Values:
        masks, (values, causes) = m.use(mask), m.compute(value)
        n, widths = m.use(argument) % WARP, m.use(width)
        if not np.isin(widths, (1, 2, 4, 8, 16, 32)).all():
            raise SourceError(f"the width of {name} must be 1, 2, 4, 8, 16 or 32", line)
        barriers.require_lanes(m, line, name, masks)
        lanes = m.active.ids % WARP
        sources = SHUFFLES[name](lanes, n, lanes // widths * widths, widths)
        return barriers.shuffle(m, line, masks, values, causes, sources)

    return Expr(run, type=type)


def _vote(name: str, arguments: list[Expr], line: int) -> Expr:
    type, result = VOTES[name]
    mask, vote = fit(name, arguments, [UINT, INT])

    def run(m: Machine) -> Values:
        masks, votes = m.use(mask), m.use(vote) != 0
        barriers.require_lanes(m, line, name, masks)
        yes, voters = barriers.ballot(m, votes), barriers.ballot(m, np.True_)
        return result(yes & masks, voters & masks).astype(type.dtype)

    return Expr(run, type=type)


def _block_vote(name: str, arguments: list[Expr], line: int) -> Expr:
    [vote] = fit(name, arguments, [INT])

    def run(m: Machine) -> Values:
        votes, blocks = m.active.each(m.use(vote) != 0), m.block_in_wave(m.active.ids)
        barriers.sync_block(m, line)
        yes = np.bincount(blocks, votes)[blocks]
        return BLOCK_VOTES[name](yes, m.launch.block_size).astype(np.int32)

    return Expr(run, type=INT)
