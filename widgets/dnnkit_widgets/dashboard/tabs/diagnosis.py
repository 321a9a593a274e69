"""Diagnosis: the library's findings, beside the two charts that most of them rest on."""

import time

from dnnkit.training import Diagnosis, Snapshot
from dnnkit_widgets.dashboard.loop import Loop
from dnnkit_widgets.dashboard.scene import Scene
from dnnkit_widgets.dashboard.tabs.gradients import flow
from dnnkit_widgets.drawing.charts import Table
from dnnkit_widgets.drawing.frames import Frame

_READING_TIME = 1.0  # seconds for which the words stand still
_CHECKED = (
    "Checked: NaN, the learning rate, dead and saturated units, vanishing and exploding gradients, "
    "the initial loss, the last layer, underflow, overflow, a constant answer and overfitting."
)


def _table(rows: list[list[str]], note: str = "") -> Table:
    columns = dict.fromkeys(("finding", "evidence", "try this"), "text")
    return Table("Diagnosis", columns, rows, note=note)  # type: ignore[arg-type]


def trouble(problem: str) -> Frame:
    return {"findings": _table([["The probe failed", problem, ""]])}


def panel(scene: Scene, loop: Loop) -> Frame:
    until, findings = scene.notes.get("findings", (0, None))
    if loop.state == "training" and time.monotonic() < until:
        return {"findings": findings, "flow": flow(scene.snapshot())}
    # A step that has failed needs its whole batch: any one example may be the cause.
    snapshot = Snapshot(scene.trainer, None if loop.error else 4 * scene.examples)
    rows = [[f.title, f.evidence, f.advice[0].upper() + f.advice[1:]] for f in snapshot.diagnosis]
    findings = _table(rows or [[Diagnosis.HEALTHY, _CHECKED, ""]], f"at step {snapshot.step:,}")
    scene.notes["findings"] = time.monotonic() + _READING_TIME, findings
    return {"findings": findings, "flow": flow(scene.snapshot())}
