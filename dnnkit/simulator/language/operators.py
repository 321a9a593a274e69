"""C's operators, applied to expressions that are already translated."""

import operator
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from dnnkit.simulator.datatypes import BOOL, HALF, INT, LONG, VOID, Type
from dnnkit.simulator.faults import SourceError
from dnnkit.simulator.language.values import (
    Expr,
    apply,
    common_type,
    constant,
    convert,
    decayed,
    integer,
    promoted,
)
from dnnkit.simulator.machine import memory
from dnnkit.simulator.machine.state import DEFINED, Machine
from dnnkit.simulator.machine.threads import Values

UNARY: dict[str, Any] = {"-": operator.neg, "+": operator.pos, "~": operator.invert}
ARITHMETIC = {"+": operator.add, "-": operator.sub, "*": operator.mul, "/": operator.truediv}
BITWISE = {"&": operator.and_, "|": operator.or_, "^": operator.xor}
SHIFTS = {"<<": np.left_shift, ">>": np.right_shift}
COMPARISONS = {
    **{"<": operator.lt, "<=": operator.le, ">": operator.gt, ">=": operator.ge},
    **{"==": operator.eq, "!=": operator.ne},
}


def unary(op: str, value: Expr) -> Expr:
    if op == "!":
        return apply(BOOL, np.logical_not, condition(value))
    if op == "~":
        value = integer(value, "the operand of ~")
    value = convert(value, promoted(value.type))
    return apply(value.type, UNARY[op], value)


def binary(op: str, a: Expr, b: Expr, line: int) -> Expr:
    if op == "&&":
        return choose(a, condition(b), constant(BOOL, False))
    if op == "||":
        return choose(a, constant(BOOL, True), condition(b))
    a, b = decayed(a), decayed(b)
    if op in COMPARISONS:
        return _compare(op, a, b)
    if "pointer" in (a.type.kind, b.type.kind):
        return _pointer_arithmetic(op, a, b, line)
    if op not in ARITHMETIC:
        a, b = (integer(x, f"an operand of {op}") for x in (a, b))
    type = a.type if op in SHIFTS else common_type(a.type, b.type)
    a, b = convert(a, type), convert(b, type)
    if op in ("/", "%") and type.is_integer:
        return _divide(op, a, b, line)
    return apply(type, (ARITHMETIC | BITWISE | SHIFTS)[op], a, b)


def _divide(op: str, a: Expr, b: Expr, line: int) -> Expr:
    """C rounds a quotient towards zero, where Python rounds it down."""
    function: Any = np.fmod if op == "%" else lambda x, y: (x - np.fmod(x, y)) // y
    if b.constant:
        return apply(a.type, function, a, b)

    def run(m: Machine) -> Values:
        x, y = a.run(m), b.run(m)
        if not y.all():
            problem = "divides an integer by zero, and uses the result. Check the divisor first."
            m.mark_undefined(np.where(y == 0, m.cause(line, problem), DEFINED))
        return function(x, y)

    return Expr(run, type=a.type)


def _compare(op: str, a: Expr, b: Expr) -> Expr:
    type, function = _type_for_both(a, b), COMPARISONS[op]
    if type.kind != "pointer":
        type = promoted(type)
    a, b = convert(a, type), convert(b, type)
    # An unsigned number is never below zero, however close to zero it comes.
    zero = b if op in (">=", "<") else a if op in ("<=", ">") else None
    never_changes = type.dtype.kind == "u" and zero is not None and zero.constant == 0
    if never_changes or (a.constant is not None and b.constant is not None):
        return apply(BOOL, function, a, b)

    def run(m: Machine) -> Values:
        x, y = a.run(m), b.run(m)
        for watch in m.watches:
            watch.compare(run, x, y)
        return function(x, y)

    return Expr(run, a.operations + b.operations + 1, type=BOOL)


def condition(value: Expr) -> Expr:
    """The value as a bool: whether it is not zero."""
    if value.type.kind == "number" and value.type != BOOL:
        return _compare("!=", value, constant(value.type, 0))
    return convert(value, BOOL)


