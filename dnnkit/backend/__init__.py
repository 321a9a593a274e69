"""NumPy or CuPy: everything that knows which of the two is underneath."""

from dnnkit.backend.arrays import add, aligned, assign, clear, convert, empty, widen, zeros
from dnnkit.backend.blas import matmul
from dnnkit.backend.devices import Array, device_of, namespace, to_device, to_numpy
from dnnkit.backend.dtypes import accumulator, is_half
from dnnkit.backend.kernels import Kernel, blocks_for
from dnnkit.backend.layouts import Shape
from dnnkit.backend.locking import lock

# What a student's own layer needs to run on either device. The rest serves the library itself.
__all__ = ["matmul", "namespace", "to_device", "to_numpy"]
