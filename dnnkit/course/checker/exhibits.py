"""Showing the smallest failing input, the expected and actual values, and their difference."""

import html
import itertools
from collections.abc import Iterator
from typing import Any, NamedTuple

import numpy as np

from dnnkit.course.checker.cases.base import AGAIN
from dnnkit.course.checker.diagnosis import Finding
from dnnkit.course.checker.trials import Trial
from dnnkit.course.checker.values import Value, exact, is_numeric, same_form, wrong_places

ROWS, COLUMNS, PLANES = 8, 9, 4  # the most that is shown of one array
TOO_HIGH, TOO_LOW = "226, 88, 34", "52, 136, 210"
_CAPTION = "font-size: 12px; opacity: 0.75"
_CELL = (
    "min-width: 30px; padding: 2px 6px; border: 1px solid rgba(128, 128, 128, 0.3); text-align: "
    "right"
)


class Grid(NamedTuple):
    """A 2-D part of an array. `heat` is each cell's error, from −1 to 1; 0 means right."""

    title: str
    cells: list[list[str]]
    heat: np.ndarray | None = None


def as_text(finding: Finding) -> list[str]:
    if (trial := finding.trial) is None:
        return []
    lines = ["", f"Smallest failing input: {_call(trial)}"]
    for grids in (list(_inputs(trial, finding.part.method)), _comparison(trial, finding.result)):
        for row in _wrapped(list(map(_text_block, grids))):
            lines += ["", *("    ".join(line).rstrip() for line in row)]
    if printed := _printed(trial):
        lines += ["", "Your code printed:", printed]
    return lines


def as_html(finding: Finding, *, unfolded: bool) -> str:
    if (trial := finding.trial) is None:
        return ""
    rows = (list(_inputs(trial, finding.part.method)), _comparison(trial, finding.result))
    body = "".join(f"<div>{''.join(map(_html_table, grids))}</div>" for grids in rows)
    if printed := _printed(trial):
        body += f'<div style="margin-top: 8px; {_CAPTION}">Your code printed</div>'
        body += f'<pre style="margin: 0; padding: 4px 6px">{html.escape(printed)}</pre>'
    return (
        f'<details{" open" * unfolded} style="margin-top: 4px">'
        '<summary style="display: list-item; font-size: 13px; opacity: 0.8">'
        f"Smallest failing input: {html.escape(_call(trial))}</summary>{body}</details>"
    )


# ---- What is shown


def _call(trial: Trial) -> str:
    case, name = trial.case, trial.exercise.name
    names = getattr(case, "input_names", case.given)
    inputs = ", ".join(_argument(key, case.given[key]) for key in names)
    if not isinstance(trial.exercise.reference, type):
        return inputs + " in inference" * (not case.probe.training)
    settings = ", ".join(f"{key}={value!r}" for key, value in case.probe.settings.items())
    return f"{name}({settings}){'' if case.probe.training else '.eval()'} on {inputs}"


def _argument(name: str, value: Any) -> str:
    if isinstance(value, np.ndarray):
        return f"{name} of shape {value.shape}"
    if isinstance(value, np.generic):
        value = value.item()
    plain = isinstance(value, int | float | str | tuple | list | None) and len(repr(value)) < 60
    return (
        f"{name}={value!r}"
        if plain
        else f"{name}=<{getattr(value, '__name__', type(value).__name__)}>"
    )


def _inputs(trial: Trial, method: str) -> Iterator[Grid]:
    for name, array in trial.case.given.items():
        if isinstance(array, np.ndarray) and (name != "dy" or method != "forward"):
            for plane in itertools.islice(np.ndindex(array.shape[:-2]), PLANES):
                yield _grid(name, array, _window(array.shape, (*plane, 0, 0)))


def _comparison(trial: Trial, result: str | None) -> list[Grid]:
    if result not in trial.outcome.results:
        return []
    name = result.removesuffix(AGAIN).replace("new_", "new ", 1)
    yours, expected = trial.outcome.results[result], trial.expected[result]
    while isinstance(expected, tuple) and isinstance(yours, tuple) and len(yours) == len(expected):
        pairs = enumerate(zip(yours, expected, strict=True))
        index = next((i for i, pair in pairs if not trial.same(*pair)), 0)
        name, yours, expected = f"{name}{index}", yours[index], expected[index]
    mine = f"your {'second ' * result.endswith(AGAIN)}{name}"
    if not trial.exercise.show_expected:
        return _corner(mine, yours)
    if isinstance(expected, tuple) or not same_form(yours, expected) or not expected.size:
        return _corner(f"expected {name}", expected) + _corner(mine, yours)

    wrong = wrong_places(yours, expected, trial.exercise.tolerance)
    window = _window(wrong.shape, np.unravel_index(wrong.argmax(), wrong.shape))
    grids = [_grid(f"expected {name}", expected, window), _grid(mine, yours, window)]
    if not is_numeric(expected):
        return grids
    with np.errstate(all="ignore"):
        difference = np.where(wrong, exact(yours) - exact(expected), 0)
        shown, marked = (np.atleast_2d(array[window]) for array in (difference, wrong))
        size = abs(shown) / abs(shown[np.isfinite(shown)]).max(initial=1e-300)
    heat = marked * np.where(shown.real < 0, -1, 1) * np.clip(np.nan_to_num(size, nan=1), 0.05, 1)
    cells = [["." if value == 0 else _number(value) for value in row] for row in shown]
    grids[1] = grids[1]._replace(heat=np.sign(heat) * 0.05)
    return [*grids, Grid(f"difference ({wrong.sum()} of {wrong.size} wrong)", cells, heat)]


