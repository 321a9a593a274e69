"""What the user has chosen in the kernel view, and the frame that shows it."""

import math
import textwrap
from pathlib import Path
from typing import TYPE_CHECKING, Any

import numpy as np

from dnnkit.simulator import Fault, Trace
from dnnkit.simulator.machine.state import MAX_RECORDED
from dnnkit.simulator.machine.threads import WARP
from dnnkit_widgets.drawing import code
from dnnkit_widgets.drawing.charts import Colour, Table
from dnnkit_widgets.drawing.frames import Frame
from dnnkit_widgets.exhibit import Exhibit
from dnnkit_widgets.kernel import charts
from dnnkit_widgets.kernel.accesses import AccessTable, combine
from dnnkit_widgets.kernel.charts import CHOSEN, NEARBY, Cells, plural

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MAX_ROWS = 100  # of the table of who touched a cell


def kernel(trace: Trace) -> "KernelView":
    """Show a trace from `dk.Kernel.trace`: the source, the arrays, the threads and the faults."""
    if not isinstance(trace, Trace):
        raise TypeError(
            f"dw.kernel needs the result of kernel.trace(grid, block, args), not {trace!r:.60}"
        )
    if trace.accesses is None:
        raise ValueError(
            f"this launch made more than {MAX_RECORDED:,} accesses, so they were not kept. "
            "Trace a smaller launch to see them, or print this trace for its faults and counts."
        )
    return KernelView(trace)


