"""A user's function in a race: when its code changes, when it is slow, and when it is stopped."""

import itertools
import threading

import numpy as np
import pytest

import dnnkit as dk
from dnnkit import backend, nn, tuning
from dnnkit.backend import timing
from dnnkit.tuning.stopping import Stopped, Stopper

SHAPE = (2, 3, 4, 4)


@pytest.fixture(autouse=True)
def only_built_in():
    built_in = dk.algorithms()
    yield
    for name in set(dk.algorithms()) - set(built_in):
        dk.remove_algorithm(name)


def notebook(*cells):
    """The variables of a notebook, after these cells and one that registers `mine`."""
    variables = {"__name__": "__main__", "np": np, "dk": dk}
    for cell in (*cells, 'dk.algorithm("conv", "forward", name="mine")(mine)'):
        exec(cell, variables)
    return variables


MINE = "def mine(p, x, w): return np.einsum('nchw,kc->nkhw', x, w[:, :, 0, 0]) * {}"
# The expression that `mine` multiplies by, and a cell that makes it `{0}`.
HELPERS = {
    "function": ("helper()", "def helper(): return {0}"),
    "second level": ("(lambda: outer())()", "def inner(): return {0}"),
    "constant": ("FACTOR * (2 - 1)", "FACTOR = {0}"),
    "method": ("Helper().get()", "class Helper:\n def get(self): return {0}"),
    "object": ("thing()", "thing = type('Thing', (), dict(__call__=lambda self: {0}))()"),
    "table": ("table['f']()", "table['f'] = lambda: {0}"),
    "module": ("module.f()", "module.f = lambda: {0}"),
    "reloaded in place": ("outer()", "outer.__code__ = (lambda: {0}).__code__"),
    "static method": ("Tools.get()", "def inner(): return {0}"),
    "attribute": ("tools.f()", "tools.f = lambda: {0}"),
    "partial": ("bound()", "def inner(): return {0}"),
}
SETUP = """
import functools, types
def outer(): return inner()
class Tools:
 get = staticmethod(outer)
tools = Tools()
table, module, bound = {}, types.ModuleType("helpers"), functools.partial(outer)
"""


@pytest.mark.parametrize(("expression", "cell"), HELPERS.values(), ids=HELPERS)
def test_find_and_layers_notice_a_changed_helper(expression, cell):
    variables = notebook(SETUP, cell.format(2), MINE.format(expression))
    layer, x = nn.Conv2d(3, 2, 1, algorithm="mine"), np.ones(SHAPE, np.float32)
    assert dk.find(layer, SHAPE).rejected["mine"].startswith("wrong result")
    with pytest.raises(ValueError, match="mine wrong result"):
        layer.forward(x)

    exec(cell.format(1), variables)
    assert "mine" in [entry.name for entry in dk.find(layer, SHAPE).ranked]
    expected = layer.weight.data.sum(axis=(1, 2, 3)) + layer.bias.data
    np.testing.assert_allclose(layer.forward(x)[0, :, 0, 0], expected, atol=1e-6)

    exec(cell.format(3), variables)
    with pytest.raises(ValueError, match="mine wrong result"):
        layer.forward(x)


@pytest.mark.parametrize("compile", [True, False])
def test_a_trainer_checks_its_algorithm_again_after_a_helper_changes(compile):
    variables = notebook("def helper(): return 1", MINE.format("helper()"))
    model = nn.Sequential(nn.Conv2d(1, 1, 1, algorithm="mine"), nn.Flatten(), nn.Linear(784, 10))
    data = dk.datasets.mnist_sample()
    trainer = dk.Trainer(model, data, batch_size=4, device="cpu", compile=compile)
    trainer.fit(steps=1, progress=False)
    exec("def helper(): return 2", variables)
    with pytest.raises(ValueError, match="mine wrong result"):
        trainer.fit(steps=1, progress=False)


