"""Work shared among the CPU's cores gives what one core would."""

import multiprocessing
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from threadpoolctl import threadpool_info

from dnnkit import backend
from dnnkit.kernels import threads


def blas_threads():
    """Of NumPy's BLAS. SciPy, which other tests import, loads another one."""
    files = {library.filepath for library in backend.devices.BLAS.lib_controllers}
    return [each["num_threads"] for each in threadpool_info() if each["filepath"] in files]


def test_threads_are_limited_but_never_added_and_then_restored():
    before = blas_threads()
    with threads.at_most(0), threads.at_most(64):
        assert min(blas_threads(), default=1) == 1
        assert threads.split_range(100, 1e12) == [slice(0, 100)]
    assert blas_threads() == before


def test_a_limit_holds_in_a_thread_other_than_the_last_to_set_one():
    """A live run trains in a thread of its own."""

    def within_a_limit():
        with threads.at_most(1):
            return threads.allowed()

    with ThreadPoolExecutor(1) as pool:
        assert [within_a_limit(), pool.submit(within_a_limit).result(), within_a_limit()] == [1] * 3
        threads.run_all([int, int])  # this sets a limit too
        assert pool.submit(within_a_limit).result() == 1


def test_shares_run_side_by_side_in_the_callers_settings(three_threads):
    both = threading.Barrier(2, timeout=60)

    def work(share):
        both.wait()
        inner = threads.parallel_for(lambda part: part, 5, 1e12)
        return share, inner, np.geterr()["over"], max(blas_threads(), default=1)

    with np.errstate(over="raise"):
        results = threads.parallel_for(work, 2, 1e12)
    assert results == [(slice(i, i + 1), [slice(0, 5)], "raise", 1) for i in range(2)]


def test_work_that_is_left_to_blas_is_whole_and_has_all_its_threads(three_threads):
    with threads.left_to_blas(True):
        results = threads.parallel_for(lambda share: (share, blas_threads()), 7, 1e12)
        assert threads.split_range(7, 1e12) == [slice(0, 7)]
    assert results == [(slice(0, 7), blas_threads())]


@pytest.mark.parametrize("failing", [0, 2, 4])
def test_an_error_comes_back_once_every_share_is_done(failing, three_threads):
    before, visits = blas_threads(), np.zeros(7, int)

    def work(share):
        visits[share] += 1
        if share.start == failing:
            raise KeyError(failing)

    with pytest.raises(KeyError):
        threads.parallel_for(work, 7, 1e12)
    assert visits.tolist() == [1] * 7
    assert blas_threads() == before


@pytest.mark.skipif("fork" not in multiprocessing.get_all_start_methods(), reason="needs fork")
@pytest.mark.filterwarnings("ignore:.*fork:DeprecationWarning")
def test_a_forked_process_gets_helpers_of_its_own(three_threads):
    square = np.ones((6, 6))
    backend.matmul(square, square)
    with multiprocessing.get_context("fork").Pool(1) as pool:
        assert (pool.apply_async(backend.matmul, (square, square)).get(60) == 6).all()


@pytest.mark.parametrize("seed", range(30))
def test_shared_products_match_numpy(seed, three_threads):
    rng = np.random.default_rng(seed)
    (m, k, n), stacks = rng.integers(0, 9, 3), [(), (1,), (17,), (2, 17), (17, 1)]
    a, b = (rng.normal(size=(*stacks[rng.integers(5)], *size)) for size in ((m, k), (k, n)))
    if {a.shape[:-2], b.shape[:-2]} == {(2, 17), (17, 1)}:
        b = b[0, 0]
    np.testing.assert_allclose(backend.matmul(a, b), a @ b, atol=1e-12, strict=True)


def test_a_product_may_overwrite_its_operand(three_threads):
    a = np.random.default_rng(0).normal(size=(9, 9))
    expected = a @ a
    np.testing.assert_allclose(backend.matmul(a, a, a), expected)
