"""Numbers, characters and strings as they are written in the source."""

import codecs
import re
from contextlib import suppress

import numpy as np

from dnnkit.simulator.datatypes import CHAR, DOUBLE, FLOAT, INT, LONG, UINT, ULONG
from dnnkit.simulator.faults import SourceError
from dnnkit.simulator.language.values import Expr, constant


def literal(kind: str, text: str) -> Expr:
    """`kind` is the type that pycparser gives the literal."""
    if kind in ("float", "double"):
        digits = text[:-1] if kind == "float" else text
        is_hex = "x" in digits.lower()
        with suppress(OverflowError):
            real = float.fromhex(digits) if is_hex else float(digits)
            if np.isfinite(
                (value := constant(FLOAT if kind == "float" else DOUBLE, real)).constant
            ):
                return value
        raise SourceError(f"{text} is too large for a {kind}; for infinity, write INFINITY")
    if text[0] == "'" and len(characters := unescape(text)) == 1:
        return constant(CHAR, np.frombuffer(characters, np.int8)[0])
    if kind == "string":
        raise SourceError("a string is only supported as an argument of printf")
    if not (found := re.fullmatch(r"(0x|0b|0(?=\d))?([\da-f]+)([ul]*)", text.lower())):
        raise SourceError(f"the literal {text} is not supported")
    prefix, digits, suffix = found.groups()
    number = int(digits[:100], {"0x": 16, "0b": 2, "0": 8, None: 10}[prefix])
    for type in (INT, UINT, LONG, ULONG):  # the first that holds it, and that its spelling allows
        unsigned = type.dtype.kind == "u"
        allowed = unsigned if "u" in suffix else not unsigned or prefix or type == ULONG
        if allowed and ("l" not in suffix or type.size == 8) and number <= np.iinfo(type.dtype).max:
            return constant(type, number)
    raise SourceError(f"{text} is too large for any integer type")


def unescape(quoted: str) -> bytes:
    """The bytes of a quoted string or character."""
    known = r"""(?:[^\\]|\\[abfnrtv\\'"]|\\[0-3]?[0-7]{1,2}|\\x[\da-fA-F]{2}(?![\da-fA-F]))*+"""
    if quoted[0] not in "'\"" or not re.fullmatch(known, quoted[1:-1]):
        raise SourceError(f"the escape sequence or prefix in {quoted} is not supported")
    return codecs.escape_decode(quoted[1:-1].encode())[0]
