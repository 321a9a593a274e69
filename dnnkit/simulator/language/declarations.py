"""Translates the declarations of variables and types."""

from dataclasses import replace

import numpy as np
from pycparser import c_ast

from dnnkit.simulator import datatypes as dt
from dnnkit.simulator.faults import SourceError
from dnnkit.simulator.language.expressions import expression, initial_value, type_of
from dnnkit.simulator.language.parser import CONSTANT, CONSTEXPR, DEVICE, SHARED, Node
from dnnkit.simulator.language.scope import Scope, Statement, Variable, identifiers
from dnnkit.simulator.language.typenames import DEDUCED
from dnnkit.simulator.language.values import Expr, constant_integer, decayed
from dnnkit.simulator.machine import memory
from dnnkit.simulator.machine.state import NEVER_SET, Machine


def nothing(m: Machine) -> None:
    """The statement for a declaration that needs no code."""


def declaration(scope: Scope, node: Node, top_level: bool = False) -> Statement:
    match node:
        case c_ast.Typedef():
            scope.add(node.name, type_of(scope, node.type))
        case c_ast.StaticAssert():
            if not constant_integer(expression(scope, node.cond), "a static_assert"):
                raise SourceError("this static_assert fails")
        case c_ast.Decl(name=None):  # only a struct or an enum
            type_of(scope, node.type)
        case c_ast.Decl():
            return _variable(scope, node, _space(node, top_level))
        case _:
            raise SourceError("only declarations and functions can be outside a function")
    return nothing


def _space(node: Node, top_level: bool) -> str:
    """Where a variable lives: "shared", "constant", or "local" if each thread has its own."""
    keywords = {*node.storage, *node.funcspec} - {CONSTEXPR}
    if len(set(node.storage)) < len(node.storage):
        raise SourceError("a keyword appears twice in this declaration")
    if SHARED in keywords and keywords <= {SHARED, DEVICE, "static", "extern"}:
        return "shared"
    is_constant = "const" in node.quals or CONSTANT in keywords
    if not keywords and not top_level:
        return "local"
    allowed = {CONSTANT, DEVICE, "static"} if top_level else {"static"}
    if is_constant and node.init and keywords <= allowed:
        return "constant"
    raise SourceError(
        "a static or global variable is only supported as a constant with a value. "
        "Pass other data to the kernel as an argument."
    )


def _variable(scope: Scope, node: Node, space: str) -> Statement:
    type = type_of(scope, node.type)
    if type == DEDUCED and node.init and node.name in identifiers(node.init):
        raise SourceError(f"`{node.name}` is auto, so its value cannot use it")
    type = _completed(scope, type, node.init)
    is_dynamic = "extern" in node.storage
    if is_dynamic != (type.kind == "array" and type.length is None) or type.kind in (
        "void",
        "auto",
    ):
        raise SourceError(
            f"`{node.name}` needs a type with a size, or the form `extern __shared__ float s[];`"
        )
    if space == "shared" and node.init:
        raise SourceError("a __shared__ variable cannot have an initial value; let a thread set it")
    if (
        type.const or type.element.const or type.reference or CONSTEXPR in node.storage
    ) and not node.init:
        raise SourceError(f"`{node.name}` is const or a reference, so it needs a value")
    if space == "constant" or CONSTEXPR in node.storage:
        if not all(expression(scope, leaf).constant is not None for leaf in _leaves(node.init)):
            raise SourceError(f"the value of `{node.name}` must be a constant")
        type = type.qualified(const=True)
    variable = scope.new_variable(node.name, type, space)
    scope.add(node.name, variable)  # as in C, the name is already known in its own initialiser
    value = node.init and initial_value(scope, type, node.init)
    if value and type.const and type.kind == "number" and CONSTANT not in node.storage:
        variable.constant = value.constant
    return nothing if space == "shared" else initialise(variable, value)


def _leaves(node: Node) -> list[Node]:
    """The expressions of an initialiser, without its braces."""
    if isinstance(node, c_ast.InitList):
        return [leaf for child in node.exprs for leaf in _leaves(child)]
    return [node]


def _completed(scope: Scope, type: dt.Type, init: Node) -> dt.Type:
    """The type with `auto`, or the length of `x[]`, filled in from the initialiser."""
    if init and type.kind == "array" and type.length is None and isinstance(init, c_ast.InitList):
        braced = all(isinstance(item, c_ast.InitList) for item in init.exprs)
        each = 1 if braced else len(type.target.scalars)
        return dt.array(type.target, -(-len(init.exprs) // each) or None)
    if init and type == DEDUCED:
        found = decayed(expression(scope, init)).type
        return replace(found, const=type.const, volatile=False, reference=False)
    if init and type.kind == "pointer" and type.target == DEDUCED:
        found = expression(scope, init).type
        if type.reference or found.kind in ("pointer", "array"):
            target = (found if type.reference else found.target).qualified(type.target.const)
            return replace(dt.pointer(target), const=type.const, reference=type.reference)
    return type


def initialise(variable: Variable, value: Expr | None) -> Statement:
    zero = np.zeros((), variable.type.dtype)

    def in_register(m: Machine) -> None:
        register = m.declare(variable, zero, NEVER_SET)
        if value:
            register.write(m, *m.compute(value))

    def in_memory(m: Machine) -> None:
        memory.reset(m, variable, m.use(value) if value else None)

    return in_memory if variable.array else in_register
