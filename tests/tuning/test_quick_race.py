"""The race that a plan runs on the CPU: how much work it does, and what it picks."""

import math

import numpy as np
import pytest

import dnnkit as dk
from dnnkit import nn, tuning
from dnnkit.backend import timing
from dnnkit.kernels.conv import BUILT_IN, DIRECTIONS, Algorithm, Winograd
from dnnkit.tuning import Setup, quick_race, slow_code
from dnnkit.tuning.benchmark import Benchmark

PEAK = 1e11  # operations a second
LARGE = Setup(batch=128, channels=32, size=32)


@pytest.fixture
def model_clock(monkeypatch):
    """Replaces the clock. An algorithm takes its operations at the peak rate, times a factor."""
    factors, runs = {}, []

    def seconds(run):
        algorithm, problem = run.func.__self__, run.args[0]
        run()
        runs.append((algorithm.name, problem.flops))
        return algorithm.flops(problem) / PEAK * factors.get(algorithm.name, 2.0)

    monkeypatch.setattr(timing, "time_undisturbed", seconds)
    monkeypatch.setattr(quick_race, "measure_flops", lambda device, dtype: PEAK)
    monkeypatch.setattr(quick_race, "_CHEAP", 1e-4)
    return factors, runs


def test_a_plan_for_a_large_layer_does_the_work_of_a_few_passes(model_clock, monkeypatch):
    work, run = [], Algorithm.run
    monkeypatch.setattr(Algorithm, "run", lambda a, p, *r: (work.append(p.flops), run(a, p, *r))[1])
    plan = dk.compile(nn.Conv2d(32, 32, 3, padding=1), (128, 32, 32, 32))
    choice = plan.choices["0"]["forward"]
    assert choice.algorithm.name == "winograd4"
    assert sum(work) < 3 * choice.problem.flops  # A full race makes about 50 passes.
    assert "estimated time" in repr(choice.race)


@pytest.mark.parametrize(
    ("factors", "winner"),
    [
        ({"winograd4": 1.5}, "winograd4"),
        ({"winograd4": 4, "winograd2": 1.5, "fft": 9}, "winograd2"),
        ({"winograd4": 9, "winograd2": 9, "fft": 9, "im2col": 1.1, "im2col_rows": 1.2}, "im2col"),
        ({"winograd4": 9, "winograd2": 9, "fft": 9, "direct": 1.05}, "direct"),
    ],
)
def test_the_fastest_wins_and_its_time_is_for_the_whole_problem(model_clock, factors, winner):
    model_clock[0].update(factors)
    problem = Setup(batch=32, channels=16, size=64).problem("forward", "cpu", 2**29)
    race = quick_race.run_quick_race(problem, BUILT_IN)
    algorithm = next(a for a in BUILT_IN if a.name == winner)
    assert race.ranked[0].name == winner
    assert race.ranked[0].seconds == pytest.approx(
        algorithm.flops(problem) / PEAK * factors[winner]
    )
    assert race.ranked[0].workspace == algorithm.workspace(problem, race.ranked[0].setting)
    assert sorted([*(e.name for e in race.ranked), *race.rejected]) == sorted(dk.algorithms())


def test_an_algorithm_that_cannot_win_is_not_run_and_a_slow_one_runs_once(model_clock):
    factors, runs = model_clock
    factors.update(winograd4=3, winograd2=9, fft=9)
    problem = LARGE.problem("forward", "cpu", 2**29)
    race = quick_race.run_quick_race(problem, BUILT_IN)
    names = [name for name, _ in runs]
    assert "im2col" not in names
    assert race.rejected["im2col"].startswith("not run: its multiplications alone would take")
    assert "im2col" not in race.failures
    assert names.count("winograd2") == 1


def test_time_spent_waiting_for_other_programs_is_not_counted(monkeypatch):
    monkeypatch.setattr(timing, "_cpu_clock_step", lambda: 0.5)
    for elapsed, cpu, expected in [(9.0, 2.0, 2.5), (1.0, 4.0, 1.0), (0.1, 0.0, 0.1)]:
        with monkeypatch.context() as patch:
            patch.setattr(timing.time, "perf_counter", iter([0.0, elapsed]).__next__)
            patch.setattr(timing.time, "process_time", iter([0.0, cpu]).__next__)
            seconds = timing.time_undisturbed(lambda: None)
        assert seconds == expected


def test_a_wrong_algorithm_cannot_win(monkeypatch):
    monkeypatch.setattr(Winograd, "forward", lambda self, p, setting, x, w, y: y.fill(0))
    problem = Setup(batch=4, channels=4, size=8).problem("forward", "cpu", 2**29)
    race = quick_race.run_quick_race(problem, BUILT_IN)
    assert race.failures["winograd4"].startswith("wrong result")
    assert not race.estimated


def test_smaller_problems_are_valid_and_differ_only_in_size():
    rng = np.random.default_rng(0)
    for _ in range(200):
        ndim = int(rng.integers(1, 4))
        kernel, stride, padding, dilation = (
            int(n) for n in rng.integers((1, 1, 0, 1), (6, 4, 9, 3))
        )
        layer = getattr(nn, f"Conv{ndim}d")(16, 32, kernel, stride, padding, dilation)
        shape = (int(rng.integers(1, 300)), 16, *rng.integers(9, 70, ndim).tolist())
        problem = dk.tuning.problem_of(layer, shape, DIRECTIONS[rng.integers(3)])
        sample, smaller = quick_race.sample_of(problem), slow_code.smaller_problems(problem)
        assert sample.input_shape[:2] == shape[:2]
        assert sample.input_shape[3:] == shape[3:]
        work = [each.flops for each in (*smaller, problem)]
        assert work == sorted(work)
        for each in (sample, *smaller):
            assert (each.window, each.weight_shape) == (problem.window, problem.weight_shape)
            assert min(*each.input_shape, *each.output_shape) >= 1
            assert each.flops <= problem.flops


@pytest.mark.slow
@pytest.mark.parametrize("direction", DIRECTIONS)
@pytest.mark.parametrize(
    ("channels", "filters", "size"), [(3, 64, 32), (64, 128, 32), (512, 512, 4)]
)
def test_the_pick_is_correct_on_the_whole_problem(channels, filters, size, direction):
    setup = Setup(batch=128, channels=channels, filters=filters, size=size)
    choice = tuning.choose(problem := setup.problem(direction, "cpu", 2**29))
    entry, _ = Benchmark(problem).check(choice.algorithm, choice.setting)
    assert 0 < entry.error < 1e-4
    assert math.isclose(entry.workspace, choice.workspace)
