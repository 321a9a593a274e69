"""Rewind: the kept states, the form that forks the run, and all branches on one chart."""

import copy
from typing import Any

from dnnkit import optim
from dnnkit.tuning.registry import candidates
from dnnkit_widgets.dashboard.cards import curves
from dnnkit_widgets.dashboard.cards.races import refusal
from dnnkit_widgets.dashboard.loops.trainer_loop import TrainerLoop
from dnnkit_widgets.dashboard.selection import TrainerSelection
from dnnkit_widgets.dashboard.tabs.status import later_changes
from dnnkit_widgets.drawing.charts import Axis, Colour, Table
from dnnkit_widgets.drawing.frames import Frame

_COLOURS: tuple[Colour, ...] = ("orange", "green", "purple", "sky")
_RATES = [float(f"{m}e{power}") for power in range(-5, 1) for m in (1, 2, 5)] + [10]
_OPTIMIZERS = {
    "SGD at 0.05": optim.SGD(lr=0.05, max_grad_norm=1),
    "SGD with momentum at 0.05": optim.SGD(lr=0.05, momentum=0.9, max_grad_norm=1),
    "Adam at 0.001": optim.Adam(lr=1e-3),
    "AdamW at 0.001": optim.AdamW(lr=1e-3),
}


def history(selection: TrainerSelection, loop: TrainerLoop) -> Frame:
    timeline, step = loop.timeline, loop.trainer.step
    whole = timeline.future or loop.trainer.history
    lines = [
        curves.series(selection, branch.history, "loss", branch.name, colour, band=False)
        for branch, colour in zip(timeline.branches, _COLOURS, strict=False)
    ]
    lines.append(curves.series(selection, whole, "loss", timeline.name, "blue", band=False))
    steps = sorted({*timeline.steps, step})
    events = [[event.text, event.step] for event in reversed(whole.events[-50:])]
    return {
        "branches": curves.over_steps("Loss of each run", loop, lines, Axis(log=True)),
        "kept": {"title": "Rewind", "steps": steps, "step": step},
        "events": Table("Changes made by hand", {"change": "text", "after step": "number"}, events)
        if events
        else None,
    }


def panel(selection: TrainerSelection, loop: TrainerLoop) -> Frame:
    trainer = selection.trainer
    rates = [f"{rate:g}" for rate in sorted({*_RATES, loop.first_rate})]
    precisions = [p for p in ("float16", "bfloat16", "float32") if p != trainer.precision]
    changes = {"learning rate": rates, "optimiser": list(_OPTIMIZERS), "precision": precisions}
    choices, convolution = trainer.plan.choices, selection.convolution
    for layer, chosen in choices.items():
        if len(choices) <= 8 or (convolution and layer == convolution.name):
            changes[f"algorithm of {layer}"] = [
                algorithm.name
                for algorithm in candidates()
                if not any(
                    c.problem.direction in algorithm.directions
                    and refusal(algorithm, c.problem, trainer.deterministic)
                    for c in chosen.values()
                )
            ]
    later = later_changes(loop)
    suggested = loop.first_rate if loop.first_rate != trainer.lr else trainer.lr / 10
    return {
        "fork": {
            "title": "Fork",
            "note": "and keep the old run to compare with",
            "changes": changes | {"nothing": []},
            "suggested": min(rates, key=lambda rate: abs(float(rate) - suggested)),
            "later": later
            and f"A fork repeats these later changes, unless it sets the same setting: {later}.",
        }
    }


def settings_for(setting: str, value: str, present: optim.Optimizer) -> dict[str, Any]:
    """The arguments of `Timeline.fork` for the choices in the form's two menus."""
    if setting == "learning rate":
        return {"lr": float(value)}
    if setting == "optimiser":
        new = copy.copy(_OPTIMIZERS[value])
        new.lr, new.param_groups = present.lr, present.param_groups
        new.lr = _OPTIMIZERS[value].lr  # The groups' rates change in proportion.
        return {"optimizer": new}
    if setting.startswith("algorithm of "):
        return {"algorithm": {setting.removeprefix("algorithm of "): value}}
    return {"precision": value} if setting == "precision" else {}
