"""Turns the types that are written in the source into `Type`s."""

from collections.abc import Callable
from dataclasses import replace

from pycparser import c_ast

from dnnkit.simulator import datatypes as dt
from dnnkit.simulator.datatypes import Type
from dnnkit.simulator.faults import SourceError
from dnnkit.simulator.language.parser import AUTO, REFERENCE, WRITTEN_INT, Node
from dnnkit.simulator.language.scope import Scope, Variable
from dnnkit.simulator.language.values import Expr, constant_integer

MAX_BYTES = 64 * 1024  # of one array or struct
DEDUCED = replace(dt.VOID, kind="auto", name="auto")
BUILT_IN = {"bool": dt.BOOL, "__half": dt.HALF, "__half2": dt.HALF2, AUTO: DEDUCED, **dt.VECTORS}

_INTEGERS = {
    "char": (dt.CHAR, dt.UCHAR),
    **dict.fromkeys(("short", "int short"), (dt.SHORT, dt.USHORT)),
    **dict.fromkeys(("", "int"), (dt.INT, dt.UINT)),
    **dict.fromkeys(("long", "int long", "long long", "int long long"), (dt.LONG, dt.ULONG)),
}
_OTHERS = {"void": dt.VOID, "float": dt.FLOAT, "double": dt.DOUBLE}


def from_keywords(words: list[str]) -> Type:
    """The type of words such as `unsigned long long`, in any order."""
    signs = [word for word in words if word in ("signed", "unsigned")]
    rest = " ".join(sorted(word for word in words if word not in signs))
    if rest in _INTEGERS and len(signs) <= 1:
        return _INTEGERS[rest][signs == ["unsigned"]]
    if rest in _OTHERS and not signs:
        return _OTHERS[rest]
    raise SourceError(f"`{' '.join(words)}` is not a supported type")


def resolve(scope: Scope, node: Node, expression: Callable[[Scope, Node], Expr]) -> Type:
    """The type of a declarator. `expression` translates the sizes of arrays."""

    def type_of(node: Node) -> Type:
        match node:
            case c_ast.Typename():
                return type_of(node.type)
            case c_ast.TypeDecl():
                return qualify(type_of(node.type), node.quals)
            case c_ast.IdentifierType(names=[name]) if name in scope.names:
                return named(name)
            case c_ast.IdentifierType(names=["int"]):
                raise SourceError("a type is missing here")
            case c_ast.IdentifierType():
                return from_keywords([name.replace(WRITTEN_INT, "int") for name in node.names])
            case c_ast.PtrDecl():
                if (target := type_of(node.type)).reference:
                    raise SourceError("a pointer or reference to a reference is not allowed")
                return qualify(dt.pointer(target), node.quals)
            case c_ast.ArrayDecl():
                return array(member(node.type), node.dim)
            case c_ast.Struct(decls=None) | c_ast.Enum(values=None):
                if (named(node.name).kind == "struct") != isinstance(node, c_ast.Struct):
                    raise SourceError(f"`{node.name}` is another kind of type")
                return named(node.name)
            case c_ast.Struct() | c_ast.Enum():
                if node not in scope.definitions:  # `struct {...} a, b;` has one node for both
                    defined = struct(node) if isinstance(node, c_ast.Struct) else enum(node)
                    scope.definitions[node] = defined
                    scope.add(node.name, defined)
                return scope.definitions[node]
        raise SourceError("pointers to functions, and functions in a struct, are not supported")

    def named(name: str) -> Type:
        if not isinstance(type := scope.find(name), Type):
            raise SourceError(f"`{name}` is not a type")
        return type

    def member(node: Node) -> Type:
        type = type_of(node)
        if not type.size or type.reference:
            raise SourceError(f"an element or a field needs a type with a size, not {type}")
        return type

    def array(element: Type, size: Node) -> Type:
        if size is None:
            return dt.array(element, None)
        length = constant_integer(expression(scope, size), "the size of an array")
        if not 0 < length * element.size <= MAX_BYTES:
            raise SourceError(f"an array of {length} {element} must have 1 to {MAX_BYTES:,} bytes")
        return dt.array(element, length)

    def struct(node: Node) -> Type:
        plain = [
            field
            for field in node.decls
            if isinstance(field, c_ast.Decl) and field.name and not field.bitsize
        ]
        fields = {field.name: member(field.type) for field in plain}
        size = sum(field.size for field in fields.values())
        if len(fields) < len(node.decls) or not 0 < size <= MAX_BYTES:
            raise SourceError("a struct needs plain fields with different names, of at most 64 KiB")
        return dt.struct(node.name or "struct", fields)

    def enum(node: Node) -> Type:
        value = -1
        for item in node.values.enumerators:
            given = item.value and constant_integer(expression(scope, item.value), "an enum value")
            value = value + 1 if given is None else given
            if not -(2**31) <= value < 2**31:
                raise SourceError("an enum value must fit an int")
            number = dt.INT.dtype.type(value)
            scope.add(item.name, Variable(item.name, dt.INT.qualified(const=True), None, number))
        return dt.INT

    return type_of(node)


def qualify(type: Type, qualifiers: list[str]) -> Type:
    if "restrict" in qualifiers and type.kind != "pointer":
        raise SourceError("__restrict__ belongs after the * of a pointer")
    type = type.qualified("const" in qualifiers, "volatile" in qualifiers)
    return replace(type, restrict="restrict" in qualifiers, reference=REFERENCE in qualifiers)
