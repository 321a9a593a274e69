"""The algorithm that runs each direction of a convolution, and those that it beat."""

import functools
from typing import Any

from dnnkit import tuning
from dnnkit._util.units import format_bytes
from dnnkit.kernels.conv import DIRECTIONS, Algorithm, ConvProblem
from dnnkit.tuning import Rejected, usable_settings
from dnnkit.tuning.registry import candidates
from dnnkit_widgets.dashboard.charts import Contest
from dnnkit_widgets.dashboard.loop import Loop
from dnnkit_widgets.dashboard.scene import Scene
from dnnkit_widgets.drawing.charts import Axis
from dnnkit_widgets.drawing.frames import Frame


@functools.lru_cache(maxsize=1024)
def refusal(algorithm: Algorithm, problem: ConvProblem, deterministic: bool) -> str:
    if deterministic and not algorithm.deterministic:
        return "is not deterministic"
    try:
        usable_settings(algorithm, problem)
    except Rejected as reason:
        return str(reason)
    return ""


def contests(scene: Scene, loop: Loop) -> Frame:
    if (place := scene.convolution) is None:
        return {}
    chosen = scene.trainer.plan.choices.get(place.name)
    if chosen is None:  # a student's subclass, which the plan runs as it is
        return {}
    return {d: _contest(scene, loop, place.name, d, chosen.get(d)) for d in DIRECTIONS}


def _contest(
    scene: Scene, loop: Loop, layer: str, direction: str, choice: tuning.Choice | None
) -> Contest:
    title, axis = f"{layer} {direction.replace('_', ' ')}", Axis(unit="seconds", low=0)
    if choice is None:
        cause = "it is frozen" if direction == "backward_weights" else "no layer before it learns"
        why = f"Not needed: {cause}."
        return Contest(title, [], [], axis, layer=layer, options=[], requested="", summary=why)

    requested, running = loop.timeline.algorithm(layer, direction), choice.algorithm.name
    if choice.race and requested == "auto":  # Forcing one runs no race, so remember this one.
        scene.notes["race", choice.problem] = choice.race
    race = scene.notes.get(("race", choice.problem))
    ranked, deterministic = race.ranked if race else [], scene.trainer.deterministic

    options: list[dict[str, Any]] = [
        {"value": "auto", "label": "the fixed rule" if deterministic else "the fastest"}
    ]
    for algorithm in candidates(choice.problem.direction):
        name = algorithm.name
        why = refusal(algorithm, choice.problem, deterministic)
        why = why or (race.failures.get(name, "") if race else "")
        options.append(
            {"value": name, "label": f"{name}: {why}" if why else name, "disabled": bool(why)}
        )
    how = "as you asked" if requested == running else "by a fixed rule, without a race"
    return Contest(
        title,
        [entry.name for entry in ranked],
        [entry.seconds for entry in ranked],
        axis,
        colours=["green" if entry.name == running else "muted" for entry in ranked],
        details=[f"workspace {format_bytes(e.workspace)}, error {e.error:.1e}" for e in ranked],
        note=f"{running}; estimated times" if race and race.estimated else running,
        layer=layer,
        options=options,
        requested=requested,
        summary="" if ranked else f"Runs {running}, {how}.",
    )
