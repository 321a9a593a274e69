"""How compiled loops reach the helper threads, without Python and without waking them.

To wake a thread takes about as long as a small kernel runs. So after a job a helper *spins* for a
moment, as OpenMP's threads do: it stays awake, and reads its mailbox again and again. A job is the
address of a function, followed by its arguments. The job `yielding` asks the operating system to
run another thread on this core, if one is waiting.
"""

import platform
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils

from dnnkit.kernels.compiled.build import inline, kernel
from dnnkit.kernels.compiled.calls import JOB_LENGTH
from dnnkit.kernels.compiled.simd import Ints, instruction

EMPTY, RUNNING = 0, 1  # otherwise a mailbox holds the address of a job that nobody has taken
PAUSES, ROUNDS = 200, 200  # a round of pauses takes about 5 µs
_WORD = ir.IntType(64)


@instruction(types.int64, types.int64, types.int64, types.int64)
def compare_and_swap(builder: Any, address: Any, old: Any, new: Any) -> Any:
    """Write `new` if the address holds `old`, in one atomic step. Return what it held."""
    pointer = builder.inttoptr(address, _WORD.as_pointer())
    return builder.extract_value(builder.cmpxchg(pointer, old, new, "seq_cst"), 0)


@instruction(types.void, types.int64)
def run(builder: Any, job: Any) -> None:
    """Call a job's function. It ignores the arguments that it has no parameters for."""
    words = builder.inttoptr(job, _WORD.as_pointer())
    function, *rest = (builder.load(builder.gep(words, [_WORD(i)])) for i in range(JOB_LENGTH))
    kind = ir.FunctionType(ir.VoidType(), [_WORD] * len(rest))
    builder.call(builder.inttoptr(function, kind.as_pointer()), rest)


@instruction(types.int64, types.int64)
def pause_and_read(builder: Any, address: Any) -> Any:
    """A core may run two threads at once. A pause leaves it to the other for some nanoseconds."""
    if platform.machine() in ("x86_64", "AMD64"):
        kind = ir.FunctionType(ir.VoidType(), [])
        pause = cgutils.get_or_insert_function(builder.module, kind, "llvm.x86.sse2.pause")
        builder.call(pause, [])
    else:
        builder.fence("seq_cst")  # it takes about as long
    return builder.load_atomic(builder.inttoptr(address, _WORD.as_pointer()), "seq_cst", 8)


@inline
def wait_while(mailbox: int, state: int, yielding: int) -> bool:
    """Spin for one round, and then yield. Returns whether the state is still the same."""
    for _ in range(PAUSES):
        if pause_and_read(mailbox) != state:
            return False
    run(yielding)
    return True


@inline
def take(mailbox: int) -> bool:
    """Run the job in this mailbox, unless another thread is quicker."""
    job = pause_and_read(mailbox)
    if job in (EMPTY, RUNNING) or compare_and_swap(mailbox, job, RUNNING) != job:
        return False
    run(job)
    compare_and_swap(mailbox, RUNNING, EMPTY)
    return True


@kernel
def spin(mailbox: int, spinning: int, yielding: int) -> None:
    """A helper's loop. It ends when no job has come for a while, or `spinning` is set to 0."""
    compare_and_swap(spinning, 0, 1)
    idle = 0
    while idle < ROUNDS and pause_and_read(spinning):
        idle = 0 if take(mailbox) else idle + wait_while(mailbox, EMPTY, yielding)
    compare_and_swap(spinning, 1, 0)


@kernel
def fork_and_join(jobs: Ints, mailboxes: Ints, helpers: int, yielding: int) -> None:
    """Give each helper a job, and run the last one here. Take back any that has not begun."""
    for i in range(helpers):
        compare_and_swap(mailboxes[i], EMPTY, jobs[i])
    run(jobs[helpers])
    for i in range(helpers):
        take(mailboxes[i])
    for i in range(helpers):
        while wait_while(mailboxes[i], RUNNING, yielding):
            pass
