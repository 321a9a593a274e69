"""`printf`. Its format is checked against its arguments before the kernel runs."""

import re
from itertools import islice
from typing import Any

import numpy as np

from dnnkit.simulator.datatypes import DOUBLE, HALF, INT, LONG, UCHAR, UINT, ULONG
from dnnkit.simulator.faults import SourceError
from dnnkit.simulator.language.values import Expr, convert, promoted
from dnnkit.simulator.machine.state import Machine
from dnnkit.simulator.machine.threads import Values

MAX_CALLS = 10_000

# The flags and width, the precision, the length and the letter. Or the two characters "%%".
_CONVERSION = re.compile(r"%%|%([-+ 0]*\d{0,3})(\.\d{0,3})?(ll|l|z)?([a-zA-Z]?)")


def call(arguments: list[Expr | str]) -> Expr:
    """String literals are given as `str`."""
    if not arguments or not isinstance(text := arguments[0], str):
        raise SourceError("the first argument of printf must be a string in double quotes")
    conversions = [found for found in _CONVERSION.finditer(text) if found[0] != "%%"]
    if len(conversions) != len(arguments) - 1:
        raise SourceError(f"this format needs {len(conversions)} values, not {len(arguments) - 1}")
    values = list(map(_checked, conversions, arguments[1:]))
    template = _CONVERSION.sub(lambda found: re.sub("[lz]", "", found[0]), text)

    def run(m: Machine) -> Values:
        m.spend(10_000 + 10 * len(m.active))
        columns: list[Any] = [
            [value] * len(m.active) if isinstance(value, str) else m.active.each(m.use(value))
            for value in values
        ]
        rows = islice(zip(m.active.ids, *columns, strict=True), MAX_CALLS + 1 - len(m.output))
        m.output += [template % tuple(row) for _, *row in rows]
        if len(m.output) > MAX_CALLS:
            m.output[-1] = f"\n[only the first {MAX_CALLS:,} calls of printf are shown]\n"
        return np.int32(len(values))

    return Expr(run, type=INT)


def _checked(conversion: re.Match[str], value: Expr | str) -> Expr | str:
    letter, is_long = conversion[4], bool(conversion[3])
    if not letter or letter not in "diuxXocfFeEgGs":
        raise SourceError(f"the format {conversion[0]} is not supported")
    if isinstance(value, str):
        if letter == "s":
            return value
    elif letter in "fFeEgG":
        if value.type.dtype.kind == "f" and value.type != HALF:
            return convert(value, DOUBLE)
    elif letter != "s" and value.type.is_integer and (promoted(value.type).size == 8) == is_long:
        signed, unsigned = (LONG, ULONG) if is_long else (INT, UINT)
        return convert(value, UCHAR if letter == "c" else signed if letter in "di" else unsigned)
    given = "string" if isinstance(value, str) else value.type
    raise SourceError(
        f"the format {conversion[0]} does not fit {given}: use %d for an int, %lld for a long "
        "long, and %f for a float or a double"
    )
