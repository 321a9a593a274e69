"""Time and peak memory of loading MNIST, CIFAR-10 and a 60,000-row CSV file, against their targets.

    DNNKIT_DATA=folder python benchmarks/loading.py

Each load runs in a fresh process and includes `mean` and `std`, which training needs. Memory is
the rise of the peak resident size over that of the interpreter with dnnkit imported, so this runs
on Linux only. The exit status is 1 if a target is missed.
"""

import multiprocessing
import re
import statistics
import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np

from dnnkit import datasets

RUNS = 5


def peak_memory() -> int:
    """In bytes. Unlike `getrusage`, this figure is not inherited from the parent process."""
    (kibibytes,) = re.findall(r"VmHWM:\s*(\d+)", Path("/proc/self/status").read_text("utf-8"))
    return int(kibibytes) * 1024


def measure(load: Callable[[], datasets.Dataset]) -> tuple[float, int, int]:
    """Seconds, the rise of peak memory, and the size of the images."""
    before, start = peak_memory(), time.perf_counter()
    data = load()
    assert np.isfinite([data.mean, data.std]).all()
    seconds = time.perf_counter() - start
    return seconds, peak_memory() - before, data.train.images.nbytes + data.test.images.nbytes


def write_csv(path: Path) -> None:
    """MNIST's training images in Kaggle's form: a header, then a label and 784 pixels a row."""
    train = datasets.mnist().train
    table = np.column_stack([train.labels.astype(np.uint8), train.images.reshape(len(train), -1)])
    header = ",".join(["label", *(f"pixel{i}" for i in range(784))])
    np.savetxt(path, table, fmt="%d", delimiter=",", header=header, comments="")


def report(
    name: str, load: Callable[[], datasets.Dataset], most_seconds: int, most_ratio: int
) -> bool:
    """Print a row of the table, and say whether both targets are met."""
    with multiprocessing.get_context("spawn").Pool(1, maxtasksperchild=1) as pool:
        times, peaks, sizes = zip(*pool.map(measure, [load] * RUNS, chunksize=1), strict=True)
    seconds, ratio = statistics.median(times), max(peaks) / sizes[0]
    print(
        f"| {name} | {sizes[0] / 1e6:.0f} MB | {seconds:.2f} s | {most_seconds} s "
        f"| {ratio:.1f}× | {most_ratio}× |"
    )
    return seconds < most_seconds and ratio < most_ratio


def main() -> int:
    print(f"| Data | Images | Time, median of {RUNS} | Target | Peak memory ÷ images | Target |")
    print("|---|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as folder:
        table = Path(folder) / "train.csv"
        write_csv(table)
        met = [
            report("MNIST", datasets.mnist, 1, 3),
            report("CIFAR-10", datasets.cifar10, 2, 3),
            report("CSV, 60,000 rows", partial(datasets.load, table), 10, 10),
        ]
    return 0 if all(met) else 1


if __name__ == "__main__":
    sys.exit(main())
