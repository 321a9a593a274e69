"""Tells an endless loop from a long one, by looking for signs of progress."""

import numpy as np

from dnnkit.simulator.faults import SourceError
from dnnkit.simulator.machine.state import MAX_WORK, Machine, too_much_work
from dnnkit.simulator.machine.threads import Values

INTERVAL = 5e8  # the least work between two samples of a loop
MIN_ITERATIONS = 12  # between two samples
MIN_SAMPLES = 5
MAX_ITERATIONS = 2**32  # a loop that needs more counts as endless


class Endless(Exception):
    """Stops the launch. The fault is already reported."""


class Watch:
    """A sample of one iteration: who ran it, and how far each comparison was from changing."""

    def __init__(self, m: Machine, iteration: int) -> None:
        self.iteration, self.work = iteration, m.work
        self.threads, self.cells_visited = len(m.active), m.cells_visited
        self.gaps: dict[object, float] = {}
        self.polled: list[tuple[np.ndarray, np.ndarray]] = []  # atomic and volatile accesses

    def compare(self, comparison: object, left: Values, right: Values) -> None:
        gap = abs(left.astype(np.float64) - right.astype(np.float64))
        self.gaps.setdefault(comparison, float(gap.mean()))


class Loop:
    """One execution of a loop. Call `is_stuck` before each iteration, and `end` after the last."""

    def __init__(self, m: Machine, line: int) -> None:
        self.m, self.line, self.iteration = m, line, 0
        self.samples = [Watch(m, 0)]

    def is_stuck(self) -> bool:
        m, last = self.m, self.samples[-1]
        self.iteration += 1
        m.spend(1500)
        if last in m.watches:
            m.watches.remove(last)
            if len(self.samples) > MIN_SAMPLES and not self._makes_progress(*self.samples[-3:]):
                self._stop(last)
                return True
        elif m.work - last.work > INTERVAL and self.iteration - last.iteration >= MIN_ITERATIONS:
            self.samples.append(Watch(m, self.iteration))
            m.watches.append(self.samples[-1])
        return False

    def end(self) -> None:
        if self.samples[-1] in self.m.watches:
            self.m.watches.remove(self.samples[-1])

    def _makes_progress(self, a: Watch, b: Watch, c: Watch) -> bool:
        """Whether a comparison is closing in, threads are leaving, or new memory is visited."""
        steady, closing = [], False
        for key in a.gaps.keys() & b.gaps.keys() & c.gaps.keys():
            before = (a.gaps[key] - b.gaps[key]) / (b.iteration - a.iteration)
            rate = (b.gaps[key] - c.gaps[key]) / (c.iteration - b.iteration)
            if before > 0 and rate > 0 and c.gaps[key] / rate < MAX_ITERATIONS:
                closing = True
                if abs(rate - before) < rate / 1000:
                    steady.append(c.gaps[key] / rate)  # the iterations that remain
        work = (c.work - b.work) / (c.iteration - b.iteration)
        if steady and c.threads == a.threads and c.work + min(steady) * work > MAX_WORK:
            raise too_much_work(f"the loop on line {self.line}")
        return closing or c.threads < b.threads or c.cells_visited > b.cells_visited

    def _stop(self, watch: Watch) -> None:
        m = self.m
        message = (
            f"is still in this loop after {self.iteration:,} iterations, and is no closer to its "
            "end. Check that it changes the variable in its condition, in the right direction."
        )
        m.report("endless", self.line, m.active.ids[0], message)
        if m.polled or not watch.polled or len(m.active) == m.launch.blocks * m.launch.block_size:
            raise Endless
        # These threads may be waiting for another thread. Run the others, to find out.
        m.polled = [(self.line, view, at, view[at]) for view, at in watch.polled]


def refuse_waiting(m: Machine) -> None:
    """Refuse a kernel in which another thread later changed what a stuck loop was reading."""
    for line, view, at, values in m.polled:
        if view[at].tobytes() != values.tobytes():
            raise SourceError(
                "a loop that waits for another thread, such as a lock, is not supported. "
                "Use __syncthreads(), an atomic function such as atomicAdd, or two launches.",
                line,
            )
