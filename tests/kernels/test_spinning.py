"""Helpers that spin: every part of a kernel runs exactly once, whatever the helpers are doing."""

import ast
import multiprocessing
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from importlib.util import find_spec
from pathlib import Path

import numpy as np
import pytest

from dnnkit import nn
from dnnkit.kernels import compiled, threads
from dnnkit.kernels.compiled import calls


@pytest.fixture(autouse=True)
def loops():
    assert compiled.wait() is None


def check_means(seed, parts=4):
    x = np.random.default_rng(seed).integers(0, 99, (parts, 512)).astype("f")
    mean, variance = np.full((2, parts), np.nan, "f")
    calls.call("statistics", [(i, i + 1) for i in range(parts)], x, mean, variance, 512)
    assert (mean == x.mean(axis=1)).all()


def test_callers_and_pythons_jobs_can_take_turns_in_any_order(three_threads):
    def caller(seed):
        rng = np.random.default_rng(seed)
        for turn in range(400):
            check_means(turn, int(rng.integers(1, 7)))
            if rng.random() < 0.1:
                assert threads.parallel_for(lambda part: part.start, 3, 1e12) == [0, 1, 2]
            if rng.random() < 0.1:
                time.sleep(rng.random() * 0.003)  # about when a helper goes to sleep
        return turn

    with ThreadPoolExecutor(3) as pool:
        assert list(pool.map(caller, range(3))) == [399] * 3


def test_no_part_runs_twice(three_threads):
    """The weight gradient adds to its sums."""
    conv, x = nn.Conv2d(1, 1, 1, bias=False, algorithm="direct_simd"), np.ones((96, 1, 4, 4), "f")
    conv(x)
    for _ in range(500):
        conv.backward(x)
        assert conv.weight.grad.item() == x.size


def test_a_busy_helper_is_not_waited_for():
    free, freed = threading.Event(), []
    threads.helpers(1)[0].jobs.put(lambda: freed.append(free.wait(60)))
    check_means(0, parts=2)
    assert not freed
    free.set()


def test_new_helpers_leave_blas_alone_and_go_to_sleep(monkeypatch):
    monkeypatch.setattr(threads, "_helpers", {})
    before, done = threads.allowed(), threading.Event()
    check_means(0, parts=2)
    (helper,) = threads.helpers(1)
    helper.jobs.put(done.set)  # it comes after the spinning
    assert done.wait(60) and not helper.spinning
    assert threads.allowed() == before


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_process_can_fork_while_helpers_spin():
    check_means(0)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert pool.apply_async(check_means, (1,)).get(60) is None


def test_a_job_has_room_for_every_kernels_arguments():
    files = (Path(find_spec(name).origin).read_text("utf-8") for name in compiled.SOURCES)
    functions = [f for text in files for f in ast.parse(text).body if hasattr(f, "args")]
    assert max(len(function.args.args) for function in functions) < calls.JOB_LENGTH