class KernelView(Exhibit):
    script = Path(__file__).with_name("view.js")
    stylesheet = Path(__file__).with_name("kernel.css")
    caption = "dnnkit: a simulated kernel"

    def __init__(self, trace: Trace) -> None:
        self.trace, self.launch, self.table = trace, trace.launch, AccessTable(trace)
        self.lines = _lines(trace.source)
        self.thread, self.scope = 0, "warp"
        self.barriers: int | None = None  # show only the accesses after this many barriers
        self.line: int | None = None  # show only the accesses of this line
        self.cell: tuple[int, int] | None = None  # the number of an array, and an element
        self.fault: Fault | None = None
        self.access: int | None = None  # of the warp's; None for the one that costs most
        if trace.faults:
            self.on_fault(0)
        super().__init__()

    def on_scope(self, scope: str) -> None:
        self.scope = scope

    def on_block(self, number: int) -> None:
        self._choose(number, self.thread % self.launch.stride)

    def on_thread(self, number: int) -> None:
        self._choose(self.thread // self.launch.stride, number)
        self.scope = "warp" if self.scope == "warp" else "thread"

    def on_barriers(self, count: int) -> None:
        """A count of -1 shows the whole kernel."""
        self.barriers, self.access = None if count < 0 else count, None

    def on_line(self, line: int | None) -> None:
        self.line, self.access = line, None

    def on_cell(self, array: int | None, element: int = 0) -> None:
        self.cell, self.fault = None if array is None else (array, element), None

    def on_access(self, position: int) -> None:
        self.access = int(self._warp_accesses(self._in_focus())[position])

    def on_fault(self, number: int) -> None:
        fault = self.fault = self.trace.faults[number]
        self.thread, self.scope, self.access = self._id_of(fault), "thread", fault.access
        self.barriers = self.line = self.cell = None
        for number, array in enumerate(self.trace.arrays):
            size = array.nbytes // array.itemsize
            if array.name == fault.array and fault.index is not None and 0 <= fault.index < size:
                self.cell = number, fault.index

    def _choose(self, block: int, thread: int) -> None:
        self.thread, self.fault = block * self.launch.stride + thread, None

    def _id_of(self, fault: Fault) -> int:
        block = np.ravel_multi_index(fault.block, self.launch.grid, order="F")
        thread = np.ravel_multi_index(fault.thread, self.launch.block, order="F")
        return int(block * self.launch.stride + thread)

    def _ids(self, scope: str) -> range:
        """The ids of the chosen thread, or of its warp, its block or the grid."""
        stride = self.launch.stride
        size = {"thread": 1, "warp": WARP, "block": stride, "grid": stride * self.launch.blocks}
        first = self.thread - self.thread % size[scope]
        return range(first, first + size[scope])

    def _in_focus(self, any_line: bool = False) -> np.ndarray:
        """The rows of the table that are in the chosen step and on the chosen line."""
        rows = np.ones(len(self.table.line), bool)
        if self.barriers is not None:
            rows &= self.table.barriers == self.barriers
        if self.line is not None and not any_line:
            rows &= self.table.line == self.line
        return rows

    def _warp_accesses(self, focus: np.ndarray) -> np.ndarray:
        return np.unique(self.table.access[focus & self.table.of_threads(self._ids("warp"))])

    def frame(self) -> Frame:
        trace, table, focus = self.trace, self.table, self._in_focus()
        chosen, block = table.of_threads(self._ids(self.scope)), table.of_threads(self._ids("block"))
        touching = None
        if self.cell:
            touching = focus & table.of_element(*self.cell)
            if trace.arrays[self.cell[0]].space == "shared":  # each block has its own
                touching &= block
        faults = [
            {"kind": f.kind, "line": f.line, "message": f.message, "chosen": f is self.fault}
            for f in trace.faults
        ]
        grid, size = (_without_ones(sizes) for sizes in (self.launch.grid, self.launch.block))
        return {
            "name": trace.name,
            "launch": f"{_times(grid)} {'block' if self.launch.blocks == 1 else 'blocks'} of {_times(size)} threads",
            "totals": [
                (f"{count:,}", plural(count, noun).partition(" ")[2])
                for count, noun in (
                    (trace.sectors, "sector"),
                    (trace.bank_conflicts, "bank conflict"),
                    (len(faults), "fault"),
                )
            ],
            "faults": faults,
            "scope": self.scope,
            "who": self._who(),
            "barriers": -1 if self.barriers is None else self.barriers,
            "most_barriers": table.barriers.max(initial=0),
            "tones": charts.TONES,
            "legend": charts.LEGEND,
            "source": self._source(chosen & self._in_focus(any_line=True)),
            "arrays": [self._array(i, focus, chosen, block) for i in range(len(trace.arrays))],
            **self._grid(grid, size, touching),
            **self._warp(focus),
            "cell": self.cell,
            "touches": None if touching is None else self._touches(touching),
            "output": trace.output[:5000] + "…" * (len(trace.output) > 5000),
        }

    def draw(self, frame: Frame) -> "Figure":
        from dnnkit_widgets.kernel.stills import picture

        return picture(frame)

    def _who(self) -> str:
        thread, _, block = self.launch.name(self.thread).partition(" of ")
        warp = self.thread % self.launch.stride // WARP
        names = {"thread": f"{thread} of {block}", "warp": f"warp {warp} of {block}", "block": block}
        who = names.get(self.scope, "all threads")
        return who if self.line is None else f"{who}, on line {self.line}"

    def _source(self, rows: np.ndarray) -> Frame:
        bits = combine(self.table.line[rows], self.table.bits[rows], len(self.lines) + 1)
        notes: dict[int, list[str]] = {}
        if fault := self.fault:
            for each in (fault.other, fault) if fault.other else (fault,):
                notes.setdefault(each.line, []).append(
                    each.message.split(", and ")[0] if fault.other else each.kind
                )
        lines = [
            {
                "number": number,
                "pieces": pieces,
                "code": bits[number],
                "counts": [by_line.get(number, 0) for by_line in self.trace.by_line.values()],
                "faults": notes.get(number, []),
                "chosen": number == self.line,
            }
            for number, pieces in enumerate(self.lines, 1)
        ]
        while not "".join(text for _, text in lines[0]["pieces"]).strip():
            del lines[0]
        return {"title": "Source", "note": "click a line to see only its accesses", "lines": lines}

    def _array(self, number: int, focus: np.ndarray, chosen: np.ndarray, block: np.ndarray) -> Cells:
        array, table = self.trace.arrays[number], self.table
        size, rows = array.nbytes // array.itemsize, focus & (table.array == number)
        codes = table.by_element(rows & chosen & (block | (array.space == "global")), size)
        codes[(codes == 0) & (table.by_element(rows & block, size) > 0)] = NEARBY
        marks: dict[int, Colour] = {}
        if self.cell and self.cell[0] == number:
            marks[self.cell[1]] = "red" if self.fault else "ink"
        note = f"{array.space} · {_times(array.shape or (1,))}"
        chart = charts.cells(array.name, codes, array.shape, marks, note)
        if self.fault and self.fault.kind == "out of bounds" and self.fault.array == array.name:
            chart.outside = "" if self.cell else array.label(self.fault.index or 0)
        return chart

    def _grid(self, grid: tuple, size: tuple, touching: np.ndarray | None) -> dict[str, Cells]:
        """The blocks, and the chosen block's threads: those chosen, or those that touch the cell."""
        launch, stride = self.launch, self.launch.stride
        block, first = self.thread // stride, self._ids("block").start
        if touching is None:
            blocks, threads = np.zeros(launch.blocks, np.uint8), np.zeros(stride, np.uint8)
            ids = self._ids(self.scope)
            blocks[ids.start // stride : math.ceil(ids.stop / stride)] = CHOSEN
            threads[max(ids.start - first, 0) : ids.stop - first] = CHOSEN
        else:
            ids_, bits = self.table.thread[touching], self.table.bits[touching]
            blocks, own = combine(ids_ // stride, bits, launch.blocks), ids_ // stride == block
            threads = combine(ids_[own] - first, bits[own], stride)
        block_marks: dict[int, Colour] = {}
        thread_marks: dict[int, Colour] = {}
        both = [self.fault, self.fault.other or self.fault] if self.fault else []
        for id in map(self._id_of, both) if both else [self.thread] * (touching is not None):
            block_marks[id // stride] = colour = "red" if both else "ink"
            if id // stride == block:
                thread_marks[id - first] = colour
        name = launch.name(self.thread).partition(" of ")[2]
        charts_ = {
            "blocks": charts.cells("block", blocks, grid[::-1], block_marks, _times(grid)),
            "threads": charts.cells("thread", threads[: launch.block_size], size[::-1], thread_marks, _times(size)),
        }
        charts_["blocks"].title, charts_["threads"].title = "Grid", f"Threads of {name}"
        return charts_

    def _warp(self, focus: np.ndarray) -> Frame:
        numbers, accesses = self._warp_accesses(focus).tolist(), self.trace.accesses or []
        if not numbers:
            return {"lanes": None}
        number = self.access
        if number not in numbers:
            # Show the first access of the line with the most conflicts, or else the most sectors.
            sectors, conflicts, _ = self.trace.by_line.values()

            def cost(number: int) -> tuple[int, int]:
                line, shared = accesses[number].line, accesses[number].array.space == "shared"
                return (conflicts.get(line, 0), 0) if shared else (0, sectors.get(line, 0))

            number = max(numbers, key=cost)
        chart = charts.lanes(accesses[number], self.thread // WARP)
        warp = f"warp {self.thread % self.launch.stride // WARP}"
        chart.title = chart.title.replace("the warp", warp, 1)
        return {"lanes": chart, "access": numbers.index(number), "accesses": len(numbers)}

    def _touches(self, rows: np.ndarray) -> Table:
        table, (array, element) = self.table, self.cell or (0, 0)
        accesses, found = self.trace.accesses or [], np.flatnonzero(rows)
        listed: list[list[Any]] = [
            [
                self.launch.name(table.thread[row]),
                accesses[table.access[row]].kind,
                str(table.line[row]),
                str(table.barriers[row]),
            ]
            for row in found[:MAX_ROWS]
        ]
        note = f"the first {MAX_ROWS} of {len(found):,} accesses" if len(found) > MAX_ROWS else ""
        title = f"{'Who' if listed else 'No thread'} touched {self.trace.arrays[array].label(element)}"
        columns = dict.fromkeys(("thread", "access", "line", "barriers passed"), "text")
        return Table(title, columns, listed, note=note)  # type: ignore[arg-type]


def _lines(source: str) -> list[list[list[str]]]:
    """Each line as [kind, text] pieces. The indentation that all lines share is removed."""
    lines: list[list[list[str]]] = [[]]
    for kind, text in code.pieces(textwrap.dedent(source).rstrip(), "cuda"):
        first, *rest = text.split("\n")
        lines[-1].append([kind, first])
        lines += [[[kind, part]] for part in rest]
    return lines[:-1]


def _without_ones(sizes: tuple[int, ...]) -> tuple[int, ...]:
    return sizes if len(sizes) == 1 or sizes[-1] > 1 else _without_ones(sizes[:-1])


def _times(sizes: tuple[int, ...]) -> str:
    return " × ".join(f"{size:,}" for size in sizes)
