"""An epoch of LeNet, and again with ten times the batch or ten times the data.

    python benchmarks/scaling.py cuda|cpu

Memory is the peak of all arrays while a deterministic trainer is made and trained for an epoch.
"""

import sys
import time

from workloads import Workload

from dnnkit.backend import devices, memory
from dnnkit.kernels import workspace


def measure(device: str, batch: int, batches: int) -> tuple[float, int]:
    work = Workload("lenet", (batch, 1, 28, 28), "float32", batches)
    workspace.release()
    peak = memory.peak_bytes(
        lambda: work.trainer(device, deterministic=True).fit(evaluate=False, progress=False), device
    )
    trainer = work.trainer(device)
    trainer.fit(evaluate=False, progress=False)
    start = time.perf_counter()
    trainer.fit(evaluate=False, progress=False)
    return time.perf_counter() - start, peak


if __name__ == "__main__":
    (device,) = sys.argv[1:]
    batch = 1024 if device == "cuda" else 128  # enough to keep the device busy
    print(devices.describe(device), "| Batch | Steps | ms | MiB |", "|--:|--:|--:|--:|", sep="\n")
    for size, steps in ((batch, 20), (10 * batch, 20), (batch, 200)):
        seconds, peak = measure(device, size, steps)
        print(f"| {size:,} | {steps} | {seconds * 1e3:,.1f} | {peak / 2**20:,.0f} |", flush=True)
