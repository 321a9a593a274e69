"""The roofline model: a device has a peak rate of arithmetic, and a peak rate of memory traffic.

Work that does i operations for each byte it moves can reach at most

    min(peak operations a second,  i · peak bytes a second)

The two limits are equal at the ridge. Below that intensity memory is the limit, and above it
arithmetic is. (Williams, Waterman and Patterson, 2009.)
"""

import functools
from dataclasses import dataclass

from dnnkit import backend
from dnnkit.backend import devices, dtypes, random, timing
from dnnkit.kernels.conv import ConvProblem
from dnnkit.kernels.products import matmul
from dnnkit.tuning.results import Entry

_MATRIX_SIDE = {"cpu": 768, "cuda": 4096}
_COPIED_BYTES = {"cpu": 2**26, "cuda": 2**28}  # more than a cache holds


@dataclass(frozen=True)
class Ceilings:
    """The measured peak rates of a device in one number format."""

    flops: float  # operations a second, in a large matrix product
    bandwidth: float  # bytes read and written a second, in a large copy

    @property
    def ridge(self) -> float:
        return self.flops / self.bandwidth

    def attainable(self, intensity: float) -> float:
        return min(self.flops, intensity * self.bandwidth)


def intensity(problem: ConvProblem, entry: Entry) -> float:
    """Operations a byte, if the algorithm writes its workspace once and reads it once."""
    return problem.flops / (problem.bytes_moved + 2 * entry.workspace)


def speed(problem: ConvProblem, entry: Entry) -> float:
    """The definition's operations a second. Winograd and FFT do fewer, so may exceed the peak."""
    return problem.flops / entry.seconds


@functools.cache
def measure_flops(device: str, dtype: str) -> float:
    """The operations a second of a large matrix product."""
    side = _MATRIX_SIDE[device]
    with backend.lock:
        matrix = backend.convert(random.uniform((side, side), device, 0), dtypes.resolve(dtype))
        multiply = functools.partial(matmul, matrix, matrix, matmul(matrix, matrix))
        if device == "cpu":
            return 2 * side**3 / min(timing.time_undisturbed(multiply) for _ in range(7))
        return 2 * side**3 / timing.median_seconds(multiply, device, capture=True)


@functools.cache
def measure_ceilings(device: str, dtype: str) -> Ceilings:
    flops, xp = measure_flops(device, dtype), backend.namespace(device)
    with backend.lock:
        source = xp.ones(_COPIED_BYTES[device], "uint8")
        target = source.copy()
        copying = timing.median_seconds(lambda: xp.copyto(target, source), device, capture=False)
    devices.release_memory(device)
    return Ceilings(flops, 2 * source.nbytes / copying)
