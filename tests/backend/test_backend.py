"""Copies, products, random numbers and captured graphs, against NumPy."""

import numpy as np
import pytest

from dnnkit import backend
from dnnkit.backend import devices, random
from dnnkit.backend.cuda import loader
from dnnkit.backend.cuda.capture import Recorder
from dnnkit.backend.dtypes import FLOATS


def strided(rng, shape, dtype, device):
    """Whole numbers in a view with gaps, reversed axes and any order in memory; and a host copy."""
    order = rng.permutation(len(shape))
    steps = rng.choice([1, 1, 1, 2, -1], len(shape))
    whole = rng.integers(-50, 50, [shape[axis] * abs(steps[axis]) for axis in order]).astype(dtype)
    where = (*(slice(None, None, step) for step in steps), ...)
    views = (
        a.transpose(*np.argsort(order))[where] for a in (backend.to_device(whole, device), whole)
    )
    return next(views), next(views).astype(np.float64)


def test_assign_copies_and_adds_between_any_strides_and_formats(device):
    rng = np.random.default_rng(0)
    for trial in range(60):
        shape = tuple(rng.choice([1, 2, 3, 7, 12], rng.integers(1, 6)).tolist())
        source, values = strided(rng, shape, FLOATS[trial % 4], device)
        target, before = strided(rng, shape, FLOATS[1], device)
        backend.assign(target, source, accumulate=trial % 3 == 0)
        np.testing.assert_array_equal(backend.to_numpy(target), values + before * (trial % 3 == 0))


@pytest.mark.parametrize("dtype", FLOATS, ids=str)
def test_matmul_takes_any_strides(dtype, device):
    rng = np.random.default_rng(1)
    for _ in range(20):
        stack, (m, k, n) = [(), (1,), (3,)][rng.integers(3)], rng.choice([1, 2, 9, 16], 3).tolist()
        a, exact_a = strided(rng, (*stack, m, k), dtype, device)
        b, exact_b = strided(rng, (*stack, k, n), dtype, device)
        out, _ = strided(rng, (*stack, m, n), backend.accumulator(dtype), device)
        np.testing.assert_array_equal(
            backend.to_numpy(backend.matmul(a, b, out)), exact_a @ exact_b
        )


def test_random_numbers_are_uniform_and_the_same_on_every_device(device):
    step = backend.to_device(np.array([7.0]), device)
    numbers = backend.to_numpy(random.uniform((100_000,), device, 2**32 - 5, step, 1))
    np.testing.assert_array_equal(numbers, random.uniform((100_000,), "cpu", 2**32 - 5, 7, 1))
    assert abs(np.histogram(numbers, 10, (0, 1))[0] - 10_000).max() < 400
    other = random.uniform((100_000,), "cpu", 2**32 - 5, 8, 1)
    assert max(abs(np.corrcoef(numbers[1:], b)[0, 1]) for b in (other[1:], numbers[:-1])) < 0.015


@pytest.mark.gpu
def test_a_graph_keeps_its_memory_to_itself_and_then_gives_it_back():
    cp = devices.cupy()
    pool, x = cp.get_default_memory_pool(), cp.ones(2**20)
    before = pool.used_bytes()

    def work():
        return (x + 1) * 2 + 1

    work()
    replay = Recorder().capture(work)
    bystanders = [cp.zeros(2**20) for _ in range(4)]
    x += 1
    assert (replay() == 7).all()
    assert not any(array.any() for array in bystanders)
    del replay, bystanders
    assert pool.used_bytes() <= before


@pytest.mark.gpu
def test_a_rehearsal_compiles_every_kernel_and_launches_none(monkeypatch, three_threads):
    cp, add = devices.cupy(), loader.TemplateKernel(loader.__file__, "adding.cu", "add")
    sums = [(cp.zeros(n), cp.ones(n), cp.ones(n)) for n in range(1, 6)]

    def work():
        for arrays in sums:
            add(1, *arrays, lanes=1)

    loader.precompile(work)
    assert not any(total.any() for total, *_ in sums)
    monkeypatch.delattr(cp, "RawKernel")
    work()
    assert all((total == 2).all() for total, *_ in sums)


@pytest.mark.gpu
def test_a_rehearsal_reports_a_kernel_that_does_not_compile(three_threads):
    cp, add = devices.cupy(), loader.TemplateKernel(loader.__file__, "adding.cu", "add")
    x = cp.ones(4)
    with pytest.raises(cp.cuda.compiler.CompileException, match="lanes"):
        loader.precompile(lambda: [add(1, x, x, x, lanes=2), add(1, x, x, x)])
    assert (backend.add(x, x, "NCHW") == 2).all()
