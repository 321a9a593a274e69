"""The roofline: a device computes only so fast, and fetches from memory only so fast.

Work that does i operations for each byte it moves can reach at most

    min(peak operations a second,  i · peak bytes a second)

Left of the ridge, where the two meet, memory is the limit; right of it, arithmetic is.
(Williams, Waterman and Patterson, 2009.)
"""

import functools
from dataclasses import dataclass

from dnnkit import backend
from dnnkit.backend import devices, dtypes, random, timing
from dnnkit.kernels.conv import ConvProblem
from dnnkit.tuning.race import Entry

_MATRIX_SIDE = {"cpu": 768, "cuda": 4096}
_COPIED_BYTES = {"cpu": 2**26, "cuda": 2**28}  # too many for a cache to hold


@dataclass(frozen=True)
class Ceilings:
    """What a device was seen to do in one number format."""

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
    """The definition's operations a second. Winograd and FFT do fewer, so may pass the roof."""
    return problem.flops / entry.seconds


@functools.cache
def measure_ceilings(device: str, dtype: str) -> Ceilings:
    side, xp = _MATRIX_SIDE[device], backend.namespace(device)
    with backend.lock:
        matrix = backend.convert(random.uniform((side, side), device, 0), dtypes.resolve(dtype))
        product = backend.matmul(matrix, matrix)
        multiplying = timing.median_seconds(
            lambda: backend.matmul(matrix, matrix, product), device, capture=True
        )
        source = xp.ones(_COPIED_BYTES[device], "uint8")
        target = source.copy()
        copying = timing.median_seconds(lambda: xp.copyto(target, source), device, capture=False)
    devices.release_memory(device)
    return Ceilings(2 * side**3 / multiplying, 2 * source.nbytes / copying)
