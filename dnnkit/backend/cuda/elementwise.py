"""Launches the kernels that copy, add and hash arrays, one element at a time."""

import functools
import math

import numpy as np

from dnnkit._util.units import ceil_div
from dnnkit.backend.cuda.loader import THREADS, TemplateKernel, element_strides, lanes_for
from dnnkit.backend.devices import Array, cupy
from dnnkit.backend.dtypes import FLOATS
from dnnkit.backend.layouts import Shape

_copy = TemplateKernel(__file__, "copying.cu", "copy")
_add = TemplateKernel(__file__, "adding.cu", "add")
_hash = TemplateKernel(__file__, "random.cu", "hash")

_EACH = 4  # elements that a thread copies


def copy(target: Array, source: Array, accumulate: bool = False) -> Array:
    """`target[...] = source`, or `+=`. Returns the target."""
    if target.dtype not in FLOATS or source.dtype not in FLOATS:
        target[...] = target + source if accumulate else source
        return target
    if target.shape != source.shape:
        raise ValueError(f"cannot copy an array of shape {source.shape} into {target.shape}")
    if target.size:
        rank, walk = _walk(target.shape, *map(element_strides, (target, source)), accumulate)
        firsts = (array[(0,) * array.ndim] for array in (target, source))
        _copy(ceil_div(target.size, THREADS * _EACH), *firsts, numbers=walk, rank=rank, each=_EACH)
    return target


def add(total: Array, a: Array, b: Array) -> None:
    """`total[...] = a + b`, for contiguous vectors of one format."""
    lanes = lanes_for(a.size, total, a, b)
    _add(ceil_div(a.size // lanes, THREADS), total, a, b, lanes=lanes)


def hashed(count: int, keys: tuple[int | Array, ...]) -> Array:
    """`backend.random.hashed` on the GPU."""
    words = cupy().empty(count + 1, np.uint32)
    (live,) = [i for i, key in enumerate(keys) if not isinstance(key, int)] or [-1]
    numbers = np.array([count, *(0 if i == live else key % 2**32 for i, key in enumerate(keys))])
    arrays, blocks = (words[0], None if live < 0 else keys[live]), ceil_div(count, THREADS)
    _hash(blocks, *arrays, numbers=numbers.astype(np.int32), keys=len(keys), live=live)
    return words[:count]


@functools.lru_cache(maxsize=4096)
def _walk(shape: Shape, target: Shape, source: Shape, accumulate: bool) -> tuple[int, np.ndarray]:
    """The kernel's arguments. Two axes are merged if they are contiguous in both arrays."""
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
