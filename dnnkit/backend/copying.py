"""Launching the kernel of copying.cu."""

import functools
import math

import numpy as np

from dnnkit.backend.devices import Array
from dnnkit.backend.kernels import THREADS, Kernel, blocks_for, element_strides
from dnnkit.backend.layouts import Shape

_copy = Kernel(__file__, "copying.cu", "copy")

_EACH = 4  # elements that a thread copies


def copy(target: Array, source: Array, accumulate: bool) -> None:
    if target.shape != source.shape:
        raise ValueError(f"cannot copy an array of shape {source.shape} into {target.shape}")
    if target.size:
        rank, walk = _walk(target.shape, *map(element_strides, (target, source)), accumulate)
        firsts = (array[(0,) * array.ndim] for array in (target, source))
        _copy(
            blocks_for(target.size, THREADS * _EACH), *firsts, numbers=walk, rank=rank, each=_EACH
        )


@functools.lru_cache(maxsize=4096)
def _walk(shape: Shape, target: Shape, source: Shape, accumulate: bool) -> tuple[int, np.ndarray]:
    """Neighbouring axes merge where both arrays run straight on from one to the next."""
    axes: list[list[int]] = []
    for size, *strides in sorted(zip(shape, target, source, strict=False), key=lambda a: abs(a[1])):
        if axes and strides == [axes[-1][0] * stride for stride in axes[-1][1:]]:
            axes[-1][0] *= size
        elif size > 1:
            axes.append([size, *strides])
    numbers = [math.prod(shape), accumulate]
    for size, *strides in axes:
        shift = (size - 1).bit_length()  # Granlund and Montgomery's division by a constant
        numbers += [size, 2**32 * (2**shift - size) // size + 1, shift, *strides]
    return len(axes), np.array(numbers, np.int64).astype(np.int32)
