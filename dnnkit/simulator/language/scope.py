"""What the translation knows at a place in the source: the names in scope, and their meanings."""

from collections import ChainMap
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from pycparser import c_ast

from dnnkit.simulator.datatypes import Type
from dnnkit.simulator.faults import SourceError
from dnnkit.simulator.language.parser import Node
from dnnkit.simulator.machine.arrays import Array
from dnnkit.simulator.machine.state import Machine
from dnnkit.simulator.machine.threads import Values

Statement: TypeAlias = Callable[[Machine], object]
"""Runs for `machine.active`, and leaves there the threads that go on to the next statement."""


@dataclass(eq=False)
class Variable:
    """It is in a register, unless it has an `array` in memory."""

    name: str
    type: Type
    array: Array | None = None
    constant: Values = None  # its value, if that is known before the kernel runs


@dataclass(eq=False)
class Function:
    name: str
    line: int
    result: Type
    parameters: list[Variable]
    is_kernel: bool = False
    max_threads: int = 1024  # of a block; `__launch_bounds__` lowers it
    body: Statement | None = None  # None after a declaration without a body
    formula: Node = None  # what a constexpr function returns, if that is all it does
    variables: list[Variable] = field(default_factory=list)  # those that are in memory
    calls: "dict[Function, int]" = field(default_factory=dict)  # and the line of each call


class Scope:
    def __init__(self, types: dict[str, Type], file: Function) -> None:
        self.names: ChainMap[str, Variable | Function | Type] = ChainMap({}, dict(types))
        self.function = file  # the one being translated; `file` stands for the top level
        self.addressed: set[str] = set()  # the function's variables whose address is taken
        self.jumps: set[str] = set()  # "break" and "continue", where they are allowed
        self.definitions: dict[Node, Type] = {}  # the structs and enums
        self.line = 1
        self.operations = 0  # the number of expressions translated so far

    def add(self, name: str | None, meaning: Variable | Function | Type) -> None:
        if name in ("bool", "true", "false", "nullptr"):
            raise SourceError(f"`{name}` is a keyword, so it cannot be a name")
        if name and name in self.names.maps[0] and self.names[name] != meaning:
            raise SourceError(f"`{name}` is already declared")
        if name:
            self.names[name] = meaning

    def new_variable(
        self, name: str, type: Type, space: str = "local", addressed: bool = False
    ) -> Variable:
        """It gets memory if it is an array or a struct, is shared, or has its address taken."""
        variable = Variable(name, type)
        addressed |= name in self.addressed and not type.reference
        if type.kind in ("array", "struct") or space == "shared" or addressed:
            variable.array = Array(name, space, type.shape, type.element.size, type.size)
            self.function.variables.append(variable)
        return variable

    def find(self, name: str) -> Any:
        if name not in self.names:
            raise SourceError(f"`{name}` is not declared")
        return self.names[name]

    @contextmanager
    def nested(self, *jumps: str) -> Iterator[None]:
        outer = self.names, self.jumps
        self.names, self.jumps = self.names.new_child(), self.jumps | set(jumps)
        yield
        self.names, self.jumps = outer

    @contextmanager
    def at(self, node: Node) -> Iterator[None]:
        """Set `line` while a node is translated. After an error it stays at the error's line."""
        outer = self.line
        self.line = node.coord.line if node.coord and node.coord.line else outer
        yield
        self.line = outer


def walk(node: Node) -> Iterator[Node]:
    """A node and all the nodes below it."""
    waiting = [node]
    while waiting:
        yield (node := waiting.pop())
        waiting.extend(node)


def identifiers(node: Node) -> list[str]:
    """The names of the variables and functions in an expression."""
    fields = [each.field for each in walk(node) if isinstance(each, c_ast.StructRef)]
    return [each.name for each in walk(node) if isinstance(each, c_ast.ID) and each not in fields]
