"""The forward pass of `HalfLinear` beside float32 `Linear` on a GPU, conversions included.

python benchmarks/half_linear.py
"""

import functools

from dnnkit import nn
from dnnkit.backend import devices, random, timing

SIZE = 4096

if __name__ == "__main__":
    x, times = random.uniform((SIZE, SIZE), "cuda", 0) - 0.5, []
    print(
        devices.describe("cuda"),
        "| Layer | ms | TFLOP/s | Speed-up |",
        "|---|--:|--:|--:|",
        sep="\n",
    )
    for kind in (nn.Linear, nn.HalfLinear):
        run = functools.partial(kind(SIZE, SIZE).to("cuda").forward, x)
        run()
        times.append(seconds := timing.median_seconds(run, "cuda", capture=False))
        rate = 2 * SIZE**3 / seconds / 1e12
        print(f"| {kind.__name__} | {seconds * 1e3:.2f} | {rate:.0f} | {times[0] / seconds:.1f} |")