def _corner(name: str, value: Value) -> list[Grid]:
    if isinstance(value, tuple) or not value.size:
        return []
    return [_grid(name, value, _window(value.shape, (0,) * value.ndim))]


def _window(shape: tuple[int, ...], place: tuple[Any, ...]) -> tuple[Any, ...]:
    """Return an index for at most ROWS × COLUMNS cells of the last two axes, around `place`."""
    window: list[Any] = [int(i) for i in place[: len(shape)]]
    for axis, most in zip(range(-1, -len(shape) - 1, -1), (COLUMNS, ROWS), strict=False):
        start = max(0, min(window[axis] - most // 2, shape[axis] - most))
        window[axis] = slice(start, start + most) if shape[axis] > most else slice(None)
    return tuple(window)


def _grid(name: str, array: np.ndarray, window: tuple[Any, ...]) -> Grid:
    index = [
        f"{i.start}:{i.stop}" if getattr(i, "stop", 0) else ":" if isinstance(i, slice) else str(i)
        for i in window
    ]
    while index and index[-1] == ":":
        index.pop()
    whole = np.size(plane := np.atleast_2d(array[window])) == array.size
    write = _number if is_numeric(array) else lambda item: _argument("", item)[1:]
    cells = [
        [write(value) for value in row] for row in (exact(plane) if is_numeric(array) else plane)
    ]
    return Grid(name if whole else f"{name}[{', '.join(index)}]", cells)


def _number(value: Any) -> str:
    """Format a number with four digits. Rounding error is removed, so all machines agree."""
    if np.iscomplexobj(value):
        return (
            f"{_number(value.real)}{'-' if value.imag < -1e-13 else '+'}{_number(abs(value.imag))}j"
        )
    if abs(value) < 1e-13:
        return "0"
    value = float(f"{value:.10g}")
    return f"{value:.0f}" if value.is_integer() and abs(value) < 1e10 else f"{value:.4g}"


def _printed(trial: Trial) -> str:
    lines = trial.outcome.printed.getvalue()[:4000].splitlines()
    return "\n".join(lines[:20] + ["…"] * (len(lines) > 20))


# ---- How it is drawn


def _text_block(grid: Grid) -> list[str]:
    width = max((len(cell) for row in grid.cells for cell in row), default=0)
    lines = [grid.title, *(" ".join(cell.rjust(width) for cell in row) for row in grid.cells)]
    return [line.ljust(max(map(len, lines))) for line in lines]


def _wrapped(blocks: list[list[str]], width: int = 100) -> Iterator[list[list[str]]]:
    """Yield rows of blocks that fit side by side. A row is a list of lines, each in pieces."""
    while blocks:
        ends = itertools.accumulate(len(block[0]) + 4 for block in blocks)
        count = max(1, sum(end <= width for end in ends))
        row, blocks = blocks[:count], blocks[count:]
        height = max(map(len, row))
        yield [[b[i] if i < len(b) else " " * len(b[0]) for b in row] for i in range(height)]


def _html_table(grid: Grid) -> str:
    rows = []
    for i, row in enumerate(grid.cells):
        cells = []
        for j, text in enumerate(row):
            tint = ""
            if grid.heat is not None and (heat := grid.heat[i, j]):
                colour = TOO_HIGH if heat > 0 else TOO_LOW
                tint = f"; background-color: rgba({colour}, {0.18 + 0.45 * abs(heat):.2f})"
            cells.append(f'<td style="{_CELL}{tint}">{html.escape(text.replace("-", "−"))}</td>')
        rows.append(f'<tr style="background-color: transparent">{"".join(cells)}</tr>')
    return (
        '<div style="display: inline-block; vertical-align: top; margin: 8px 16px 0 0">'
        f'<div style="{_CAPTION}">{html.escape(grid.title)}</div>'
        '<table style="margin: 0; border-collapse: collapse; table-layout: auto; font-size: 12px">'
        f"{''.join(rows)}</table></div>"
    )
