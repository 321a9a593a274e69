"""CSV files with one image in each row, and its label in the first or the last column."""

import csv
import io
import itertools
import math
import re
import struct
from collections import Counter
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Literal

import numpy as np

from dnnkit.datasets.conversion.examples import Examples, Origin
from dnnkit.datasets.readers.files import check_size, opened

End = Literal["first", "last"]
Row = tuple[int, list[str]]  # the number that a spreadsheet shows, and the cells

_COLUMN: dict[End, int] = {"first": 0, "last": -1}
_LABEL_HEADING = re.compile(r"(labels?|class|target|category|digit|y)([ _]?(id|name))?", re.I)
_ROW_NUMBER_HEADING = re.compile(r"|id|image[ _]?id|index|unnamed: 0", re.I)
_MISSING = {"", "na", "n/a", "#n/a", "nan", "null"}
_LONGEST_LINE, _LONGEST_LABEL = 2**24, 256  # characters
_DELETE = "If this row is not an image (such as totals, units or a note), delete it"


def is_table(path: Path) -> bool:
    return path.name.lower().removesuffix(".gz").endswith((".csv", ".tsv", ".txt"))


def read(
    path: Path,
    label: End | None,
    encoding: str,
    classes: Sequence[str] | None,
    in_training: End | None,
) -> tuple[Examples, End]:
    """Return the examples, with flat float32 images, and the column that held the labels.

    For a test file, `in_training` is the column that held the labels in the training file.
    """
    if label not in (None, *_COLUMN):
        raise ValueError(f'label must be "first" or "last", not {label!r}')
    check_size(path, path.stat().st_size)
    header, table, ends, origin = _read_cells(path, _rows(path, encoding))
    named = [end for end, i in _COLUMN.items() if header and _LABEL_HEADING.fullmatch(header[i])]
    _refuse_summary_rows(table[:, 1:-1], origin)
    label = label or (named[0] if len(named) == 1 else _label_end(path, table, ends, in_training))

    other: End = "last" if label == "first" else "first"
    if np.isnan(corner := table[:, _COLUMN[other]]).any():
        row = np.isnan(corner).argmax()
        raise _bad_pixel(origin[row], ends[other][row])
    columns = slice(1, None) if label == "first" else slice(-1)
    pixels = _in_order(table[:, columns], header[columns])
    return Examples(pixels, _labels(ends[label], origin, classes), origin), label


def _lines(path: Path, encoding: str) -> Iterator[str]:
    size = 0
    try:
        with opened(path) as stream, io.TextIOWrapper(stream, encoding) as text:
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


def _rows(path: Path, encoding: str) -> Iterator[Row]:
    """Split lines into cells. Blank rows, and empty cells at the end of a row, are removed."""
    lines = _lines(path, encoding)
    head = list(itertools.islice(lines, 300))
    counts = {mark: sum(line.count(mark) for line in head) for mark in "\t;,"}
    # The comma is tried last, because with another delimiter every number may have a decimal comma.
    delimiter = next(mark for mark in counts if 3 * counts[mark] >= max(counts.values()))
    reader = csv.reader(
        itertools.chain(head, lines), delimiter=delimiter, skipinitialspace=True, strict=True
    )
    number = 0
    try:
        for number, cells in enumerate(reader, start=1):
            while cells and not cells[-1].strip():
                cells.pop()
            if cells:
                yield number, cells
    except csv.Error as error:
        raise ValueError(f"{path}, row {number + 1}: {error}; is a quote left open?") from None


class _Values(dict[str, float]):
    """Maps a cell to its value, or to NaN if it is not a number that fits in float32.

    Millions of cells hold the same 256 numbers, and this cache is twice as fast as `lru_cache`.
    """

    def __missing__(self, cell: str) -> float:
        try:
            value = float(cell.replace(",", "."))
        except ValueError:
            return math.nan
        if len(self) > 2**12:
            self.clear()
        return self.setdefault(cell, value if abs(value) < 1e38 else math.nan)


_number = _Values().__getitem__


def _numbers(cells: list[str]) -> list[float]:
    return [value for value in map(_number, cells) if not math.isnan(value)]


def _is_header(cells: list[str]) -> bool:
    """A header holds names, or column numbers: pandas writes 0,1,2,… or 0,0,1,2,…"""
    values = _numbers(cells)
    counts_up = set(range(1, max(4, len(values) - 1))) <= set(values)
    has_names = len(values) < 3 and len(set(map(str.lower, cells[1:-1])) - _MISSING) > 0
    return has_names or (counts_up and max(values) <= len(values))


