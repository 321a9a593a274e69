"""Matrix products on the GPU.

cuBLAS is called through its C interface, because `cupy.matmul` cannot be captured in a CUDA graph
and cannot multiply half operands into a float32 result.
"""

import ctypes
import functools
import importlib
from typing import Any

import numpy as np

from dnnkit.backend.cuda import elementwise
from dnnkit.backend.devices import Array, capability, cupy
from dnnkit.backend.dtypes import BFLOAT16, accumulator

# The values of cudaDataType, cublasComputeType_t and cublasMath_t in CUDA's headers.
_DATA = {"float32": 0, "float64": 1, "float16": 2, "complex64": 4, "complex128": 5, "bfloat16": 14}
_COMPUTE_32, _COMPUTE_64 = 68, 70
_NO_REDUCED_PRECISION_SUMS = 16
_SCRATCH_BYTES = 32 * 2**20


def matmul(a: Array, b: Array, out: Array | None = None) -> Array:
    """`backend.matmul` for GPU arrays."""
    if not 2 <= min(a.ndim, b.ndim) <= max(a.ndim, b.ndim) <= 3 or a.shape[-1] != b.shape[-2]:
        raise ValueError(f"cannot multiply matrices of shapes {a.shape} and {b.shape} on a GPU")
    shape = (*np.broadcast_shapes(a.shape[:-2], b.shape[:-2]), a.shape[-2], b.shape[-1])
    if out is not None and out.shape != shape:
        raise ValueError(f"the product has shape {shape}, but out has shape {out.shape}")
    if a.dtype != b.dtype or (a.dtype == BFLOAT16 and capability() < (8, 0)):
        common = np.promote_types(accumulator(a.dtype), accumulator(b.dtype))
        a, b = (x if x.dtype == common else _copied(x, common) for x in (a, b))
    if out is None:
        out = cupy().empty(shape, accumulator(a.dtype))
    if out.dtype in (a.dtype, accumulator(a.dtype)):
        if _leading_dimension(out):
            _gemm(a, b, out)
            return out
        if _leading_dimension(out.swapaxes(-1, -2)):  # (AB)ᵀ = BᵀAᵀ
            _gemm(b.swapaxes(-1, -2), a.swapaxes(-1, -2), out.swapaxes(-1, -2))
            return out
    return elementwise.copy(out, matmul(a, b))


def _copied(matrix: Array, dtype: np.dtype) -> Array:
    return elementwise.copy(cupy().empty(matrix.shape, dtype), matrix)


def _leading_dimension(matrix: Array) -> int | None:
    """The distance from row to row if each row is contiguous, else None."""
    rows, columns = matrix.shape[-2:]
    row_stride, column_stride = (stride // matrix.itemsize for stride in matrix.strides[-2:])
    if (columns > 1 and column_stride != 1) or (rows > 1 and row_stride < columns):
        return None
    return row_stride if rows > 1 else columns


def _operand(matrix: Array) -> tuple[Array, bool, int | None]:
    """The matrix as cuBLAS can read it: whether it is stored transposed, and its row distance."""
    if leading := _leading_dimension(matrix):
        return matrix, False, leading
    if leading := _leading_dimension(matrix.swapaxes(-1, -2)):
        return matrix, True, leading
    return _copied(matrix, matrix.dtype), False, matrix.shape[-1]


def _gemm(a: Array, b: Array, out: Array) -> None:
    """cuBLAS stores by columns, so it sees every matrix transposed and is asked for BᵀAᵀ."""

    def describe(matrix: Array, leading: int | None) -> tuple[Any, ...]:
        stacked = matrix.ndim == 3 and len(matrix) > 1
        stride = ctypes.c_longlong(matrix.strides[0] // matrix.itemsize if stacked else 0)
        return ctypes.c_void_p(matrix.data.ptr), _DATA[matrix.dtype.name], leading, stride

    a, a_transposed, a_leading = _operand(a)
    b, b_transposed, b_leading = _operand(b)
    one, zero = np.ones(1, accumulator(a.dtype)), np.zeros(1, accumulator(a.dtype))
    handle, scratch = _handle()
    _call("cublasSetStream_v2", handle, ctypes.c_void_p(cupy().cuda.get_current_stream().ptr))
    _call(
        "cublasSetWorkspace_v2", handle, ctypes.c_void_p(scratch.ptr), ctypes.c_size_t(scratch.size)
    )
    _call(
        "cublasGemmStridedBatchedEx",
        handle,
        *(int(b_transposed), int(a_transposed)),
        *(out.shape[-1], out.shape[-2], a.shape[-1]),
        ctypes.c_void_p(one.ctypes.data),
        *describe(b, b_leading),
        *describe(a, a_leading),
        ctypes.c_void_p(zero.ctypes.data),
        *describe(out, _leading_dimension(out)),
        len(out) if out.ndim == 3 else 1,
        _COMPUTE_64 if one.real.dtype == np.float64 else _COMPUTE_32,
        -1,  # let cuBLAS choose its kernel
    )


@functools.cache
def _library() -> ctypes.CDLL:
    found = importlib.import_module("cuda.pathfinder").load_nvidia_dynamic_lib("cublas")
    return ctypes.CDLL(found.abs_path)


@functools.cache
def _handle() -> tuple[ctypes.c_void_p, Any]:
    """A cuBLAS handle, with a workspace at a fixed address so that CUDA graphs can use it."""
    handle = ctypes.c_void_p()
    _call("cublasCreate_v2", ctypes.byref(handle))
    _call("cublasSetMathMode", handle, _NO_REDUCED_PRECISION_SUMS)
    return handle, cupy().cuda.Memory(_SCRATCH_BYTES)


def _call(function: str, *arguments: Any) -> None:
    if status := getattr(_library(), function)(*arguments):
        raise RuntimeError(f"{function} failed with cuBLAS status {status}")