def _type_for_both(a: Expr, b: Expr) -> Type:
    """The type in which two values are compared, or in which `?:` gives one of them."""
    pointers = [x.type for x in (a, b) if x.type.kind == "pointer"]
    if pointers:
        return max(
            pointers, key=lambda p: (p.name != "nullptr_t", p.target.const, p.target.volatile)
        )
    return a.type if a.type == b.type else common_type(a.type, b.type)


def _pointer_arithmetic(op: str, a: Expr, b: Expr, line: int) -> Expr:
    if op == "+" and b.type.kind == "pointer":
        a, b = b, a
    if op not in "+-" or a.type.kind != "pointer" or not (size := a.type.target.size):
        raise SourceError(f"{a.type} {op} {b.type} is not allowed")
    if op == "-" and b.type == a.type:
        return apply(LONG, lambda x, y: (x - y) // size, a, b)
    step, count = size if op == "+" else -size, convert(integer(b, "an offset"), LONG)
    return apply(a.type, lambda address, i: address + i * step, a, count)


def choose(test: Expr, yes: Expr, no: Expr) -> Expr:
    """`test ? yes : no`. Each thread computes only the side that it takes."""
    test, yes, no = condition(test), decayed(yes), decayed(no)
    type = _type_for_both(yes, no)
    yes, no = convert(yes, type), convert(no, type)
    if test.constant is not None:
        return yes if test.constant else no

    def run(m: Machine) -> Values:
        everyone, taken = m.active, test.run(m)
        if (first := everyone.where(taken)) is everyone or not first:
            return yes.run(m) if first else no.run(m)
        values = np.empty(len(everyone), type.dtype)
        m.active = first
        values[taken] = yes.run(m)
        m.active = everyone.where(~taken)
        values[~taken] = no.run(m)
        m.active = everyone
        return values

    return Expr(run, type=type)


def assign(target: Expr, op: str, value: Expr, line: int, gives_old: bool = False) -> Expr:
    """`target = value`, or `target op= value`. The target's address is computed only once."""
    type, register, locate = target.type, target.register, target.locate
    if not (register or locate) or type.kind == "array":
        raise SourceError("only a variable, an element or a field can be assigned to")
    if type.const:
        raise SourceError(f"this {type} is const, so it cannot be changed")
    if not op or type == HALF:
        value = convert(value, type)
    # `update` computes the new value from two values that `run` leaves in the machine.
    old_key, value_key = object(), object()
    old, operand = Expr(_taken(old_key), type=type), replace(value, run=_taken(value_key))
    update = convert(binary(op, old, operand, line), type) if op else operand

    def run(m: Machine) -> Values:
        outer, m.undefined = m.undefined, None
        operands = value.run(m)
        location = locate(m) if locate else None
        before = None if not op else memory.load(m, location) if location else target.run(m)
        m.temporaries[old_key], m.temporaries[value_key] = before, operands
        after = update.run(m)
        causes, m.undefined = m.undefined_causes(), outer
        if location:
            m.require_defined(causes)
            memory.store(m, location, after)
        else:
            m.registers[register].write(m, after, causes)
            m.mark_undefined(causes)
        return before if gives_old else after

    return Expr(run, type=type)


def increment(target: Expr, op: str, line: int) -> Expr:
    """`++x` and `--x`, or `x++` and `x--`, which pycparser calls "p++" and "p--"."""
    if target.type == BOOL:
        raise SourceError("++ and -- are not allowed on a bool")
    one = constant(target.type if target.type.dtype.kind == "f" else INT, 1)
    return assign(target, op[-1], one, line, gives_old=op[0] == "p")


def discard(value: Expr) -> Expr:
    """`(void)value`, or a value that is computed only for its effects."""
    return Expr(lambda m: m.compute(value) and None, type=VOID)


def _taken(key: object) -> Callable[[Machine], Values]:
    return lambda m: m.temporaries[key]
