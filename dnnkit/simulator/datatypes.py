"""C's types, with their sizes, their alignment and the NumPy dtype that holds their values."""

from dataclasses import dataclass, field, replace
from functools import cached_property

import numpy as np


@dataclass(frozen=True)
class Type:
    """`kind` is "void", "number", "pointer", "array" or "struct". Equality ignores qualifiers."""

    kind: str
    name: str = field(compare=False)
    dtype: np.dtype
    align: int
    inner: "tuple[Type, ...]" = ()  # a pointer's target, an array's element, or a struct's fields
    length: int | None = None  # of an array; None for `float s[]`
    const: bool = field(default=False, compare=False)
    volatile: bool = field(default=False, compare=False)
    restrict: bool = field(default=False, compare=False)
    reference: bool = field(default=False, compare=False)  # a pointer that was written as `T&`

    def __str__(self) -> str:
        return self.name

    @property
    def size(self) -> int:
        return self.dtype.itemsize

    @property
    def target(self) -> "Type":
        return self.inner[0]

    @property
    def is_integer(self) -> bool:
        return self.kind == "number" and self.dtype.kind in "biu"

    @property
    def shape(self) -> tuple[int, ...]:
        """The lengths of an array's dimensions."""
        return (self.length or 0, *self.target.shape) if self.kind == "array" else ()

    @property
    def element(self) -> "Type":
        """The type that is left when all of an array's dimensions are removed."""
        return self.target.element if self.kind == "array" else self

    @cached_property
    def members(self) -> "dict[str | int, tuple[int, Type]]":
        """The byte offset and type of each field of a struct, or each element of an array."""
        if self.kind == "array":
            return {i: (i * self.target.size, self.target) for i in range(self.length or 0)}
        names, fields = self.dtype.names or (), self.dtype.fields
        return {name: (fields[name][1], self.inner[i]) for i, name in enumerate(names)}  # type: ignore[index]

    @cached_property
    def scalars(self) -> "list[tuple[int, Type]]":
        """The byte offset and type of every number and pointer in a value of this type."""
        if self.kind not in ("array", "struct"):
            return [(0, self)]
        return [
            (start + offset, scalar)
            for start, member in self.members.values()
            for offset, scalar in member.scalars
        ]

    def qualified(self, const: bool = False, volatile: bool = False) -> "Type":
        if self.kind == "array":  # the qualifiers of an array are those of its elements
            return array(self.target.qualified(const, volatile), self.length)
        return replace(self, const=self.const or const, volatile=self.volatile or volatile)


def pointer(target: Type) -> Type:
    name = f"{'const ' * target.const}{target}*"
    return Type("pointer", name, np.dtype(np.int64), 8, (target,))


def array(element: Type, length: int | None) -> Type:
    sizes = "".join(f"[{size or ''}]" for size in (length, *element.shape))
    dtype = np.dtype((element.dtype, (length or 0,)))
    return Type("array", f"{element.element}{sizes}", dtype, element.align, (element,), length)


def struct(name: str, fields: dict[str, Type], align: int = 0) -> Type:
    offsets, end = [], 0
    for member in fields.values():
        offsets.append(end + -end % member.align)
        end = offsets[-1] + member.size
    align = align or max(member.align for member in fields.values())
    formats, size = [member.dtype for member in fields.values()], end + -end % align
    dtype = np.dtype(
        {"names": list(fields), "formats": formats, "offsets": offsets, "itemsize": size}
    )
    return Type("struct", name, dtype, align, tuple(fields.values()))


def _number(name: str, dtype: str) -> Type:
    return Type("number", name, np.dtype(dtype), np.dtype(dtype).itemsize)


VOID = Type("void", "void", np.dtype("V0"), 1)
BOOL, CHAR, UCHAR = _number("bool", "?"), _number("char", "i1"), _number("unsigned char", "u1")
SHORT, USHORT = _number("short", "i2"), _number("unsigned short", "u2")
INT, UINT = _number("int", "i4"), _number("unsigned int", "u4")
LONG, ULONG = _number("long long", "i8"), _number("unsigned long long", "u8")
HALF, FLOAT, DOUBLE = _number("__half", "f2"), _number("float", "f4"), _number("double", "f8")
HALF2 = struct("__half2", {"x": HALF, "y": HALF}, 4)

# float2, float3, float4 and the like. Those of two or four elements are aligned to their size.
VECTORS = {
    f"{name}{count}": struct(
        f"{name}{count}",
        dict.fromkeys("xyzw"[:count], element),
        element.size if count == 3 else min(count * element.size, 16),
    )
    for name, element in {
        **{"char": CHAR, "uchar": UCHAR, "short": SHORT, "ushort": USHORT},
        **{"int": INT, "uint": UINT, "float": FLOAT, "double": DOUBLE},
    }.items()
    for count in (2, 3, 4)
}
