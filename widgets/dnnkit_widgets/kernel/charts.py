"""The kernel view's own charts. The browser and stills.py draw the same descriptions."""

from dataclasses import dataclass, field, replace

import numpy as np

from dnnkit.simulator.machine import counts
from dnnkit.simulator.machine.arrays import Access
from dnnkit.simulator.machine.races import VERBS
from dnnkit.simulator.machine.threads import WARP
from dnnkit_widgets.drawing.charts import Chart, Colour
from dnnkit_widgets.kernel.accesses import BITS

# The colour of a cell, by its code. The codes 1 to 7 are the bits of accesses.py.
UNTOUCHED, NEARBY, CHOSEN, ABSENT = 0, 8, 9, 10
TONES: list[tuple[Colour, float]] = [
    *(("ink", 0.07), ("blue", 0.9), ("orange", 0.95), ("green", 0.9)),
    *(("purple", 0.9), ("purple", 0.9), ("purple", 0.9), ("purple", 0.9)),
    *(("ink", 0.24), ("ink", 0.8), ("ink", 0.0)),
]
LEGEND = {"read": 1, "written": 2, "read and written": 3, "atomic": 4, "rest of the block": NEARBY}
MAX_SIDE = 96  # the rows or columns that are drawn of a large array


@dataclass
class Cells(Chart):
    """A part of an array, of the grid or of a block, as rows of cells."""

    codes: np.ndarray  # (rows, columns)
    first: int  # the number of the top left cell
    pitch: int  # the difference between the numbers of two cells above each other
    shape: tuple[int, ...]  # to turn a number into indices
    name: str
    marks: list[tuple[int, int, Colour]]  # the row, the column and the colour of each ring
    outside: str = ""  # an element that was asked for, but lies outside the array


def cells(
    title: str,
    name: str,
    codes: np.ndarray,
    shape: tuple[int, ...],
    marks: dict[int, Colour],
    note: str,
) -> Cells:
    """`codes` is flat. If it is too large, the part around the first mark or access is taken."""
    wrapped = min(len(codes), WARP * (1 + (len(codes) > 512) + (len(codes) > 2048)))
    pitch = shape[-1] if len(shape) > 1 and shape[-1] > 1 else max(1, wrapped)
    table = np.pad(codes, (0, -len(codes) % pitch), constant_values=ABSENT).reshape(-1, pitch)
    touched = np.flatnonzero((codes > UNTOUCHED) & (codes != NEARBY))
    row, column = divmod(next(iter(marks), int(touched[0]) if len(touched) else 0), pitch)
    top, left = row - row % MAX_SIDE, column - column % MAX_SIDE
    part = table[top : top + MAX_SIDE, left : left + MAX_SIDE]
    first = int(top * pitch + left)
    if part.shape != table.shape:
        note += f" · a part, from element {first:,}"
    rings = [
        (number // pitch - top, number % pitch - left, colour) for number, colour in marks.items()
    ]
    rings = [
        (r, c, colour) for r, c, colour in rings if 0 <= r < len(part) and 0 <= c < part.shape[1]
    ]
    return Cells(title, part, first, pitch, shape, name, rings, note=note)


@dataclass
class Box:
    """A sector or a word. Its place is measured in lanes: the chart is 32 wide."""

    left: float
    width: float
    row: int
    label: str
    text: str  # for the tooltip
    colour: Colour
    used: list[tuple[float, float]]  # the left edge and the width of each piece that is asked for


@dataclass
class Lanes(Chart):
    """The 32 lanes of a warp, each joined to the sector or bank that it accesses."""

    colour: Colour
    targets: dict[int, float]  # where each active lane's line ends
    labels: dict[int, str]  # what each active lane accesses
    boxes: list[Box] = field(default_factory=list)
    banks: bool = False


def of_warp(access: Access, warp: int) -> Access:
    own = access.threads // WARP == warp
    return replace(access, threads=access.threads[own], offsets=access.offsets[own])


def lanes(whole: Access, warp: int, name: str) -> Lanes:
    access = of_warp(whole, warp)
    array, lane_numbers = access.array, (access.threads % WARP).tolist()
    colour: Colour = TONES[BITS[access.kind]][0]
    labels = [array.label(offset // array.itemsize) for offset in access.offsets.tolist()]
    in_shared = array.space == "shared"
    boxes, targets, note = (_banks if in_shared else _sectors)(access, labels, colour)
    if access.kind == "atomic":
        note += " Atomic operations are not in the totals."
    elif not whole.counted:
        note += " The value is still in a register, so this load is not in the totals."
    title = f"Line {access.line}: {name} {VERBS[access.kind]} {array.name}"
    ends, names = (dict(zip(lane_numbers, x, strict=True)) for x in (targets, labels))
    return Lanes(title, colour, ends, names, boxes, in_shared, note=note)


def _sectors(access: Access, labels: list[str], colour: Colour) -> tuple[list[Box], list, str]:
    array, sector = access.array, counts.SECTOR
    starts = access.offsets + array.start
    asked = np.unique(starts[:, None] + np.arange(access.size))  # bytes
    sectors = np.unique(asked // sector)
    step = min(8, WARP / len(sectors))
    lefts = (WARP - step * len(sectors)) / 2 + step * np.arange(len(sectors)) + 0.08
    width, boxes = step - 0.16, []
    for number, left in zip(sectors.tolist(), lefts.tolist(), strict=True):
        low, high = ((number * sector + b - array.start) // array.itemsize for b in (0, sector - 1))
        used = [
            (left + width * (byte % sector) / sector, width * access.align / sector)
            for byte in asked[(asked // sector == number) & (asked % access.align == 0)].tolist()
        ]
        text = f"sector {number}: {array.label(low)} to {array.label(high)}"
        label = f"{low}–{high}" if step >= 2 else str(low)
        boxes.append(Box(left, width, 0, label, text, colour, used))
    within = (starts % sector + access.align / 2) / sector
    targets = lefts[np.searchsorted(sectors, starts // sector)] + width * within
    note = (
        f"{plural(len(sectors), 'sector')}: {len(asked)} of {len(sectors) * sector} bytes are used."
    )
    return boxes, targets.tolist(), note


def _banks(access: Access, labels: list[str], colour: Colour) -> tuple[list[Box], list, str]:
    """A word that has to wait for another word of its bank lies below that one, and is red."""
    span = max(1, access.align // counts.BANK_WIDTH)  # banks
    words = access.offsets // (span * counts.BANK_WIDTH)
    banks, groups = words * span % counts.BANKS, counts.lane_groups(access)
    boxes: dict[tuple[int, int], Box] = {}
    for word, bank, group, label in zip(
        words.tolist(), banks.tolist(), groups, labels, strict=True
    ):
        if (group, word) not in boxes:
            above = [key[0] for key, box in boxes.items() if int(box.left) == bank]
            tone: Colour = "red" if group in above else colour
            place, index = (bank + 0.08, span - 0.16), word * span * 4 // access.array.itemsize
            text = f"bank {bank}: {label}"
            boxes[group, word] = Box(*place, len(above), str(index), text, tone, [place])
    extra = counts.bank_conflicts(groups, access.offsets, access.align)
    note = f"{plural(extra, 'bank conflict')}: each bank delivers one word in a pass."
    return list(boxes.values()), (banks + span / 2).tolist(), note


def plural(count: int, noun: str, ending: str = "s") -> str:
    return f"{count:,} {noun}{ending * (count != 1)}"