def _read_cells(
    path: Path, rows: Iterator[Row]
) -> tuple[list[str], np.ndarray, dict[End, list[str]], Origin]:
    """Return the header, the cells as float32, the text of both end columns, and the origin."""
    head = list(itertools.islice(rows, 40))
    widths = Counter(len(cells) for _, cells in head if len(_numbers(cells)) >= 3)
    if not widths or not any(len(cells) in widths and not _is_header(cells) for _, cells in head):
        raise ValueError(
            f"{path}: found no image in the first 40 rows; expected a label and a number for each "
            "pixel in every row, separated by commas, semicolons or tabs"
        )
    width = max(widths, key=lambda width: (widths[width], width))
    while 2 * len(top := head[0][1]) <= width and len(_numbers(top)) < min(3, len(top)):
        del head[0]  # a title: a short row with text
    header = [cell.strip() for cell in head.pop(0)[1]] if _is_header(head[0][1]) else []
    skip = 1 if header and _ROW_NUMBER_HEADING.fullmatch(header[0]) else 0
    width = len(header) or width

    values, numbers = bytearray(), []
    ends: dict[End, list[str]] = {"first": [], "last": []}
    for number, cells in itertools.chain(head, rows):
        if len(cells) != width:
            raise ValueError(
                f"{path}, row {number} has {len(cells):,} cells, but the table has {width:,} "
                f"columns. Fill in any missing cells. {_DELETE}"
            )
        row = np.frombuffer(struct.pack(f"{width}f", *map(_number, cells)), np.float32)[skip:]
        if (not_numbers := np.isnan(row[1:-1])).any():
            column = skip + 1 + not_numbers.argmax()
            raise _bad_pixel(f"{path}, row {number}, column {column + 1}", cells[column])
        ends["first"].append(cells[skip].strip())
        ends["last"].append(cells[-1].strip())
        numbers.append(number)
        values += row.tobytes()
        check_size(path, len(values))
    table = np.frombuffer(values, np.float32).reshape(len(numbers), -1)
    return header[skip:], table, ends, Origin(f"{path}, row ", np.array(numbers))


def _bad_pixel(place: str, cell: str) -> ValueError:
    return ValueError(
        f"{place}: the pixel {cell[:40]!r} is not a finite number. Correct it, or delete its "
        f"column if that holds neither pixels nor labels. {_DELETE}"
    )


def _refuse_summary_rows(pixels: np.ndarray, origin: Origin) -> None:
    """Raise an error if the first or last row is the sum or the mean of all the others."""
    if len(pixels) < 4:
        return
    for row, others in [(-1, pixels[:-1]), (0, pixels[1:])]:
        total = others.sum(axis=0, dtype=np.float64)
        for name, summary in [("totals", total), ("averages", total / len(others))]:
            close = np.allclose(pixels[row], summary, rtol=1e-3, atol=pixels[row].max() / 200)
            if close and not np.allclose(others[0], summary, atol=pixels[row].max() / 10):
                raise ValueError(f"{origin[row]} holds the {name} of the other rows; delete it")


def _label_end(
    path: Path, table: np.ndarray, ends: dict[End, list[str]], expected: End | None
) -> End:
    """Return the end that holds names; or, if one end clearly holds pixels, the other end."""

    def holds_pixels(column: np.ndarray, neighbour: np.ndarray) -> bool:
        is_background = np.mean(column == neighbour) >= 0.9
        many_levels = min(len(set(column)), len(set(neighbour))) > min(len(column) / 2, 128) > 8
        return bool(is_background or many_levels or np.mean(column % 1 > 0) > 0.5)

    first, last = (np.isnan(table[:, i]).mean() > 0.5 for i in (0, -1))
    if not (first or last):
        first, last = holds_pixels(*table.T[[-1, -2]]), holds_pixels(*table.T[[0, 1]])
    found: End | None = expected if first == last else "first" if first else "last"
    if found is None or expected not in (None, found):
        raise ValueError(
            f"{path}: cannot tell whether the labels are in the first column, which begins "
            f"{ends['first'][:5]}, or in the last, which begins {ends['last'][:5]}; pass "
            'label="first" or label="last", or add a header that calls the column "label" '
            "(every row needs a label)"
        )
    return found


def _in_order(pixels: np.ndarray, headings: list[str]) -> np.ndarray:
    """Sort the columns by their numbered headings, which may be pixel1, pixel10, pixel11, …"""
    numbers = [int(m[1]) for name in headings if (m := re.fullmatch(r"\D*(\d{1,9})", name))]
    complete = any(sorted(numbers) == list(range(n, n + pixels.shape[1])) for n in (0, 1))
    return pixels[:, np.argsort(numbers)] if complete and numbers != sorted(numbers) else pixels


def _labels(cells: list[str], origin: Origin, classes: Sequence[str] | None) -> np.ndarray:
    """Return the labels as numbers if all are numbers, and otherwise as names."""
    longest = int(np.argmax([len(cell) for cell in cells]))
    if len(cells[longest]) > _LONGEST_LABEL:
        raise ValueError(f"{origin[longest]}: the label is over the limit of 256 characters")
    if classes is not None and set(cells) <= set(map(str, classes)):
        return np.array(cells)
    cells = ["" if cell.lower() in _MISSING else cell for cell in cells]
    names = [row for row, cell in enumerate(cells) if cell and math.isnan(_number(cell))]
    if names and classes is None and 2 * len(names) <= len(cells):
        raise ValueError(
            f"{origin[names[0]]}: the label {cells[names[0]]!r} is not a number, but most labels "
            f"are. {_DELETE}; if the label is right, list the name of every class in classes="
        )
    return np.array(cells if names else [_number(cell) for cell in cells])
