"""CSV files with an image a row and its label at one end, as Kaggle and spreadsheets write them."""

import csv
import io
import itertools
import re
import struct
from collections.abc import Iterator, Sequence
from operator import itemgetter
from pathlib import Path
from typing import IO, Literal, NamedTuple

import numpy as np

from dnnkit.datasets.examples import Examples, Origin
from dnnkit.datasets.files import check_size, opened

End = Literal["first", "last"]

_COLUMN: dict[End, int] = {"first": 0, "last": -1}
_LABEL_HEADING = re.compile(r"(labels?|class|target|category|digit|y)([ _]?(id|name))?", re.I)
_ROW_NUMBER_HEADING = re.compile(r"|id|image[ _]?id|index|unnamed: 0", re.I)
_MISSING = {"", "na", "n/a", "#n/a", "nan", "null"}
_LONGEST_LINE = 2**24  # characters
_LONGEST_LABEL = 256
_HEAD = 30  # The images start within this many rows, not counting blank ones.


class _Row(NamedTuple):
    number: int  # as an editor or a spreadsheet shows it
    cells: list[str]


def read_table(
    path: Path, label: End | None, encoding: str, classes: Sequence[str] | None
) -> Examples:
    """Read flat float32 images, (N, pixels), and their labels."""
    check_size(path, path.stat().st_size)
    with opened(path) as stream:
        rows = _rows(path, _lines(path, stream, encoding))
        header, first = _find_start(path, rows)
        skip = 1 if header and _ROW_NUMBER_HEADING.fullmatch(header[0]) else 0
        width = len(header or first.cells)
        table, ends, origin = _read_body(path, itertools.chain([first], rows), width, skip)

    label = label or _named_end(header[skip:]) or _evident_end(path, ends)
    other: End = "last" if label == "first" else "first"
    table[:, _COLUMN[other]] = [
        _pixel(cell, origin.describe(i)) for i, cell in enumerate(ends[other])
    ]
    columns = slice(1, None) if label == "first" else slice(-1)
    pixels = _in_order(table[:, columns], header[skip:][columns])
    return Examples(pixels, _labels(ends[label], origin, classes), origin)


# From bytes to rows


def _lines(path: Path, stream: IO[bytes], encoding: str) -> Iterator[str]:
    size = 0
    try:
        with io.TextIOWrapper(stream, encoding) as text:
            while line := text.readline(_LONGEST_LINE + 1):
                check_size(path, size := size + len(line))
                if len(line) > _LONGEST_LINE:
                    raise ValueError(f"{path} has a line of over {_LONGEST_LINE:,} characters")
                yield line
    except UnicodeError as error:
        raise ValueError(
            f"{path} is not text in the encoding {encoding} ({error}); save it as CSV UTF-8, "
            'or pass its encoding, such as encoding="cp1252" or encoding="utf-16"'
        ) from None


def _rows(path: Path, lines: Iterator[str]) -> Iterator[_Row]:
    """Split lines into cells, leaving out blank rows and empty cells at the end of a row."""
    head = list(itertools.islice(lines, 10 * _HEAD))
    counts = {mark: sum(line.count(mark) for line in head) for mark in "\t;,"}
    # The comma comes last, as between tabs or semicolons there may be one in every number.
    delimiter = next(mark for mark in counts if 3 * counts[mark] >= max(counts.values()))
    lines = itertools.chain(head, lines)
    reader = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=True)
    number = 0
    try:
        for number, cells in enumerate(reader, start=1):
            while cells and not cells[-1].strip():
                cells.pop()
            if cells:
                yield _Row(number, cells)
    except csv.Error as error:
        raise ValueError(f"{path}, row {number + 1}: {error}; is a quote left open?") from None


def _number(cell: str) -> float:
    return float(cell.replace(",", "."))  # Half the world writes 0,5.


def _is_number(cell: str) -> bool:
    try:
        _number(cell)
    except ValueError:
        return False
    return True


# From rows to a table


def _find_start(path: Path, rows: Iterator[_Row]) -> tuple[list[str], _Row]:
    """Pass over any titles, and give the header (empty if there is none) and the first image."""
    above: list[str] = []
    for row in itertools.islice(rows, _HEAD):
        numbers = [_number(cell) for cell in row.cells if _is_number(cell)]
        has_header = 2 * len(above) > len(row.cells)  # A title is much narrower than the table.
        # pandas heads unnamed columns 0, 1, 2, …, which is no picture.
        counting = any(numbers == list(range(n, n + len(numbers))) for n in (0, 1))
        if len(numbers) >= 3 and (has_header or not counting):
            return [cell.strip() for cell in above] if has_header else [], row
        above = row.cells
    raise ValueError(
        f"{path}: found no image in the first {_HEAD} rows; expected a label and a number for "
        "each pixel in every row, separated by commas, semicolons or tabs"
    )


