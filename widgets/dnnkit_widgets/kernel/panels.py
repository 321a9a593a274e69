"""Describes each part of the kernel view for a selection."""

import math
import textwrap

import numpy as np

from dnnkit.simulator import Trace
from dnnkit.simulator.machine import counts
from dnnkit.simulator.machine.threads import WARP
from dnnkit_widgets.drawing import code
from dnnkit_widgets.drawing.charts import Colour, Table
from dnnkit_widgets.drawing.frames import Frame
from dnnkit_widgets.kernel import charts
from dnnkit_widgets.kernel.accesses import combine
from dnnkit_widgets.kernel.charts import CHOSEN, NEARBY, Cells, plural
from dnnkit_widgets.kernel.selection import Selection

MAX_ROWS = 100  # of the table of who touched a cell
MAX_OUTPUT = 5000  # characters


def summary(trace: Trace) -> Frame:
    """The parts that no choice changes."""
    grid, block = (_times(_used(sizes)) for sizes in (trace.launch.grid, trace.launch.block))
    totals = [
        plural(trace.sectors, "sector"),
        plural(trace.bank_conflicts, "bank conflict"),
        plural(trace.divergent_branches, "divergent branch", "es"),
        plural(len(trace.faults), "fault"),
    ]
    blocks, threads = ("s" * (size != "1") for size in (grid, block))
    return {
        "name": trace.name,
        "launch": f"{grid} block{blocks} of {block} thread{threads}",
        "totals": [total.split(" ", 1) for total in totals],
        "output": trace.output[:MAX_OUTPUT] + "…" * (len(trace.output) > MAX_OUTPUT),
        "tones": charts.TONES,
        "legend": charts.LEGEND,
    }


def coloured_lines(source: str) -> dict[int, list[list[str]]]:
    """Each line as [kind, text] pieces, without the indentation of the Python code around it."""
    top, _, rest = source.rstrip().partition("\n")
    text = f"{top.lstrip()}\n{textwrap.dedent(rest)}"
    lines: list[list[list[str]]] = [[]]
    for kind, piece in code.pieces(text, "cuda"):
        first, *others = piece.split("\n")
        lines[-1].append([kind, first])
        lines += [[[kind, part]] for part in others]
    skipped = len(text) - len(text.lstrip("\n"))
    return dict(list(enumerate(lines[:-1], 1))[skipped:])


def source(chosen: Selection, lines: dict[int, list[list[str]]]) -> Frame:
    table, rows = chosen.table, chosen.rows(chosen.scope, any_line=True)
    bits = combine(table.line[rows], table.bits[rows], max(lines) + 1)
    faults = chosen.fault_accesses()
    listed = [
        {
            "number": number,
            "pieces": pieces,
            "code": bits[number],
            "counts": [each.get(number, 0) for each in chosen.trace.by_line.values()],
            "faults": [
                fault.message.partition(", and ")[0] if fault.kind == "race" else fault.kind
                for fault in faults
                if fault.line == number
            ],
            "chosen": number == chosen.line,
        }
        for number, pieces in lines.items()
    ]
    return {"title": "Source", "note": "click a line to see only its accesses", "lines": listed}


def arrays(chosen: Selection) -> list[Cells]:
    table, fault, found = chosen.table, chosen.fault, []
    own, block = chosen.rows(chosen.scope), chosen.rows("block")
    for number, array in enumerate(chosen.trace.arrays):
        size, rows = math.prod(array.shape), table.array == number
        codes = table.by_element(rows & (own & block if array.space == "shared" else own), size)
        codes[(codes == 0) & (table.by_element(rows & block, size) > 0)] = NEARBY
        marks: dict[int, Colour] = {}
        if chosen.cell and chosen.cell[0] == number:
            marks[chosen.cell[1]] = "red" if fault else "ink"
        note = f"{array.space} · {_times(array.shape or (1,))}"
        found.append(charts.cells(array.name, array.name, codes, array.shape, marks, note))
        if fault and fault.array == array.name and fault.index is not None and not chosen.cell:
            found[-1].outside = array.label(fault.index)
    return found


