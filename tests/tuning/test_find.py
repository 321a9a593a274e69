"""Find: what it ranks, what it rejects, what it remembers, and students' own entries."""

import multiprocessing
import shutil
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

import numpy as np
import pytest

import dnnkit as dk
from dnnkit import backend, nn, tuning
from dnnkit.kernels.conv import DIRECTIONS, Im2colRows
from dnnkit.tuning import cache
from dnnkit.tuning.benchmark import Benchmark

SHAPE = (4, 3, 10, 10)


@pytest.fixture(autouse=True)
def fresh_start(tmp_path, monkeypatch):
    monkeypatch.setenv("DNNKIT_CACHE", str(tmp_path))
    built_in = dk.algorithms()
    yield
    for name in set(dk.algorithms()) - set(built_in):
        dk.remove_algorithm(name)


def by_taps(problem, x, w):
    """A forward convolution as a student might write it, for no padding and stride 1."""
    xp, (_, _, rows, columns) = backend.namespace(x), problem.output_shape
    y = xp.zeros(problem.output_shape, x.dtype)
    for r, s in np.ndindex(*problem.kernel_size):
        y += xp.einsum("nchw,kc->nkhw", x[:, :, r : r + rows, s : s + columns], w[:, :, r, s])
    return y


@pytest.mark.parametrize("direction", DIRECTIONS)
def test_every_algorithm_is_ranked_or_rejected(direction, device):
    race = dk.find(nn.Conv2d(3, 4, 3).to(device), SHAPE, direction)
    names = [entry.name for entry in race.ranked]
    assert sorted([*names, *race.rejected]) == sorted(dk.algorithms())
    assert {"direct", "im2col", "winograd2", "winograd4", "fft"} <= set(names)
    assert not any("crashed" in why or "wrong" in why for why in race.rejected.values())
    assert [e.seconds for e in race.ranked] == sorted(e.seconds for e in race.ranked)
    assert all(0 < entry.error < 1e-5 for entry in race.ranked)
    assert names[0] in repr(race)


def test_a_workspace_limit_is_kept(device):
    race = dk.find(nn.Conv2d(3, 4, 3).to(device), SHAPE, workspace_limit=12_000)
    assert race.ranked
    assert all(entry.workspace <= 12_000 for entry in race.ranked)
    assert "the limit is 11.7 KiB" in race.rejected["fft"]


def test_find_disturbs_no_weights_and_no_random_stream():
    def after(searching):
        dk.seed(1)
        layer = nn.Conv2d(3, 4, 3)
        if searching:
            dk.find(layer, SHAPE)
        mask = nn.Dropout().forward(np.ones(50, np.float32))
        return layer.weight.data, nn.Linear(2, 2).weight.data, mask

    assert all(map(np.array_equal, after(True), after(False)))


def out_of_memory(problem, x, w):
    raise MemoryError("no room")


def vandal(problem, x, w):
    y = by_taps(problem, x, w)
    x[...] = 0
    return y


@pytest.mark.parametrize(
    ("function", "reason"),
    [
        (lambda p, x, w: by_taps(p, x, w[:, :, ::-1]), "wrong result"),
        (lambda p, x, w: by_taps(p, x, w) * np.nan, "wrong result"),
        (lambda p, x, w: 1 / 0, "crashed: ZeroDivisionError"),
        (lambda p, x, w: x, "expected an array of shape (4, 4, 8, 8)"),
        (out_of_memory, "ran out of memory"),
        (vandal, "changed its inputs"),
    ],
)
def test_a_bad_entry_is_rejected_and_the_race_goes_on(function, reason, device):
    dk.algorithm("conv", "forward", name="mine")(function)
    race = dk.find(nn.Conv2d(3, 4, 3).to(device), SHAPE)
    assert reason in race.rejected["mine"]
    assert len(race.ranked) >= 5


def test_one_wrong_setting_does_not_disqualify_the_others(monkeypatch):
    right = Im2colRows.forward
    monkeypatch.setattr(Im2colRows, "forward", lambda *a: right(*a) if a[2] == 1 else None)
    race = dk.find(nn.Conv2d(3, 4, 3).to(layout="CHWN"), SHAPE)
    assert [entry.setting for entry in race.ranked if entry.name == "im2col_rows"] == [1]


def test_a_students_algorithm_races_and_trains(device):
    calls = []

    @dk.algorithm("conv", "forward")
    def mine(problem, x, w):
        calls.append(len(x))
        return by_taps(problem, x, w)

    assert "mine" in [e.name for e in dk.find(nn.Conv2d(3, 4, 3).to(device), SHAPE).ranked]
    losses = []
    for algorithm in ("mine", "im2col"):
        dk.seed(0)
        model = nn.Sequential(
            nn.Conv2d(1, 2, 5, algorithm=algorithm), nn.Flatten(), nn.Linear(1152, 10)
        )
        trainer = dk.Trainer(model, dk.datasets.mnist_sample(), batch_size=8, device=device)
        trainer.fit(steps=1, progress=False)
        calls.clear()
        losses.append(trainer.fit(steps=4, progress=False).loss)
        assert calls == [8] * 4 * (algorithm == "mine")
    np.testing.assert_allclose(*losses, rtol=1e-3)


