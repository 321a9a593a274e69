"""What can be wrong with a kernel: a source that is refused, or a fault while it runs."""

from dataclasses import dataclass, field

Dim3 = tuple[int, int, int]


class SourceError(ValueError):
    """The source is not valid CUDA C, or uses something that the simulator does not support."""

    def __init__(self, reason: str, line: int = 0) -> None:
        super().__init__(reason)
        self.reason, self.line, self.text = reason, line, ""

    def __str__(self) -> str:
        return f"line {self.line}: {self.reason}\n    {self.text}".rstrip()


@dataclass(frozen=True)
class Fault:
    """One thread's error on one line.

    `kind` is "out of bounds", "race", "uninitialised", "barrier" or "endless". `index` counts the
    elements of `array` in C order. For a race, `other` is the earlier of the two accesses.
    """

    kind: str
    line: int
    message: str
    block: Dim3
    thread: Dim3
    array: str | None = None
    index: int | None = None
    other: "Fault | None" = field(default=None, repr=False)
    access: int | None = field(default=None, repr=False)  # a position in `Trace.accesses`

    def __str__(self) -> str:
        return f"line {self.line}, {self.kind}: {self.message}"


class KernelFault(RuntimeError):
    """A simulated kernel had `faults`. `kind` and `line` are those of the first."""

    def __init__(self, faults: list[Fault]) -> None:
        super().__init__(faults)
        self.faults, self.kind, self.line = faults, faults[0].kind, faults[0].line

    def __str__(self) -> str:
        return "\n".join(map(str, self.faults))