def _read_body(
    path: Path, rows: Iterator[_Row], width: int, skip: int
) -> tuple[np.ndarray, dict[End, list[str]], Origin]:
    """Read float32 (N, width - skip). Either end may be the labels, so both are kept as text."""
    values, numbers = bytearray(), []
    known: dict[str, float] = {}
    ends: dict[End, list[str]] = {"first": [], "last": []}
    for number, cells in rows:
        if len(cells) != width:
            raise ValueError(
                f"{path}, row {number} has {len(cells):,} cells, but the table has {width:,} "
                "columns; is the row cut short, or is it not an image?"
            )
        del cells[:skip]
        for end, column in _COLUMN.items():
            ends[end].append(cells[column].strip())
            cells[column] = "0"
        try:
            values += _floats(cells, known)
        except (ValueError, OverflowError):
            for column, cell in enumerate(cells, start=skip + 1):
                _pixel(cell, f"{path}, row {number}, column {column}")  # Name the culprit.
            raise
        check_size(path, len(values))
        numbers.append(number)
    table = np.frombuffer(values, np.float32).reshape(len(numbers), -1)
    return table, ends, Origin.rows(path, numbers)


def _floats(cells: list[str], known: dict[str, float]) -> bytes:
    """A row as float32. Millions of cells hold the same 256 numbers: look them up, parse rarely."""
    look_up = itemgetter(*cells)
    try:
        row = look_up(known)
    except KeyError:
        if len(known) > 2**16:
            known.clear()
        known.update({cell: _number(cell) for cell in set(cells)})
        row = look_up(known)
    return struct.pack(f"={len(row)}f", *row)


def _pixel(cell: str, place: str) -> float:
    if not _is_number(cell) or abs(_number(cell)) > 1e38:  # float32 holds no more
        raise ValueError(
            f"{place}: the pixel {cell[:40]!r} is not a finite number "
            "(a row holds a label, first or last, and otherwise only pixels)"
        )
    return _number(cell)


def _in_order(pixels: np.ndarray, headings: list[str]) -> np.ndarray:
    """Follow numbered headings, which sorting may have left as pixel1, pixel10, pixel11, …"""
    numbers = [int(m[1]) for name in headings if (m := re.fullmatch(r"\D*(\d{1,9})", name))]
    complete = any(sorted(numbers) == list(range(n, n + pixels.shape[1])) for n in (0, 1))
    return pixels[:, np.argsort(numbers)] if complete and numbers != sorted(numbers) else pixels


# The labels


def _named_end(header: list[str]) -> End | None:
    """The end that a heading such as "label" marks, if just one is marked."""
    named = [end for end, i in _COLUMN.items() if header and _LABEL_HEADING.fullmatch(header[i])]
    return named[0] if len(named) == 1 else None


def _evident_end(path: Path, ends: dict[End, list[str]]) -> End:
    """The end that holds names or, failing that, the only one whose numbers could be classes."""
    for test in (_mostly_names, _could_be_classes):
        passed = [end for end, cells in ends.items() if test(cells)]
        if len(passed) == 1:
            return passed[0]
    raise ValueError(
        f"{path}: cannot tell whether the labels are in the first column, which begins "
        f"{ends['first'][:5]}, or in the last, which begins {ends['last'][:5]}; "
        'pass label="first" or label="last" (every row needs a label)'
    )


def _mostly_names(cells: list[str]) -> bool:
    return 2 * sum(map(_is_number, cells)) < len(cells)


def _could_be_classes(cells: list[str]) -> bool:
    """A corner pixel is constant, or fractional, or strewn up to bright values; classes are not."""
    values = {_number(cell) for cell in cells if _is_number(cell)}
    whole = len(values) > 1 and all(value.is_integer() for value in values)
    return whole and (max(values) < 100 or max(values) <= len(values) != 256)


def _labels(cells: list[str], origin: Origin, classes: Sequence[str] | None) -> np.ndarray:
    for index, cell in enumerate(cells):
        if len(cell) > _LONGEST_LABEL:
            raise ValueError(
                f"{origin.describe(index)}: the label {cell[:40]!r}… has {len(cell):,} "
                f"characters, over the limit of {_LONGEST_LABEL}"
            )
    if classes is not None and set(cells) <= set(map(str, classes)):
        return np.array(cells)
    cells = ["" if cell.lower() in _MISSING else cell for cell in cells]
    numeric = [not cell or _is_number(cell) for cell in cells]
    if all(numeric):
        return np.array([_number(cell or "nan") for cell in cells])
    if classes is None and not _mostly_names(cells):
        index = numeric.index(False)
        raise ValueError(
            f"{origin.describe(index)}: the label {cells[index]!r} is not a number, as most are; "
            "correct it, or list the name of every class in classes="
        )
    return np.array(cells)
