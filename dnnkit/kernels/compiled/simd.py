"""Vectors for Numba. One instruction works on all `LANES` numbers of a vector: this is SIMD.

Numba vectorises a simple loop by itself, but it cannot keep a tile of sums in registers. So these
functions give it LLVM's own instructions. An array is only an address here, as in CUDA C.
"""

from typing import Any

from llvmlite import ir
from numba import float32, types
from numba.core import cgutils
from numba.extending import intrinsic, models, register_model

from dnnkit.kernels.compiled import lanes

LANES = lanes()
Floats: Any = types.CPointer(types.float32)
Ints: Any = types.CPointer(types.int64)
Bytes: Any = types.CPointer(types.uint8)

_VECTOR = ir.VectorType(ir.FloatType(), LANES)


class _VectorType(types.Type):
    pass


Vector = _VectorType("Vector")
register_model(_VectorType)(lambda owner, kind: models.PrimitiveModel(owner, kind, _VECTOR))


def instruction(result: Any, *arguments: Any) -> Any:
    """Make a function for Numba from one that writes LLVM's code with a `builder`."""

    def make(write: Any) -> Any:
        def generate(context: Any, builder: Any, signature: Any, values: Any) -> Any:
            return write(builder, *values)

        typed = result(*arguments), generate
        forms = (lambda _, a: typed, lambda _, a, b: typed, lambda _, a, b, c: typed)
        return intrinsic(forms[len(arguments) - 1])

    return make


def _address(builder: Any, array: Any, index: Any) -> Any:
    return builder.bitcast(builder.gep(array, [index]), _VECTOR.as_pointer())


@instruction(Vector, Floats, types.int64)
def load(builder: Any, array: Any, index: Any) -> Any:
    """Return array[index : index + LANES]."""
    return builder.load(_address(builder, array, index), align=4)


@instruction(types.void, Floats, types.int64, Vector)
def store(builder: Any, array: Any, index: Any, vector: Any) -> None:
    builder.store(vector, _address(builder, array, index), align=4)


@instruction(Vector, float32)
def broadcast(builder: Any, number: Any) -> Any:
    """Return a vector with this number in every lane."""
    zeros = ir.Constant(ir.VectorType(ir.IntType(32), LANES), None)
    first = builder.insert_element(ir.Constant(_VECTOR, None), number, ir.IntType(32)(0))
    return builder.shuffle_vector(first, first, zeros)


@instruction(Vector, Vector, Vector, Vector)
def fma(builder: Any, a: Any, b: Any, c: Any) -> Any:
    """Return a · b + c. This fused multiply-add is one instruction."""
    return builder.fadd(builder.fmul(a, b, flags=["contract"]), c, flags=["contract"])


@instruction(float32, Vector)
def total(builder: Any, vector: Any) -> Any:
    """Return the sum of the lanes."""
    kind = ir.FunctionType(ir.FloatType(), [ir.FloatType(), _VECTOR])
    add = cgutils.get_or_insert_function(
        builder.module, kind, f"llvm.vector.reduce.fadd.v{LANES}f32"
    )
    return builder.call(add, [ir.FloatType()(0), vector], fastmath=["reassoc"])


@instruction(types.CPointer(Vector), types.int64)
def registers(builder: Any, count: Any) -> Any:
    """Return room for up to 16 vectors. If all indices are constants, they stay in registers."""
    return cgutils.alloca_once(builder, _VECTOR, size=16)
