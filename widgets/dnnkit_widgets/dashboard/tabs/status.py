"""The line above the tabs."""

import traceback
from typing import Any

from dnnkit.backend import devices
from dnnkit_widgets.dashboard.loop import Loop
from dnnkit_widgets.drawing.frames import Frame


def _subject(loop: Loop) -> str:
    trainer = loop.trainer
    where = "CPU" if trainer.device == "cpu" else devices.describe(trainer.device)
    return f"{trainer.data.name} · {trainer.precision} · {where}"


def status(loop: Loop, notice: str, problem: str) -> Frame:
    trainer, history = loop.trainer, loop.trainer.history
    tested = history.evaluations[-1] if history.evaluations else None
    readings: list[tuple[str, Any, str]] = [
        ("step", trainer.step, "number"),
        ("epoch", round(trainer.epoch, 1), "number"),
        ("loss", history.loss[-1] if len(history) else None, "number"),
        ("test accuracy", tested and tested.accuracy, "percent")
        if trainer.classifies
        else ("test loss", tested and tested.loss, "number"),
        ("step time", loop.step_seconds, "seconds"),
    ]
    return {
        "state": loop.state,
        "subject": _subject(loop),
        "readings": [dict(zip(("label", "value", "unit"), r, strict=True)) for r in readings],
        "progress": (trainer.step - loop.start) / max(loop.goal - loop.start, 1),
        "error": _describe(loop.error) if loop.error else problem,
        "notice": notice,
    }


def headline(loop: Loop) -> str:
    """The status as a still's title."""
    trainer = loop.trainer
    text = f"{_subject(loop)} · step {trainer.step:,}, epoch {trainer.epoch:.1f}"
    for tested in trainer.history.evaluations[-1:] if trainer.classifies else ():
        text += f" · test accuracy {tested.accuracy:.1%}"
    return f"{text}\n{_describe(loop.error)}" if loop.error else text


def _describe(error: Exception) -> str:
    return "".join(traceback.format_exception_only(error)).strip()
