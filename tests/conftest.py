"""Fixtures shared by every test."""

import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def data_root():
    """The folder with the full MNIST and CIFAR-10 files."""
    root = Path(os.environ.get("DNNKIT_DATA", ""))
    if not all((root / name).is_dir() for name in ("mnist", "cifar-10-batches-bin")):
        pytest.skip("needs the full data sets: set DNNKIT_DATA to a folder with MNIST and CIFAR-10")
    return root