@pytest.mark.gpu
def test_a_raw_kernel_can_enter():
    source = """extern "C" __global__ void scale(const float* x, const float* w, float* y) {
        y[threadIdx.x] = x[threadIdx.x] * w[0];
    }"""
    kernel = backend.namespace("cuda").RawKernel(source, "scale")

    @dk.algorithm("conv", "forward", device="cuda")
    def raw(problem, x, w):
        y = backend.namespace(x).empty_like(x)
        kernel((1,), (x.size,), (x, w, y))
        return y

    assert "raw" in [e.name for e in dk.find(nn.Conv2d(1, 1, 1).to("cuda"), (2, 1, 5, 5)).ranked]


def test_forcing_runs_that_algorithm_or_fails_with_its_reason():
    plan = dk.compile(nn.Conv2d(3, 4, 3, algorithm="winograd2"), SHAPE, training=True)
    assert {c.algorithm.name for c in plan.choices["0"].values()} == {"winograd2"}
    with pytest.raises(ValueError, match="needs a 3×3 kernel at stride 1; this is 5×5"):
        nn.Conv2d(3, 4, 5, algorithm="winograd2").forward(np.zeros(SHAPE, np.float32))
    with pytest.raises(ValueError, match="no algorithm named 'strassen'"):
        dk.compile(nn.Conv2d(3, 4, 5, algorithm="strassen"), SHAPE)


def test_the_fixed_rule_times_nothing_and_wants_determinism(monkeypatch):
    dk.algorithm("conv", "forward", name="mine")(by_taps)
    monkeypatch.setattr(Benchmark, "check", None)
    problem = dk.tuning.problem_of(nn.Conv2d(3, 4, 3), SHAPE)
    with tuning.fixed_rule():
        assert tuning.choose(problem).algorithm.name == "im2col"
        with pytest.raises(ValueError, match="mine is not deterministic"):
            tuning.choose(problem, "mine")


def test_a_race_is_remembered_by_its_problem(monkeypatch):
    layer = nn.Conv2d(3, 4, 3)
    first = dk.find(layer, SHAPE)
    assert dk.find(layer, SHAPE, cache=False) != first
    monkeypatch.setattr(Benchmark, "__init__", None)
    assert dk.find(layer, SHAPE) == first
    with pytest.raises(TypeError, match="not callable"):
        dk.find(layer, (5, 3, 10, 10))


@pytest.mark.parametrize(
    "file", ["kernels/conv/im2col.py", "kernels/conv/tensor_cores.cuh", "ops/window.py"]
)
def test_a_race_is_run_again_after_the_librarys_source_changes(file, tmp_path, monkeypatch):
    def restart():
        monkeypatch.setattr(cache, "_IMPORTED_SOURCE", cache._source_digest())

    copy = shutil.copytree(
        Path(dk.__file__).parent,
        tmp_path / "dnnkit",
        ignore=shutil.ignore_patterns("course", "datasets", "__pycache__"),
    )
    monkeypatch.setattr(cache, "_PACKAGE", copy)
    layer = nn.Conv2d(3, 4, 3)
    first = dk.find(layer, SHAPE)
    restart()
    assert dk.find(layer, SHAPE) == first
    (copy / file).write_bytes((copy / file).read_bytes() + b"\n")
    before_restart = dk.find(layer, SHAPE)
    restart()
    assert first != before_restart != dk.find(layer, SHAPE) != first


@pytest.mark.parametrize(
    "damage",
    [
        lambda text: text[:40],
        lambda text: b"\xff\0",
        lambda text: b"7",
        lambda text: text.replace(b"im2col", b"im2cow"),
    ],
)
def test_a_damaged_cache_costs_one_race(damage):
    layer = nn.Conv2d(3, 4, 3)
    dk.find(layer, SHAPE)
    (file,) = cache.folder().iterdir()
    file.write_bytes(damage(file.read_bytes()))
    again = dk.find(layer, SHAPE)
    assert "im2col" in [entry.name for entry in again.ranked]
    assert dk.find(layer, SHAPE) == again


def write_often(race):
    for _ in range(100):
        cache.store(race, "rules")
        assert cache.load(race.problem, "rules") == race


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
def test_many_processes_can_write_at_once():
    race = dk.find(nn.Conv2d(3, 4, 3), SHAPE, cache=False)
    with ProcessPoolExecutor(4, multiprocessing.get_context("fork")) as pool:
        list(pool.map(write_often, [race] * 4))
    assert len(list(cache.folder().iterdir())) == 1


def test_a_cache_that_cannot_be_written_is_a_warning(tmp_path):
    (tmp_path / "find").write_text("in the way")
    with pytest.warns(UserWarning, match="set DNNKIT_CACHE"):
        assert dk.find(nn.Conv2d(3, 4, 3), SHAPE).ranked
