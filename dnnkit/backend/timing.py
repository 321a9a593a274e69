"""Timing. A GPU call returns before its work is done, so the GPU's own events must time it."""

import functools
import math
import statistics
import time
from collections.abc import Callable

from dnnkit.backend.cuda.capture import Recorder
from dnnkit.backend.devices import cupy
from dnnkit.backend.locking import lock

_SAMPLES = 7
_BUDGET = 0.15  # seconds after which three samples are enough
_LONG_ENOUGH = 5e-4  # seconds; a shorter run on the GPU is repeated within a sample


def time_once(function: Callable[[], object], device: str) -> float:
    """The seconds that one call takes: by the host's clock, or between two events on the GPU."""
    if device == "cpu":
        start = time.perf_counter()
        function()
        return time.perf_counter() - start
    cuda = cupy().cuda
    before, after = cuda.Event(), cuda.Event()
    before.record()
    function()
    after.record()
    after.synchronize()
    return cuda.get_elapsed_time(before, after) / 1e3


def time_undisturbed(function: Callable[[], object]) -> float:
    """The seconds that one call takes on the CPU, without most of the waiting for other programs.

    The elapsed time is too long if other programs used the cores. The CPU time is too long if the
    call used several cores. So the smaller of the two is the better estimate.
    """
    start = time.process_time()
    elapsed = time_once(function, "cpu")
    return min(elapsed, time.process_time() - start + _cpu_clock_step())


@functools.cache
def _cpu_clock_step() -> float:
    """The seconds between two values of the CPU clock: about 1 µs on Linux, 16 ms on Windows."""
    start = time.process_time()
    while (now := time.process_time()) == start:
        pass
    return now - start


def median_seconds(
    function: Callable[[], object], device: str, *, capture: bool, give_up: float = math.inf
) -> float:
    """The median time of a function that has been warmed up.

    With `capture` it is timed inside a CUDA graph, as a plan would run it. A first sample slower
    than `give_up` is returned as it is.
    """
    run, repeats = function, 1

    def repeated() -> None:
        for _ in range(repeats):
            function()

    with lock:
        if capture and device == "cuda":
            recorder = Recorder()
            run = recorder.capture(function)
            run()  # the first launch also uploads the graph
            seconds = time_once(run, device)
            if seconds < _LONG_ENOUGH / 2:
                repeats = min(int(_LONG_ENOUGH / seconds), 50)  # so that the launch is a small part
                run = recorder.capture(repeated)
                run()
        samples = [time_once(run, device) / repeats]
        while samples[0] <= give_up and len(samples) < (3 if sum(samples) > _BUDGET else _SAMPLES):
            samples.append(time_once(run, device) / repeats)
        return statistics.median(samples)
