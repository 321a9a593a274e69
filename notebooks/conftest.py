"""How `pytest --nbval` runs the lessons."""

import pytest

import dnnkit as dk


def pytest_collectstart(collector: pytest.Collector) -> None:
    """What depends on the machine is shown as HTML or a picture. All other output must match."""
    if hasattr(collector, "skip_compare"):
        collector.skip_compare += ("text/html",)


def pytest_collection_modifyitems(items: list[pytest.Item]) -> None:
    """Tests reach no network, so a lesson that would download CIFAR-10 runs only if it is there."""
    lessons = {item.path for item in items if item.path.suffix == ".ipynb"}
    needy = {path for path in lessons if b"cifar10(download=True)" in path.read_bytes()}
    if not needy:
        return
    try:
        dk.datasets.cifar10()
    except FileNotFoundError:
        skip = pytest.mark.skip("needs CIFAR-10: run `dnnkit data cifar10`, or set DNNKIT_DATA")
        for item in items:
            if item.path in needy:
                item.add_marker(skip)
