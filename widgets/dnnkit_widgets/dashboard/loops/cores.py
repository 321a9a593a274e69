"""Whether a watched run on a CPU should leave one core to the browser.

Parallel work waits for its slowest thread, which is the one that shares a core with the browser.
But the browser may be on another computer. So both ways are timed, and the faster is used.
"""

import contextlib
import os
import statistics
from collections import deque

from dnnkit.kernels import threads

_RETRY = 8  # one series of steps in so many is run in the slower way, which may have become faster


class Cores:
    def __init__(self) -> None:
        self._seconds = [deque[float](maxlen=9), deque[float](maxlen=9)]  # by the cores left free
        self._free = self._series = 0

    def limit(self) -> contextlib.AbstractContextManager[None]:
        """The block in which to take the next series of steps."""
        return (
            threads.at_most((os.cpu_count() or 1) - 1) if self._free else contextlib.nullcontext()
        )

    def record(self, seconds: float) -> None:
        """Take the time of a step in that series, and choose for the next one."""
        self._seconds[self._free].append(seconds)
        self._series += 1
        with_all, with_fewer = (statistics.median(each or [0]) for each in self._seconds)
        self._free = int((with_fewer < with_all) != (self._series % _RETRY == 0))
