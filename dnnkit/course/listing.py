"""Showing the library's source code in a lesson."""

import inspect
import textwrap
from pathlib import Path
from typing import Any

_PACKAGE = Path(__file__).parents[1]
_LANGUAGES = {".py": "python", ".cu": "c++", ".cuh": "c++"}


class Listing:
    """Code as Markdown, which JupyterLab highlights in the colours of its theme."""

    def __init__(self, paths: list[Path], code: str) -> None:
        self.name = ", ".join(
            path.relative_to(_PACKAGE.parent).as_posix()
            if path.is_relative_to(_PACKAGE)
            else path.name
            for path in dict.fromkeys(paths)
        )
        self.language, self.code = _LANGUAGES.get(paths[0].suffix, ""), code.rstrip()

    def __repr__(self) -> str:
        return f"<source from {self.name}>"

    def __str__(self) -> str:
        return self.code

    def _repr_markdown_(self) -> str:
        return f"From `{self.name}`:\n\n````{self.language}\n{self.code}\n````"


def source(*things: Any) -> Listing:
    """Show functions, methods or classes; or a whole file, by its name or its path in dnnkit/.

    >>> from dnnkit import nn
    >>> source(nn.Linear.forward, nn.Linear.backward)
    <source from dnnkit/nn/linear.py>
    """
    if len(things) == 1 and isinstance(things[0], str):
        exact = _PACKAGE / things[0]
        paths = [exact] if exact.is_file() else sorted(_PACKAGE.rglob(exact.name))
        if len(paths) != 1:
            found = Listing(paths, "").name if paths else "none"
            raise ValueError(f"expected one file named {exact.name} in dnnkit, but found {found}")
        return Listing(paths, paths[0].read_text(encoding="utf-8"))
    paths = [Path(inspect.getfile(inspect.unwrap(thing))) for thing in things]
    return Listing(paths, "\n\n".join(textwrap.dedent(inspect.getsource(t)) for t in things))
