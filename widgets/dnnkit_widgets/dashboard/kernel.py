"""The little that a run needs to know about the Jupyter kernel around it."""

import os
import sys
from collections.abc import Callable
from typing import Any, NamedTuple

from IPython import get_ipython


class Execution(NamedTuple):
    """One running of one cell."""

    cell: str
    request: str


def _kernel() -> Any:
    return getattr(get_ipython(), "kernel", None)


def in_notebook() -> bool:
    return _kernel() is not None


def is_grading() -> bool:
    return "NBGRADER_EXECUTION" in os.environ


def is_attended() -> bool:
    """Whether a person may be watching. Programs that run notebooks say that nobody can type."""
    request = in_notebook() and not is_grading() and _kernel().get_parent()
    return bool(request and request["content"].get("allow_stdin"))


def current_execution() -> Execution | None:
    """Where the front end does not name its cells, a cell is known by its code."""
    if not in_notebook() or not (request := _kernel().get_parent()):
        return None
    cell = request["metadata"].get("cellId") or request["content"].get("code", "")
    return Execution(cell, request["header"]["msg_id"])


def on_idle_interrupt(action: Callable[[], None]) -> None:
    """Call `action` when Interrupt is pressed while no cell runs, which the kernel would ignore."""
    if in_notebook():  # ipykernel installs this handler each time that it has dealt with a request.
        _kernel().saved_sigint_handler = lambda *_: action()


def limitation() -> str:
    """What this kernel keeps the dashboard from doing, or nothing."""
    ipykernel = sys.modules.get("ipykernel")
    if ipykernel is None or not in_notebook() or ipykernel.version_info >= (7, 4):
        return ""
    return (
        f"With ipykernel {ipykernel.__version__} the controls do not answer, and the picture "
        "changes only once a second, while another cell runs or awaits this run. "
        "ipykernel 7.4 lifts both limits."
    )
