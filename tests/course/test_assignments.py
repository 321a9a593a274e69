"""A course from `dnnkit course init` to a marks file, through nbgrader's own commands."""

import csv
import html
import os
import re
import subprocess
import sys

import pytest

from dnnkit import cli
from dnnkit.course import assignments, lessons

nbformat = pytest.importorskip("nbformat", reason="needs the teach extra")
pytest.importorskip("nbgrader", reason="needs the teach extra")

NAME = "05-pooling"
STUB = re.compile(r"( *)# YOUR CODE HERE\n *raise NotImplementedError\(\)")

POOL = """\
class MyPool(nn.MaxPool2d):
    def backward(self, dy):
        ### BEGIN SOLUTION
        dx = np.zeros((*self.input_shape[:2], np.prod(self.input_shape[2:])))
        for n, c, i, j in np.ndindex(dy.shape):
            dx[n, c, self.indices[n, c, i, j]] += dy[n, c, i, j]
        return dx.reshape(self.input_shape)
        ### END SOLUTION"""
RELU = """\
class MyReLU(nn.ReLU):
    def backward(self, dy):
        ### BEGIN SOLUTION
        return dy * (self.x > ZERO)
        ### END SOLUTION"""
CHECK = """\
report = dk.check({}, methods="backward")
report
### BEGIN HIDDEN TESTS
report.grade(points={})
### END HIDDEN TESTS"""


def exercise_cells(name, solution, points):
    role = {"schema_version": 3, "solution": False, "grade": False, "locked": False, "task": False}
    solved = role | {"grade_id": name, "solution": True}
    graded = role | {"grade_id": f"{name}-check", "grade": True, "locked": True, "points": points}
    code = nbformat.v4.new_code_cell
    return [
        code(solution, metadata={"nbgrader": solved}),
        code(CHECK.format(name, points), metadata={"nbgrader": graded}),
    ]


@pytest.fixture
def small_lessons(tmp_path, monkeypatch):
    code = nbformat.v4.new_code_cell
    kernel = {"kernelspec": {"name": "python3", "display_name": "Python 3", "language": "python"}}
    contents = {
        "01-nothing-to-mark": [code("import dnnkit")],
        NAME: [
            code("import numpy as np\nimport dnnkit as dk\nfrom dnnkit import nn"),
            code("ZERO = 0", metadata={"tags": ["setup"]}),
            *exercise_cells("MyPool", POOL, 4),
            code("import time; time.sleep(3600)"),
            *exercise_cells("MyReLU", RELU, 2),
        ],
    }
    for name, cells in contents.items():
        nbformat.write(
            nbformat.v4.new_notebook(cells=cells, metadata=kernel), tmp_path / f"{name}.ipynb"
        )
    monkeypatch.setattr(lessons, "sources", lambda: sorted(tmp_path.glob("*.ipynb")))


def nbgrader(folder, *arguments):
    """Run one of nbgrader's commands, away from the user's own Jupyter settings."""
    private = ("JUPYTER_CONFIG_DIR", "JUPYTER_DATA_DIR", "IPYTHONDIR")
    environment = os.environ | {name: str(folder.parent / name) for name in private}
    command = [sys.executable, "-m", "nbgrader", *arguments]
    ended = subprocess.run(command, cwd=folder, env=environment, capture_output=True, text=True)
    assert ended.returncode == 0, ended.stdout + ended.stderr
    return ended.stdout


def read(course, stage, name):
    return nbformat.read(course / stage / name / f"{name}.ipynb", 4)


def solution_cells(notebook):
    return [cell for cell in notebook.cells if cell.metadata.get("nbgrader", {}).get("solution")]


def submit(course, student, name, answer):
    """Hand in the released notebook, with `answer(blank, solution)` in each solution cell."""
    notebook = read(course, "release", name)
    solutions = solution_cells(read(course, "source", name))
    for cell, solution in zip(solution_cells(notebook), solutions, strict=True):
        cell.source = answer(cell.source, re.sub(r" *### \w+ SOLUTION\n?", "", solution.source))
    (folder := course / "submitted" / student / name).mkdir(parents=True)
    nbformat.write(notebook, folder / f"{name}.ipynb")
    return folder / f"{name}.ipynb"


