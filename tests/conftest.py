"""Fixtures shared by every test."""

import os
from pathlib import Path

import pytest

from dnnkit import tuning
from dnnkit.backend import devices
from dnnkit.kernels import threads


@pytest.fixture(scope="session")
def data_root():
    """The folder with the full MNIST and CIFAR-10 files."""
    root = Path(os.environ.get("DNNKIT_DATA", ""))
    if not all((root / name).is_dir() for name in ("mnist", "cifar-10-batches-bin")):
        pytest.skip("needs the full data sets: set DNNKIT_DATA to a folder with MNIST and CIFAR-10")
    return root


@pytest.fixture(params=["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def device(request):
    """Runs a test once on each device."""
    return request.param


@pytest.fixture(scope="module")
def no_races():
    """Convolutions choose their algorithms by the fixed rule, so that nothing is timed."""
    with tuning.fixed_rule():
        yield


@pytest.fixture
def three_threads(monkeypatch):
    """The smallest jobs on the CPU are shared out, unevenly, whatever cores the machine has."""
    monkeypatch.setattr(threads, "allowed", lambda: 3)
    monkeypatch.setattr(threads, "_TOO_SMALL_FOR_BLAS", 0)
    monkeypatch.setattr(threads, "_WORTH_A_THREAD", 1)


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and (reason := devices.why_no_gpu()):
        pytest.skip(f"needs a GPU: {reason}")


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    """Tests neither read nor change the races that the user has cached."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("DNNKIT_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield
