"""A watched run leaves a core to the browser only while that makes its steps faster."""

import os

from dnnkit.kernels import threads
from dnnkit_widgets.dashboard.loops.cores import Cores


def test_the_faster_number_of_cores_is_used_also_after_it_changes(monkeypatch):
    limits = []
    monkeypatch.setattr(os, "cpu_count", lambda: 4)
    monkeypatch.setattr(threads, "at_most", limits.append)
    cores = Cores()

    def used(seconds):
        """The cores of each of 160 series, given the time of a step with each number of them."""
        counts = []
        for _ in range(160):
            cores.limit()
            counts.append(limits.pop() if limits else 4)
            cores.record(seconds[counts[-1]])
        return counts

    assert used({3: 1.0, 4: 2.0})[80:].count(3) == 70
    assert used({3: 1.0, 4: 0.5})[80:].count(4) == 70
