"""The result of a race: the time of each algorithm that finished, and why the others did not."""

from collections.abc import Collection
from dataclasses import dataclass, replace

from dnnkit._util.tables import ShownAsTable, Table
from dnnkit._util.units import format_bytes, format_seconds
from dnnkit.kernels.conv import ConvProblem
from dnnkit.kernels.workspace import checked_limit

# The first words of three reasons for a rejection.
CRASHED, OUT_OF_MEMORY, NOT_RUN = "crashed", "ran out of memory", "not run"


class Rejected(Exception):
    """An algorithm cannot take part in this race. The message is the reason."""


@dataclass(frozen=True)
class Entry:
    """The measurements of one algorithm, with its fastest setting."""

    name: str
    seconds: float
    workspace: int  # bytes
    error: float  # ‖result − reference‖ / ‖reference‖
    deterministic: bool
    setting: int


@dataclass(frozen=True, repr=False)
class Race(ShownAsTable):
    """`ranked` is fastest first. `rejected` maps the name of each other algorithm to the reason.

    If `estimated`, the times were measured on a part of each image and scaled to the whole.
    """

    problem: ConvProblem
    device_name: str
    ranked: list[Entry]
    rejected: dict[str, str]
    estimated: bool = False

    @property
    def failures(self) -> dict[str, str]:
        """`rejected`, without the algorithms that were skipped only because they could not win."""
        return {name: why for name, why in self.rejected.items() if not why.startswith(NOT_RUN)}

    @property
    def had_exception(self) -> bool:
        """Whether an algorithm crashed or ran out of memory, which may not happen next time."""
        return any(why.startswith((CRASHED, OUT_OF_MEMORY)) for why in self.rejected.values())

    def filtered(
        self, without: str | Collection[str] = (), workspace_limit: int | None = None
    ) -> "Race":
        """A copy without the named algorithms, in which those over the limit are rejected."""
        left_out = {without} if isinstance(without, str) else set(without)
        limit = None if workspace_limit is None else checked_limit(workspace_limit)
        ranked = [entry for entry in self.ranked if entry.name not in left_out]
        rejected = {
            entry.name: f"used {format_bytes(entry.workspace)} of workspace; "
            f"the limit is {format_bytes(limit)}"
            for entry in ranked
            if limit is not None and entry.workspace > limit
        }
        rejected |= {name: why for name, why in self.rejected.items() if name not in left_out}
        ranked = [entry for entry in ranked if entry.name not in rejected]
        return replace(self, ranked=ranked, rejected=rejected)

    def _table(self) -> Table:
        rows = [
            (e.name, format_seconds(e.seconds), format_bytes(e.workspace), f"{e.error:.1e}")
            for e in self.ranked
        ]
        header = ("algorithm", "estimated time" if self.estimated else "time", "workspace", "error")
        notes = [f"{name}: {reason}" for name, reason in self.rejected.items()]
        title = f"{self.problem} ({self.device_name})"
        return Table(title, header, rows, right=header[1:], notes=notes)
