"""Students' copies of the lessons: nothing given away, and nothing of theirs written over."""

import errno
import json
import sys
import types
from pathlib import Path

import pytest

from dnnkit import cli
from dnnkit.course.lessons import copies

EXERCISE = """\
def relu(x):
    ### BEGIN SOLUTION
    return secret(x)
    ### END SOLUTION

def step(x):
    y = x
    if y:
        ### BEGIN SOLUTION
        y = secret(y)
        ### END SOLUTION
    return y"""
TEST = "check(relu)\n### BEGIN HIDDEN TESTS\nassert secret\n### END HIDDEN TESTS"
ESSAY = "secret\n=== BEGIN MARK SCHEME ===\nsecret\n=== END MARK SCHEME ==="


def cell(kind, source, **nbgrader):
    made = {"cell_type": kind, "source": source, "metadata": {"nbgrader": nbgrader}}
    output = {"output_type": "stream", "name": "stdout", "text": "secret"}
    return made | ({"outputs": [output], "execution_count": 3} if kind == "code" else {})


def write(path, *cells):
    notebook = {"cells": cells, "metadata": {"widgets": "secret"}, "nbformat": 4}
    path.write_text(json.dumps(notebook))
    return path


@pytest.fixture
def two_lessons(tmp_path, monkeypatch):
    (folder := tmp_path / "sources").mkdir()
    cells = (
        cell("markdown", "# Größe ∂"),
        cell("code", EXERCISE.splitlines(keepends=True), solution=True),
        cell("code", TEST, grade=True),
        cell("markdown", ESSAY, solution=True),
        cell("code", "answer = secret", solution=True),
    )
    found = [write(folder / name, *cells) for name in ("01-first.ipynb", "02-second.ipynb")]
    monkeypatch.setattr(copies, "sources", lambda: found)
    return found


def test_a_copy_gives_nothing_away(two_lessons):
    copy = copies.student_copy(two_lessons[0])
    assert "secret" not in json.dumps(copy)
    title, exercise, test, essay, answer = ("".join(cell["source"]) for cell in copy["cells"])
    assert (title, test, essay) == ("# Größe ∂", "check(relu)", "YOUR ANSWER HERE")
    assert answer == "# YOUR CODE HERE\nraise NotImplementedError()"
    assert (
        "    if y:\n        # YOUR CODE HERE\n        raise NotImplementedError()\n    r"
        in exercise
    )


@pytest.mark.parametrize(
    "source", ["### BEGIN SOLUTION\nx", "x\n### END HIDDEN TESTS", "### BEGIN SOLUTION\n" * 2]
)
def test_an_unclosed_region_is_refused_with_its_cell(source, tmp_path):
    lesson = write(tmp_path / "03-odd.ipynb", cell("code", "1"), cell("code", source))
    with pytest.raises(ValueError, match=r"03-odd.ipynb, cell 2: .*(BEGIN|END)"):
        copies.student_copy(lesson)


def test_edits_are_kept_and_a_deleted_lesson_comes_back(two_lessons, tmp_path):
    first, second = copies.hand_out(tmp_path / "my" / "lessons")
    fresh = second.read_bytes()
    first.write_text("my work")
    second.unlink()
    assert copies.hand_out(first.parent) == {first: False, second: True}
    assert (first.read_text(), second.read_bytes()) == ("my work", fresh)
    with pytest.raises(ValueError, match="holds the lessons' sources"):
        copies.hand_out(two_lessons[0].parent)


def test_a_full_disk_leaves_no_half_lesson(two_lessons, tmp_path, monkeypatch):
    real_open = Path.open

    def open_on_a_full_disk(path, mode="r", *args, **options):
        file = real_open(path, mode, *args, **options)
        if mode == "x":
            file.close()
            raise OSError(errno.ENOSPC, "No space left on device")
        return file

    monkeypatch.setattr(Path, "open", open_on_a_full_disk)
    with pytest.raises(OSError, match="No space"):
        copies.hand_out(tmp_path / "mine")
    assert list((tmp_path / "mine").iterdir()) == []


def test_lab_opens_the_first_lesson_with_jupyters_options(two_lessons, tmp_path, monkeypatch):
    started = []
    app = types.SimpleNamespace(LabApp=types.SimpleNamespace(launch_instance=started.extend))
    monkeypatch.setitem(sys.modules, "jupyterlab.labapp", app)
    monkeypatch.setattr(cli, "_version", lambda package: "4.4")
    monkeypatch.chdir(tmp_path)
    assert (cli.main(["lab", "--copy-only"]), started) == (0, [])
    assert cli.main(["lab", "--port", "9000"]) == 0
    folder = tmp_path.resolve() / "dnnkit-lessons"
    first, root = str(folder / "01-first.ipynb"), f"--ServerApp.root_dir={folder}"
    assert started == [first, root, "--port", "9000"]


def test_lab_without_jupyterlab_says_what_to_install(two_lessons, tmp_path, monkeypatch, capsys):
    monkeypatch.setattr(cli, "_version", lambda package: None)
    assert cli.main(["lab", "--folder", str(tmp_path / "mine")]) == 1
    assert 'pip install ".[lab]"' in capsys.readouterr().err


def test_the_real_lessons_are_copied_as_nbgrader_would_hand_them_out(tmp_path):
    pytest.importorskip("nbgrader", reason="needs nbgrader, from the test extra")
    import nbformat
    from nbgrader import preprocessors as steps

    for source, path in zip(copies.sources(), copies.hand_out(tmp_path), strict=True):
        copy, theirs = nbformat.read(path, 4), nbformat.read(source, 4)
        nbformat.validate(copy)
        for step in (steps.ClearSolutions, steps.ClearHiddenTests, steps.ClearMarkScheme):
            theirs, _ = step().preprocess(theirs, {"language": "python"})
        assert [cell.source for cell in copy.cells] == [cell.source for cell in theirs.cells]
        assert not any(cell.get("outputs") for cell in copy.cells)