def test_a_counter_is_not_a_change():
    counting = "calls = 0\ndef helper():\n global calls\n calls += 1\n return 1"
    variables = notebook(counting, MINE.format("helper()"))
    layer, x = nn.Conv2d(3, 2, 1, algorithm="mine"), np.ones(SHAPE, np.float32)
    layer.forward(x)
    before = variables["calls"]
    layer.forward(x)
    assert variables["calls"] == before + 1


def seven_loops(problem, x, w):
    y = np.zeros(problem.output_shape, x.dtype)
    for n, k, i, j, c, r, s in itertools.product(*map(range, (*y.shape, *w.shape[1:]))):
        y[n, k, i, j] += x[n, c, i + r, j + s] * w[k, c, r, s]
    return y


@pytest.fixture
def clock(monkeypatch):
    """`clock(seconds)` makes a run of "mine" seem to take `seconds(problem)`. Returns its log."""
    time_once, problems = timing.time_once, []

    def install(seconds):
        def fake(run, device):
            measured = time_once(run, device)
            if getattr(getattr(run.func, "__self__", None), "name", "") != "mine":
                return min(measured, 0.01)
            problems.append(run.args[0])
            return seconds(run.args[0])

        monkeypatch.setattr(timing, "time_once", fake)
        return problems

    return install


@pytest.mark.parametrize("race", ["find", "plan"])
def test_seven_loops_are_rejected_after_tiny_problems_with_an_estimate(race, clock):
    tried = clock(lambda problem: problem.flops * 1e-4)
    dk.algorithm("conv", "forward", name="mine")(seven_loops)
    layer, shape = nn.Conv2d(4, 4, 3), (16, 4, 34, 34)
    if race == "find":
        reason = dk.find(layer, shape).rejected["mine"]
    else:
        reason = dk.compile(layer, shape).choices["0"]["forward"].race.rejected["mine"]
    assert dk.tuning.problem_of(layer, shape).flops * 1e-4 == pytest.approx(8 * 60, rel=0.02)
    assert reason.startswith("too slow: one run would take about 8 minutes, because an input of 1×")
    assert tried[0].output_shape == (1, 4, 1, 1)
    assert sum(problem.flops for problem in tried) < dk.tuning.problem_of(layer, shape).flops / 200


def test_a_fixed_cost_or_a_slow_first_call_is_not_taken_for_slowness(clock):
    seconds = itertools.chain([30.0], itertools.repeat(0.5))
    clock(lambda problem: next(seconds))
    dk.algorithm("conv", "forward", name="mine")(seven_loops)
    assert "mine" in [entry.name for entry in dk.find(nn.Conv2d(1, 1, 3), (16, 1, 6, 6)).ranked]


def test_a_forced_algorithm_runs_however_slow_it_is(clock):
    clock(lambda problem: problem.flops * 10.0)
    dk.algorithm("conv", "forward", name="mine")(seven_loops)
    problem = dk.tuning.problem_of(nn.Conv2d(3, 1, 3), SHAPE)
    assert tuning.choose(problem, "mine").algorithm.name == "mine"


def test_a_function_that_fails_only_on_tiny_problems_still_races():
    notebook(MINE.format("np.ones((2, 2, 4, 4), 'float32')"))
    assert "mine" in [entry.name for entry in dk.find(nn.Conv2d(3, 2, 1), SHAPE).ranked]


def test_a_race_is_stopped_inside_an_endless_loop_and_frees_the_lock():
    began, stopper, outcome = threading.Event(), Stopper(), []

    @dk.algorithm("conv", "forward")
    def endless(problem, x, w):
        began.set()
        while True:
            pass

    def race():
        try:
            with stopper.watching():
                dk.find(nn.Conv2d(3, 2, 1), SHAPE)
        except Stopped:
            outcome.append("stopped")

    thread = threading.Thread(target=race, daemon=True)
    thread.start()
    assert began.wait(60)
    stopper.stop()
    thread.join(60)
    assert outcome == ["stopped"]
    assert not backend.lock.is_wanted


def test_an_interrupt_ends_find_and_frees_the_lock():
    @dk.algorithm("conv", "forward")
    def interrupted(problem, x, w):
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        dk.find(nn.Conv2d(3, 2, 1), SHAPE)
    assert not backend.lock.is_wanted