def grid(chosen: Selection) -> Frame:
    """The blocks, and one block's threads. Those chosen or touching the cell are coloured."""
    launch, stride, first = chosen.trace.launch, chosen.trace.launch.stride, chosen.ids("block")[0]
    if chosen.cell:
        rows = chosen.rows_of_cell(*chosen.cell)
        ids, bits = chosen.table.thread[rows], chosen.table.bits[rows]
        blocks = combine(ids // stride, bits, launch.blocks)
        threads = combine(ids[ids >= first] - first, bits[ids >= first], launch.block_size)
    else:
        blocks, threads = np.zeros(launch.blocks, np.uint8), np.zeros(launch.block_size, np.uint8)
        span = chosen.ids(chosen.scope)
        blocks[span[0] // stride : span[-1] // stride + 1] = CHOSEN
        threads[max(span.start - first, 0) : span.stop - first] = CHOSEN
    marks: dict[int, Colour] = {chosen.thread: "ink"} if chosen.cell else {}
    marks |= dict.fromkeys(map(chosen.id_of, chosen.fault_accesses()), "red")
    on_blocks = {id // stride: colour for id, colour in marks.items()}
    on_threads = {id - first: colour for id, colour in marks.items() if 0 <= id - first < stride}

    def chart(title: str, name: str, codes: np.ndarray, sizes: tuple, marks: dict) -> Cells:
        return charts.cells(title, name, codes, _used(sizes)[::-1], marks, _times(_used(sizes)))

    title = f"Threads of {chosen.name('block')}"
    return {
        "blocks": chart("Grid", "block", blocks, launch.grid, on_blocks),
        "threads": chart(title, "thread", threads, launch.block, on_threads),
    }


def warp(chosen: Selection) -> Frame:
    """One access of the chosen warp. Until one is chosen, it is a costly one."""
    numbers, accesses = chosen.warp_accesses(), chosen.trace.accesses or []
    if not numbers:
        return {"lanes": None}
    firsts = {(accesses[n].line, accesses[n].array, accesses[n].kind): n for n in numbers[::-1]}

    def cost(number: int) -> int:
        return counts.cost(charts.of_warp(accesses[number], chosen.thread // WARP))

    number = chosen.access if chosen.access in numbers else max(sorted(firsts.values()), key=cost)
    name = chosen.name("warp").partition(" of ")[0]
    chart = charts.lanes(accesses[number], chosen.thread // WARP, name)
    return {"lanes": chart, "access": numbers.index(number), "accesses": len(numbers)}


def touches(chosen: Selection) -> Table | None:
    """Every access to the chosen cell. The two accesses of a race come first."""
    if not chosen.cell:
        return None
    trace, table, (array, element) = chosen.trace, chosen.table, chosen.cell
    rows = np.flatnonzero(chosen.rows_of_cell(array, element))
    racing = np.zeros(len(rows), bool)
    for fault in chosen.fault_accesses():
        racing |= (table.access[rows] == fault.access) & (table.thread[rows] == chosen.id_of(fault))
    listed = [
        [
            trace.launch.name(table.thread[rows[i]]),
            (trace.accesses or [])[table.access[rows[i]]].kind + " (race)" * bool(racing[i]),
            int(table.line[rows[i]]),
            int(table.barriers[rows[i]]),
        ]
        for i in np.argsort(~racing, kind="stable")[:MAX_ROWS]
    ]
    note = f"the first {MAX_ROWS} of {len(rows):,} accesses" if len(rows) > MAX_ROWS else ""
    title = f"{'Who' if listed else 'No thread'} touched {trace.arrays[array].label(element)}"
    return Table(
        title,
        {"thread": "text", "access": "text", "line": "count", "barriers passed": "count"},
        listed,
        note=note,
    )


def _used(sizes: tuple[int, ...]) -> tuple[int, ...]:
    """The sizes along x, y and z, without the last ones that are 1."""
    return sizes if len(sizes) == 1 or sizes[-1] > 1 else _used(sizes[:-1])


def _times(sizes: tuple[int, ...]) -> str:
    return " × ".join(f"{size:,}" for size in sizes)