def marks(course):
    nbgrader(course, "export")
    with (course / "grades.csv").open() as file:
        return {
            (row["student_id"], row["assignment"]): (float(row["score"]), float(row["max_score"]))
            for row in csv.DictReader(file)
        }


def test_five_submissions_from_init_to_marks(small_lessons, tmp_path):
    course = tmp_path / "deep learning"
    assert cli.main(["course", "init", str(course)]) == 0
    nbgrader(course, "generate_assignment", NAME)
    nbgrader(course, "release_assignment", NAME)
    released = (course / "exchange/deep-learning/outbound" / NAME / f"{NAME}.ipynb").read_text()
    seed = (course / assignments.SEED_FILE).read_text().strip()
    assert "YOUR CODE HERE" in released
    assert not any(secret in released for secret in ("np.ndindex", ".grade(", seed))

    answers = {
        "a-loop": lambda _, solved: solved.replace("dx = ", "while True: pass\n        dx = "),
        "blank": lambda blank, _: blank,
        "library": lambda blank, _: STUB.sub(r"\1return super().backward(dy)", blank),
        "mistake": lambda _, solved: solved.replace("+=", "="),
        "solution": lambda _, solved: solved,
    }
    handed_in = {name: submit(course, name, NAME, answer) for name, answer in answers.items()}

    # Neither of these may earn marks: showing every expression's value, or skipping a check.
    blank = nbformat.read(handed_in["blank"], 4)
    blank.cells[0].source += "\nget_ipython().ast_node_interactivity = 'all'"
    blank.cells[-1].metadata.tags = [assignments.SKIP_TAG]
    nbformat.write(blank, handed_in["blank"])

    nbgrader(course, "autograde", NAME, "--Execute.timeout=20")
    nbgrader(course, "generate_feedback", NAME)
    scores = {student: score for (student, _), score in marks(course).items()}
    assert scores == {
        "a-loop": (2, 6),
        "blank": (0, 6),
        "library": (0, 6),
        "mistake": (4, 6),
        "solution": (6, 6),
    }

    pages = {s: (course / "feedback" / s / NAME / f"{NAME}.html").read_text() for s in answers}
    assert "overwrites where pooling windows overlap" in pages["mistake"]
    assert "which does the work for it" in pages["library"]
    assert "still to do" in pages["blank"]
    assert "CellTimeoutError" in pages["a-loop"]
    assert "CellTimeoutError" not in pages["solution"]  # the experiment was not waited for
    assert not any(seed in html.unescape(page) for page in pages.values())


def test_each_course_has_its_own_private_seed(small_lessons, tmp_path):
    for name in "ab":
        assert assignments.create(tmp_path / name, [5]) == {NAME: 6}
    first, second = (tmp_path / name / assignments.SEED_FILE for name in "ab")
    assert first.read_text() != second.read_text()
    assert first.stat().st_mode & 0o077 == 0


def test_init_refuses_clearly_and_writes_over_nothing(small_lessons, tmp_path, capsys):
    assert cli.main(["course", "init", str(tmp_path / "new"), "--lessons", "5", "1"]) == 1
    assert "no lesson 1 with exercises; choose from 5" in capsys.readouterr().err
    assert not (tmp_path / "new").exists()
    before = sorted(tmp_path.rglob("*"))
    for taken in (tmp_path, tmp_path / f"{NAME}.ipynb"):
        assert cli.main(["course", "init", str(taken)]) == 1
        assert "is there already" in capsys.readouterr().err
    assert sorted(tmp_path.rglob("*")) == before


@pytest.mark.slow
def test_every_lesson_gives_its_solution_full_marks_and_a_blank_none(tmp_path):
    points = assignments.create(course := tmp_path / "course")
    for name in points:
        nbgrader(course, "generate_assignment", name)
        submit(course, "solution", name, lambda _, solved: solved)
        submit(course, "blank", name, lambda blank, _: blank)
        nbgrader(course, "autograde", name)
    expected = {("solution", name): (total, total) for name, total in points.items()}
    expected |= {("blank", name): (0, total) for name, total in points.items()}
    assert points and marks(course) == expected
