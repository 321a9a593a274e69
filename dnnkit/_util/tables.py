"""Tables that print as text in a terminal and as HTML in a notebook."""

import html
from collections.abc import Iterable, Sequence

from dnnkit._util.symbols import spelled_out

_STYLES = {"left": "text-align: left", "right": "text-align: right; white-space: nowrap"}


class Table:
    """Rows of cells under a header. Columns of numbers, named in `right`, are aligned right."""

    def __init__(
        self,
        title: str,
        header: Sequence[str],
        rows: Iterable[Sequence[object]],
        *,
        right: Sequence[str] = (),
        notes: Sequence[str] = (),
    ) -> None:
        self.title, self.header, self.notes = title, list(header), list(notes)
        self.rows = [[str(cell) for cell in row] for row in rows]
        self._sides = ["right" if name in right else "left" for name in header]

    def __repr__(self) -> str:
        header, *rows = ([spelled_out(cell) for cell in row] for row in (self.header, *self.rows))
        widths = [max(map(len, column)) for column in zip(header, *rows, strict=True)]
        lines = [
            "  ".join(
                cell.rjust(width) if side == "right" else cell.ljust(width)
                for cell, width, side in zip(row, widths, self._sides, strict=True)
            ).rstrip()
            for row in (header, ["-" * width for width in widths], *rows)
        ]
        return spelled_out("\n".join([self.title, *lines, *self.notes]))

    def _repr_html_(self) -> str:
        def line(tag: str, row: Sequence[str]) -> str:
            cells = (
                f'<{tag} style="{_STYLES[side]}">{html.escape(cell)}</{tag}>'
                for cell, side in zip(row, self._sides, strict=True)
            )
            return f"<tr>{''.join(cells)}</tr>"

        body = "".join(line("td", row) for row in self.rows)
        notes = "".join(f"<div>{html.escape(note)}</div>" for note in self.notes)
        return (
            f'<div class="tex2jax_ignore mathjax_ignore"><b>{html.escape(self.title)}</b>'
            f'<table style="margin-left: 0"><thead>{line("th", self.header)}</thead>'
            f"<tbody>{body}</tbody></table>{notes}</div>"
        )


class ShownAsTable:
    """Gives a class with a `_table` method both ways of being shown."""

    def _table(self) -> Table:
        raise NotImplementedError

    def __repr__(self) -> str:
        return repr(self._table())

    def _repr_html_(self) -> str:
        return self._table()._repr_html_()
