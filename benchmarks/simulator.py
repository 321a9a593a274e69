"""A tiled matrix product in dnnkit's simulator, with all checks, beside Numba's, which has none.

python benchmarks/simulator.py

Each time is the median of five runs, or of three for Numba. It needs no GPU.
"""

import os
import statistics
import time
import tracemalloc
from collections.abc import Callable

os.environ["NUMBA_ENABLE_CUDASIM"] = "1"

import numpy as np
from numba import cuda, float32

import dnnkit as dk

TILE = 16
SOURCE = """
#define TILE 16
__global__ void matmul(const float* a, const float* b, float* c, int n) {
    __shared__ float left[TILE][TILE], right[TILE][TILE];
    int x = threadIdx.x, y = threadIdx.y;
    int row = blockIdx.y * TILE + y, column = blockIdx.x * TILE + x;
    float total = 0;
    for (int start = 0; start < n; start += TILE) {
        left[y][x] = a[row * n + start + x];
        right[y][x] = b[(start + y) * n + column];
        __syncthreads();
        for (int k = 0; k < TILE; k++) total += left[y][k] * right[k][x];
        __syncthreads();
    }
    c[row * n + column] = total;
}
"""


@cuda.jit
def numbas_matmul(a: np.ndarray, b: np.ndarray, c: np.ndarray, n: int) -> None:
    left = cuda.shared.array((TILE, TILE), float32)
    right = cuda.shared.array((TILE, TILE), float32)
    x, y = cuda.threadIdx.x, cuda.threadIdx.y
    row, column = cuda.blockIdx.y * TILE + y, cuda.blockIdx.x * TILE + x
    total = float32(0)
    for start in range(0, n, TILE):
        left[y, x] = a[row, start + x]
        right[y, x] = b[start + y, column]
        cuda.syncthreads()
        for k in range(TILE):
            total += left[y, k] * right[k, x]
        cuda.syncthreads()
    c[row, column] = total


def ours(grid: tuple, args: tuple) -> None:
    """The time includes parsing the source."""
    assert not dk.Kernel(SOURCE, "matmul").trace(grid, (TILE, TILE), args).faults


def numbas(grid: tuple, args: tuple) -> None:
    numbas_matmul[grid, (TILE, TILE)](*args)


def measure(run: Callable[[tuple, tuple], None], n: int, repeats: int) -> tuple[float, float]:
    """The seconds on the clock, and the seconds of CPU time."""
    a, b = np.random.default_rng(0).standard_normal((2, n, n), np.float32)
    times = []
    for _ in range(repeats):
        c, start = np.zeros_like(a), np.array([time.perf_counter(), time.process_time()])
        run((n // TILE, n // TILE), (a, b, c, np.int32(n)))
        times.append([time.perf_counter(), time.process_time()] - start)
        np.testing.assert_allclose(c, a @ b, atol=1e-3)
    clock, cpu = map(statistics.median, zip(*times, strict=True))
    return clock, cpu


def main() -> None:
    print("size   seconds   CPU seconds   CPU ns per multiplication   peak MB")
    results = {}
    for n in (32, 64, 128, 256):
        clock, cpu = results[n] = measure(ours, n, 5)
        tracemalloc.start()
        measure(ours, n, 1)
        peak = tracemalloc.get_traced_memory()[1] / 1e6
        tracemalloc.stop()
        print(f"{n:4} {clock:9.3f} {cpu:13.3f} {cpu / n**3 * 1e9:27.0f} {peak:9.0f}")
    clock, cpu = measure(numbas, 64, 3)
    print(f"Numba at 64: {clock:.2f} s, {clock / results[64][0]:.0f} times as long")
    print(f"In CPU time: {cpu:.2f} s, {cpu / results[64][1]:.0f} times as long")


if __name__ == "__main__":
    main()
