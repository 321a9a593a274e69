"""What the user has chosen in the kernel view, and which accesses that selects."""

from dataclasses import dataclass

import numpy as np

from dnnkit.simulator import Fault, Trace
from dnnkit.simulator.machine.threads import WARP
from dnnkit_widgets.kernel.accesses import AccessTable


@dataclass
class Selection:
    trace: Trace
    table: AccessTable
    thread: int = 0  # an id
    scope: str = "warp"  # show that "thread", or its "warp", its "block" or the "grid"
    barriers: int | None = None  # show only the accesses after this many barriers
    line: int | None = None  # show only the accesses of this line
    cell: tuple[int, int] | None = None  # the number of an array, and an element
    fault: Fault | None = None
    access: int | None = None  # whose sectors or banks are shown; None for a costly one

    def ids(self, scope: str) -> range:
        """The ids of the chosen thread, or of its warp, its block or the grid."""
        stride, blocks = self.trace.launch.stride, self.trace.launch.blocks
        size = {"thread": 1, "warp": WARP, "block": stride, "grid": stride * blocks}[scope]
        first = self.thread - self.thread % size
        return range(first, first + size)

    def name(self, scope: str) -> str:
        launch = self.trace.launch
        thread, _, block = launch.name(self.thread).partition(" of ")
        warp = f"warp {self.thread % launch.stride // WARP}"
        names = {"thread": f"{thread} of {block}", "warp": f"{warp} of {block}", "block": block}
        return names.get(scope, "all threads")

    def id_of(self, fault: Fault) -> int:
        launch = self.trace.launch
        block = np.ravel_multi_index(fault.block, launch.grid, order="F")
        thread = np.ravel_multi_index(fault.thread, launch.block, order="F")
        return int(block * launch.stride + thread)

    def rows(self, scope: str, any_line: bool = False) -> np.ndarray:
        """The table's rows for these threads, in the chosen step and on the chosen line."""
        table, ids = self.table, self.ids(scope)
        rows = (table.thread >= ids.start) & (table.thread < ids.stop)
        if self.barriers is not None:
            rows &= table.barriers == self.barriers
        if self.line is not None and not any_line:
            rows &= table.line == self.line
        return rows

    def rows_of_cell(self, array: int, element: int) -> np.ndarray:
        """Each block has its own shared memory, so there only the chosen block counts."""
        table, is_shared = self.table, self.trace.arrays[array].space == "shared"
        covers = (table.first <= element) & (element < table.first + table.count)
        return self.rows("block" if is_shared else "grid") & (table.array == array) & covers

    def warp_accesses(self) -> list[int]:
        return np.unique(self.table.access[self.rows("warp")]).tolist()

    def fault_accesses(self) -> list[Fault]:
        """The chosen fault, after the earlier access if it is a race."""
        return [each for each in (self.fault and self.fault.other, self.fault) if each]
