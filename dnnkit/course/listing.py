"""Showing the library's source code in a lesson."""

import inspect
import textwrap
from pathlib import Path
from typing import Any

_PACKAGE = Path(__file__).parents[1]
_LANGUAGES = {".py": "python", ".cu": "c++", ".cuh": "c++"}


class Listing:
    """Code as Markdown, which JupyterLab highlights in the colours of its theme."""

    def __init__(self, path: Path, code: str) -> None:
        inside = path.is_relative_to(_PACKAGE)
        self.name = path.relative_to(_PACKAGE.parent).as_posix() if inside else path.name
        self.language, self.code = _LANGUAGES.get(path.suffix, ""), code.rstrip()

    def __repr__(self) -> str:
        return f"<source from {self.name}>"

    def __str__(self) -> str:
        return self.code

    def _repr_markdown_(self) -> str:
        return f"From `{self.name}`:\n\n````{self.language}\n{self.code}\n````"


def source(*things: Any) -> Listing:
    """Show functions, methods or classes from one file; or a whole file, by its path in dnnkit/.

    >>> from dnnkit import nn
    >>> source(nn.Linear.forward, nn.Linear.backward)
    <source from dnnkit/nn/linear.py>
    """
    if len(things) == 1 and isinstance(things[0], str):
        path = _PACKAGE / things[0]
        return Listing(path, path.read_text(encoding="utf-8"))
    if len(files := {inspect.getfile(inspect.unwrap(thing)) for thing in things}) != 1:
        raise ValueError(f"source shows code from one file at a time, not from {len(files)}")
    pieces = (textwrap.dedent(inspect.getsource(thing)) for thing in things)
    return Listing(Path(files.pop()), "\n".join(pieces))
