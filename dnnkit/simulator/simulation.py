"""Runs a launch on the simulated GPU: copies the arrays in, runs the waves, and copies them out."""

from dataclasses import replace
from typing import TYPE_CHECKING, Any

import numpy as np
from numpy.lib.array_utils import byte_bounds

from dnnkit.simulator.machine import loops
from dnnkit.simulator.machine.arrays import Allocation, Array, Storage, pitch
from dnnkit.simulator.machine.state import MAX_WORK, Machine, too_much_work
from dnnkit.simulator.machine.threads import Launch

if TYPE_CHECKING:
    from dnnkit.simulator.language.program import Program

MAX_THREADS = 2**22
MAX_ELEMENTS = 2**24  # of all the arguments together
MAX_LOCAL_BYTES = 64 * 1024  # of one thread
WAVE_THREADS, WAVE_BYTES = 2**14, 2**23
ALIGNMENT = 256  # of the memory that a GPU allocates


def check_limits(launch: Launch, arrays: list[Any]) -> None:
    elements = sum(array.size for array in arrays)
    for count, limit, what in (
        (launch.blocks * launch.stride, MAX_THREADS, "threads, in whole warps"),
        (elements, MAX_ELEMENTS, "array elements"),
    ):
        if count > limit:
            raise ValueError(
                f"this launch has {count:,} {what}, and the simulator's limit is {limit:,}. "
                "Simulate a smaller launch, or run it on a GPU."
            )


def simulate(program: "Program", launch: Launch, arguments: list[Any], record: bool) -> Machine:
    """Run the kernel, and write its results into the NumPy arrays among `arguments`."""
    m = Machine(launch, record)
    arrays = {
        parameter: value
        for parameter, value in zip(program.parameters, arguments, strict=True)
        if isinstance(value, np.ndarray)
    }
    copies = _copy_in(m, arrays)
    own = [variable.array for variable in program.variables if variable.array]
    if (local := sum(pitch(a.nbytes) for a in own if a.space == "local")) > MAX_LOCAL_BYTES:
        raise ValueError(
            f"a thread has {local:,} bytes of arrays; the limit is {MAX_LOCAL_BYTES:,}"
        )
    shared = launch.shared_mem + sum(a.nbytes for a in own if a.space == "shared")
    per_block = shared + local * launch.stride + 1
    step = max(1, min(WAVE_THREADS // launch.stride, WAVE_BYTES // per_block))
    try:
        for first in range(0, launch.blocks, step):
            if first and m.work / first * launch.blocks > MAX_WORK:
                raise too_much_work("this launch")
            m.start_wave(range(first, min(first + step, launch.blocks)))
            for parameter, value in zip(program.parameters, arguments, strict=True):
                m.declare(parameter, m.address_of(parameter) if parameter in arrays else value)
            _allocate_variables(m, program)
            with np.errstate(all="ignore"):  # a GPU overflows and divides by zero without a word
                program.run(m)
    except loops.Endless:
        pass
    loops.refuse_waiting(m)
    _copy_out(copies)
    return m


def _copy_in(m: Machine, arrays: dict[Any, np.ndarray]) -> list[tuple[Allocation, np.ndarray]]:
    """Arrays that overlap in the host's memory get one storage, so that they overlap here too."""
    groups: list[dict[Any, np.ndarray]] = []
    end = 0
    for parameter, array in sorted(arrays.items(), key=lambda item: byte_bounds(item[1])):
        if byte_bounds(array)[0] >= end:
            groups.append({})
        groups[-1][parameter], end = array, max(end, byte_bounds(array)[1])
    placed = {}
    for group in groups:
        first = next(iter(group.values()))
        owner = first.base if isinstance(first.base, np.ndarray) else first
        # A slice keeps its distance from the start of its array, as it would on a GPU.
        origin = first.ctypes.data - (first.ctypes.data - owner.ctypes.data) % ALIGNMENT
        size = max(array.ctypes.data + array.nbytes for array in group.values()) - origin
        storage = Storage(np.zeros(pitch(size), np.uint8), is_set=True)
        for parameter, array in group.items():
            start, restrict = array.ctypes.data - origin, parameter.type.restrict
            storage.data[start : start + array.nbytes] = _bytes(array)
            layout = array.shape, array.itemsize, array.nbytes, start, restrict
            placed[parameter] = Allocation(Array(parameter.name, "global", *layout), storage)
    for parameter in arrays:
        m.allocate(parameter, placed[parameter])
    return [(placed[parameter], array) for parameter, array in arrays.items()]


def _copy_out(copies: list[tuple[Allocation, np.ndarray]]) -> None:
    written = [(allocation, array) for allocation, array in copies if allocation.is_written]
    for allocation, array in written:
        if not array.flags.writeable:
            raise ValueError(f"the kernel writes to {allocation.array.name}, a read-only array")
    for allocation, array in written:
        _bytes(array)[:] = allocation.storage.data[allocation.array.start :][: array.nbytes]


def _bytes(array: np.ndarray) -> np.ndarray:
    return np.asarray(array).reshape(-1).view(np.uint8)


def _allocate_variables(m: Machine, program: "Program") -> None:
    """Give the wave new shared and local memory. All `extern __shared__` arrays are one memory."""
    copies = {"shared": len(m.blocks), "local": m.slots, "constant": 1}
    size = m.launch.shared_mem
    dynamic = Storage(np.zeros(len(m.blocks) * pitch(size), np.uint8), is_set=False)
    for variable in program.variables:
        if (array := variable.array) and array.nbytes:
            data = np.zeros(copies[array.space] * pitch(array.nbytes), np.uint8)
            m.allocate(variable, Allocation(array, Storage(data, is_set=False)))
        elif array:
            shape = (size // variable.type.target.size, *array.shape[1:])
            m.allocate(variable, Allocation(replace(array, shape=shape, nbytes=size), dynamic))
