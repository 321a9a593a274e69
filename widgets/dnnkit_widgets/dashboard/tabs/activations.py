"""Activations: one layer's maps and how their values have spread; and the health of all layers."""

import numpy as np

from dnnkit.nn.batch_norm import BatchNorm
from dnnkit.training import Snapshot
from dnnkit.training.inspection.snapshot import past_activations
from dnnkit_widgets.dashboard.charts import Ridges
from dnnkit_widgets.dashboard.loop import Loop
from dnnkit_widgets.dashboard.scene import Scene
from dnnkit_widgets.dashboard.tabs import curves, maps
from dnnkit_widgets.dashboard.tabs.overview import strip
from dnnkit_widgets.drawing.charts import Axis, Bars, Colour, Lines, Series
from dnnkit_widgets.drawing.frames import Frame

_MOST_RIDGES, _MOST_BARS, _MOST_CHANNELS = 16, 12, 256


def panel(scene: Scene, loop: Loop) -> Frame:
    snapshot, layer = scene.snapshot(), scene.layer
    spread = {name: values.std for name, values in snapshot.activations.statistics.items()}
    return {
        "layers": strip(scene),
        "activations": maps.feature_maps(
            f"Output of {layer}", snapshot.activations, layer, first=scene.channel, room=20_000
        ),
        "over_time": _over_time(scene, loop, snapshot),
        "spread": curves.by_depth("Spread of the outputs", spread, Axis("std", log=True), "blue"),
        "idle": _idle(snapshot),
        **_batch_norm(scene, snapshot),
    }


def _over_time(scene: Scene, loop: Loop, snapshot: Snapshot) -> Ridges:
    """The past comes from the states kept for rewinding, a few of them in each frame."""
    layer, timeline = scene.layer, loop.timeline
    states = [timeline.states[step] for step in timeline.steps if step < snapshot.step]
    histograms, allowance = {}, 1 if loop.state == "training" else 4
    for state in states[:: len(states) // (_MOST_RIDGES + 1) + 1]:
        known = scene.notes_on.setdefault(state, {})
        if layer not in known and allowance:
            arrays = past_activations(scene.trainer, state, snapshot.examples)
            known[layer], allowance = arrays.histogram(layer), allowance - 1
        if layer in known:
            histograms[state.step] = known[layer]
        else:
            scene.is_unfinished = True
    histograms[snapshot.step] = snapshot.activations.histogram(layer)

    rows = histograms.values()
    edges = np.array([np.linspace(row.low, row.high, len(row.counts) + 1) for row in rows])
    heights = np.sqrt([row.counts / max(row.counts.max(), 1) for row in rows])
    return Ridges(
        "Its values over time",
        list(histograms),
        (edges[:, 1:] + edges[:, :-1]) / 2,
        heights,
        [row.statistics.mean for row in rows],
        [row.statistics.std for row in rows],
        Axis("value"),
        note="heights are √count",
    )


def _idle(snapshot: Snapshot) -> Bars | None:
    shares = snapshot.dead | snapshot.saturated
    worst = set(sorted(shares, key=shares.__getitem__, reverse=True)[:_MOST_BARS])
    if not (names := [name for name in snapshot.activations if name in worst]):
        return None
    colours: list[Colour] = ["orange" if name in snapshot.dead else "purple" for name in names]
    return Bars(
        "Dead and saturated units",
        [f"{name}, {'dead' if name in snapshot.dead else 'saturated'}" for name in names],
        [shares[name] for name in names],
        Axis(unit="percent", low=0, high=1),
        colours=colours,
        note=f"on {snapshot.examples} examples",
    )


def _batch_norm(scene: Scene, snapshot: Snapshot) -> Frame:
    place = scene.nearest(lambda layer: isinstance(layer, BatchNorm))
    if place is None or place.name not in snapshot.batch_norms:
        return {}
    norm = snapshot.batch_norms[place.name]

    def chart(what: str, batch: np.ndarray, running: np.ndarray | None) -> Lines:
        channels = np.arange(min(len(batch), _MOST_CHANNELS))
        name = f"these {snapshot.examples} examples"
        lines = [Series(name, channels, batch[channels], colour="blue", style="points")]
        if running is not None:
            lines.append(Series("running", channels, running[channels], colour="orange"))
        return Lines(f"{what} in {place.name}", lines, Axis("channel", unit="count"), Axis())

    return {
        "means": chart("Means", norm.mean, norm.running_mean),
        "variances": chart("Variances", norm.variance, norm.running_var),
    }
