"""The lessons, and the copies of them that students work in.

Each lesson has one source, in nbgrader's format. A copy is what nbgrader would hand out, made
here so that a student needs no nbgrader.
"""

import json
import os
import re
from pathlib import Path
from typing import Any

_CODE_STUB = "# YOUR CODE HERE\nraise NotImplementedError()"
_TEXT_STUB = "YOUR ANSWER HERE"


def sources() -> list[Path]:
    """The lessons with their solutions and outputs, in order."""
    here = Path(__file__).parents[1]
    # A wheel has them inside this package; a checkout has them at its top.
    for folder in (here / "notebooks", here.parents[1] / "notebooks"):
        if found := sorted(folder.glob("[0-9][0-9]-*.ipynb")):
            return found
    raise FileNotFoundError("this installation of dnnkit has no lessons; install it again")


def hand_out(folder: str | os.PathLike[str]) -> dict[Path, bool]:
    """Copy the lessons that `folder` lacks. Says for each lesson's path whether it is new."""
    folder = Path(folder).expanduser()
    lessons = sources()
    if folder.resolve() == lessons[0].parent.resolve():
        raise ValueError(f"{folder} holds the lessons' sources; choose another folder")
    folder.mkdir(parents=True, exist_ok=True)
    return {folder / lesson.name: _copy(lesson, folder / lesson.name) for lesson in lessons}


def student_copy(lesson: Path) -> dict[str, Any]:
    """The notebook without solutions and hidden tests, and without outputs: predict, then run."""
    notebook = json.loads(lesson.read_bytes())
    notebook["metadata"].pop("widgets", None)
    for number, cell in enumerate(notebook["cells"], 1):
        try:
            cell["source"] = _student_source(cell).splitlines(keepends=True)
        except ValueError as error:
            raise ValueError(f"{lesson.name}, cell {number}: {error}") from None
        cell["metadata"].pop("execution", None)
        if cell["cell_type"] == "code":
            cell.update(outputs=[], execution_count=None)
    return notebook


def _copy(lesson: Path, target: Path) -> bool:
    text = json.dumps(student_copy(lesson), indent=1, ensure_ascii=False) + "\n"
    try:
        with target.open("x", encoding="utf-8") as file:  # "x": never over a file that is there
            file.write(text)
    except FileExistsError:
        return False
    except OSError:
        target.unlink(missing_ok=True)  # half a lesson would be kept as the student's work
        raise
    return True


def _student_source(cell: dict[str, Any]) -> str:
    source = "".join(cell["source"])
    stub = _CODE_STUB if cell["cell_type"] == "code" else _TEXT_STUB
    if cell["metadata"].get("nbgrader", {}).get("solution") and "BEGIN SOLUTION" not in source:
        return stub  # with nothing marked, the whole cell is the solution
    for region, instead in (("SOLUTION", stub), ("HIDDEN TESTS", ""), ("MARK SCHEME", "")):
        source = _replace(source, region, instead)
    return source


def _replace(source: str, region: str, instead: str) -> str:
    """Put `instead` in the place of the lines from each BEGIN to its END, at their indentation."""
    lines, inside = [], False
    for line in source.split("\n"):
        begins, ends = f"BEGIN {region}" in line, f"END {region}" in line
        if (begins and inside) or (ends and not inside):
            raise ValueError(f"{line.strip()!r} is out of place")
        if begins:
            indent = re.split(r"\S", line)[0]
            lines += [indent + part for part in instead.splitlines()]
        elif not inside:
            lines.append(line)
        inside = (inside or begins) and not ends
    if inside:
        raise ValueError(f"BEGIN {region} has no END {region}")
    return "\n".join(lines)
