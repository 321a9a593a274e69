"""The examples in the manual and in docstrings really run."""

import re
import subprocess
import sys
from pathlib import Path

import pytest

TOP = Path(__file__).parents[1]
PAGES = [TOP / "README.md", *sorted(TOP.glob("docs/*.md"))]
BLOCK = re.compile(r"^( *)```python\n(.*?)^\1```$", re.MULTILINE | re.DOTALL)

# As in a notebook, a page may `await` at its top level.
RUN_PAGE = """
import ast, asyncio, pathlib
__file__ = "page.py"
_code = pathlib.Path(__file__).read_bytes()
if _waiting := eval(compile(_code, __file__, "exec", ast.PyCF_ALLOW_TOP_LEVEL_AWAIT)):
    asyncio.run(_waiting)
"""

RUN_DOCSTRINGS = """
import doctest, importlib, sys
modules = [importlib.import_module(name.removesuffix(".__init__")) for name in sys.argv[1:]]
user = {"__name__": "__main__"}  # or a class in an example would count as the library's own
results = [doctest.testmod(m, extraglobs=user, optionflags=doctest.ELLIPSIS) for m in modules]
assert results and all(result.attempted and not result.failed for result in results)
"""


def script(page):
    """A page's Python blocks, each on the lines that it has in the page."""
    text, code = page.read_text(encoding="utf-8"), ""
    for block in BLOCK.finditer(text):
        gap = text.count("\n", 0, block.start(2)) - code.count("\n")
        code += "\n" * gap + re.sub(f"(?m)^{block[1]}", "", block[2])
    return code


def modules_with_examples():
    for root, package in ((TOP, "dnnkit"), (TOP / "widgets", "dnnkit_widgets")):
        for path in sorted((root / package).rglob("*.py")):
            if re.search(r"(?m)^\s*>>> ", path.read_text(encoding="utf-8")):
                yield ".".join(path.relative_to(root).with_suffix("").parts)


def run(program, *arguments, folder):
    """In a process of its own, for an example may register an algorithm or set a limit."""
    command = [sys.executable, "-c", program, *arguments]
    ended = subprocess.run(command, cwd=folder, capture_output=True, text=True, timeout=300)
    assert ended.returncode == 0, ended.stdout + ended.stderr


@pytest.mark.parametrize("page", list(filter(script, PAGES)), ids=lambda page: page.name)
def test_a_pages_examples_run(page, tmp_path):
    (tmp_path / "page.py").write_text(script(page), encoding="utf-8")
    run(RUN_PAGE, folder=tmp_path)


def test_the_docstrings_examples_run(tmp_path):
    run(RUN_DOCSTRINGS, *modules_with_examples(), folder=tmp_path)


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_within_the_project_lead_somewhere(page):
    prose = re.sub(r"(?s)```.*?```|`.*?`", "", page.read_text(encoding="utf-8"))
    targets = re.findall(r"\]\((?!\w+:)([^)#\s]+)", prose)
    assert [target for target in targets if not (page.parent / target).exists()] == []
