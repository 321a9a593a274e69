"""The part above the tabs: the run's state and numbers, messages, and the controls."""

import math
import traceback
from typing import Any

from dnnkit.backend import devices
from dnnkit_widgets.dashboard.loop import Loop
from dnnkit_widgets.drawing.frames import Frame

_RATES = [float(f"{m}e{power}") for power in range(-6, 2) for m in (1, 1.5, 2, 3, 5, 7)] + [100]
_SPEEDS = (1, 3, 10, 30, 100, 300, 1000, math.inf)
_SCHEDULE_ENDED = "The schedule has ended. More steps will train without it, at the slider's rate."


def _subject(loop: Loop) -> str:
    trainer = loop.trainer
    where = "CPU" if trainer.device == "cpu" else devices.describe(trainer.device)
    return f"{trainer.data.name} · {trainer.precision} · {where}"


def status(loop: Loop, probe_error: str) -> Frame:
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
        "error": "\n".join(_errors(loop) or [probe_error]),
        "notice": "\n".join(_notices(loop)),
    }


def controls(loop: Loop) -> Frame:
    """`until` is the step that the main button trains to."""
    trainer, step = loop.trainer, loop.trainer.step
    return {
        "until": loop.goal if step < loop.goal else step + trainer.steps_per_epoch,
        "rate": trainer.lr,
        "rates": sorted({*_RATES, trainer.lr}),
        "scheduled_rate": None if trainer.schedule is None else loop.rate_at(step),
        "speed": loop.speed,
        "speeds": sorted({*_SPEEDS, loop.speed}),
    }


def headline(loop: Loop) -> str:
    """The status as the title of a picture."""
    trainer = loop.trainer
    text = f"{_subject(loop)} · step {trainer.step:,}, epoch {trainer.epoch:.1f}"
    for tested in trainer.history.evaluations[-1:] if trainer.classifies else ():
        text += f" · test accuracy {tested.accuracy:.1%}"
    return "\n".join([text, *_errors(loop)])


def _errors(loop: Loop) -> list[str]:
    errors = [_describe(loop.error)] if loop.error else []
    if error := loop.trainer.autosave_error:
        errors.append(
            f"Autosave failed, so the newest steps are not in the file. {_describe(error)}"
        )
    return errors


def _notices(loop: Loop) -> list[str]:
    notices = [loop.pause_reason] if loop.pause_reason else []
    if loop.state != "training" and loop.schedule_has_ended:
        notices.append(_SCHEDULE_ENDED)
    if loop.timeline.future is None and (changes := later_changes(loop)):
        notices.append(f"This fork will repeat the old run's changes: {changes}.")
    return notices


def later_changes(loop: Loop) -> str:
    """Such as "rate 0.5 at step 40; Adam at step 80"."""
    return "; ".join(f"{e.text} at step {e.step:,}" for e in loop.timeline.later_changes)


def _describe(error: Exception) -> str:
    return "".join(traceback.format_exception_only(error)).strip()
