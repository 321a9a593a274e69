"""A translated expression, and C's rules for converting it to another type."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from dnnkit.simulator.datatypes import BOOL, HALF, INT, VOID, Type, pointer
from dnnkit.simulator.faults import SourceError
from dnnkit.simulator.language.scope import Variable
from dnnkit.simulator.machine import memory
from dnnkit.simulator.machine.memory import Location
from dnnkit.simulator.machine.state import Computation, Machine
from dnnkit.simulator.machine.threads import Values


@dataclass(kw_only=True)
class Expr(Computation):
    """`run(machine)` gives its values. It can be assigned to if it has `locate` or `register`."""

    type: Type
    constant: Values = None
    locate: Callable[[Machine], Location] | None = None
    register: Variable | None = None


def constant(type: Type, value: Any) -> Expr:
    value = type.dtype.type(value) if type.kind != "struct" else value
    return Expr(lambda m: value, type=type, constant=value)


def apply(type: Type, function: Callable[..., Values], *operands: Expr) -> Expr:
    """`function` of the operands' values. It is computed at once if all of them are constant."""
    size = 1 + sum(operand.operations for operand in operands)
    if all(operand.constant is not None for operand in operands):
        return constant(type, function(*(operand.constant for operand in operands)))
    runs = [operand.run for operand in operands]
    return Expr(lambda m: function(*[run(m) for run in runs]), size, type=type)


def in_memory(type: Type, locate: Callable[[Machine], Location]) -> Expr:
    """The object at an address. The value of an array is the address of its first element."""
    if type.kind == "array":
        return Expr(lambda m: locate(m).address, type=type, locate=locate)
    return Expr(lambda m: memory.load(m, locate(m)), type=type, locate=locate)


def decayed(value: Expr) -> Expr:
    """An array as a pointer to its first element. Any other value stays as it is."""
    if value.type.kind == "array":
        return replace(value, type=pointer(value.type.target), locate=None)
    return value


def address_of(value: Expr) -> Expr:
    if not (locate := value.locate):
        raise SourceError("this is not a variable or an element, so it has no address")
    return Expr(lambda m: locate(m).address, value.operations, type=pointer(value.type))


def convert(value: Expr, type: Type, cast: bool = False) -> Expr:
    """The value as `type`. A cast also allows conversions between different pointers."""
    value = decayed(value)
    old = value.type
    if old.kind == type.kind == "number" or (old.kind == "pointer" and type == BOOL):
        if old != type:
            return apply(type, lambda values: _convert_numbers(values, type.dtype), value)
    elif old.kind == type.kind == "pointer":
        is_null = old.name == "nullptr_t"
        fits = type.target in (old.target, VOID) and type.target.const >= old.target.const
        if not (cast or is_null or (fits and type.target.volatile >= old.target.volatile)):
            raise SourceError(f"{old} does not convert to {type} without a cast")
    elif type.kind == "pointer" and old.is_integer and value.constant == 0:
        return constant(type, 0)
    elif old != type or old.kind != "struct":
        raise SourceError(f"converting {old} to {type} is not possible, or not supported")
    return Expr(value.run, value.operations, type=type, constant=value.constant)


def _convert_numbers(values: Values, dtype: np.dtype) -> Values:
    if values.dtype.kind != "f" or dtype.kind not in "iu":
        return values.astype(dtype)
    # The GPU rounds towards zero, and gives the nearest integer that fits. NaN gives 0.
    wide = np.dtype(f"{dtype.kind}{max(dtype.itemsize, 4)}")
    low, high, values = np.iinfo(wide).min, np.iinfo(wide).max, values.astype(np.float64)
    inside = np.where((values > low) & (values < high), values, 0).astype(wide)
    return np.where(values >= high, high, np.where(values <= low, low, inside)).astype(dtype)


def promoted(type: Type) -> Type:
    """Integers that are smaller than an int are computed as ints."""
    if type.kind != "number":
        raise SourceError(f"a number is needed here, not {type}")
    return INT if type.is_integer and type.size < 4 else type


def common_type(a: Type, b: Type) -> Type:
    """C's usual arithmetic conversions: floating point wins, then the larger, then the unsigned."""
    a, b = promoted(a), promoted(b)
    if a != b and HALF in (a, b):
        raise SourceError(
            f"an operation on {a} and {b} is ambiguous; convert with __half2float or __float2half"
        )
    return max(a, b, key=lambda type: (type.dtype.kind == "f", type.size, type.dtype.kind == "u"))


def integer(value: Expr, what: str) -> Expr:
    if not value.type.is_integer:
        raise SourceError(f"{what} must be an integer, not {value.type}")
    return convert(value, promoted(value.type))


def constant_integer(value: Expr, what: str) -> int:
    if integer(value, what).constant is None:
        raise SourceError(f"{what} must be a constant, such as a number, a #define or a constexpr")
    return int(value.constant)


def aggregate(type: Type, members: list[Expr]) -> Expr:
    """A struct or array from its first members, already converted. The other members are zero."""

    def run(m: Machine) -> Values:
        whole: Values = np.zeros(len(m.active), type.dtype)
        for key, member in zip(type.members, members, strict=False):
            whole[key if type.kind == "struct" else (slice(None), key)] = member.run(m)
        return whole

    return Expr(run, 1 + sum(member.operations for member in members), type=type)
