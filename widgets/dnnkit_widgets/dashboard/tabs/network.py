"""Network: the model's graph as it was written, or as it was compiled."""

from dnnkit import nn
from dnnkit._util.units import format_shape
from dnnkit.plan import Plan
from dnnkit_widgets.dashboard.charts import Diagram, Node
from dnnkit_widgets.dashboard.loop import Loop
from dnnkit_widgets.dashboard.selection import Selection
from dnnkit_widgets.dashboard.tabs.overview import family_of, kind_of, layer_cards
from dnnkit_widgets.drawing.frames import Frame


def panel(selection: Selection, loop: Loop) -> Frame:
    plan = selection.trainer.plan
    key = (plan.dtype, *(c.algorithm for chosen in plan.choices.values() for c in chosen.values()))
    if selection.cache.get("profiled") != key:  # Timing every step is slow, so it is done once.
        compiled = _as_compiled(selection, plan)
        selection.cache |= {"profiled": key, "nodes": (_as_written(selection, compiled), compiled)}
    nodes = selection.cache["nodes"][selection.compiled]
    total = sum(node.parameters for node in nodes)
    note = (
        f"{total:,} parameters · times of both passes, on a batch of {selection.trainer.batch_size}"
    )
    diagram = Diagram("Layers", nodes, selection.compiled, selection.layer, note=note)
    return {"diagram": diagram, **layer_cards(selection, loop, selection.snapshot())}


def _parameter_count(layer: nn.Layer) -> int:
    return sum(parameter.data.size for parameter in layer.parameters().values())


def _as_compiled(selection: Selection, plan: Plan) -> list[Node]:
    seconds: dict[str, float] = {}
    for timing in plan.profile().timings:
        seconds[timing.step.name] = seconds.get(timing.step.name, 0) + timing.seconds
    first = next(iter(selection.places.values()))
    nodes = [Node(first.name, "Input", "other", format_shape(first.shape), [], layers=[first.name])]
    rows: dict[str, int] = {}  # of the steps so far; any other name is the input, in row 0
    for step in (step for step in plan.steps if step.direction == "forward"):
        layers = [selection.places[name].layer for name in step.layers]
        choices = plan.choices.get(step.layers[0], {}) if layers else {}
        algorithms = dict.fromkeys(choice.algorithm.name for choice in choices.values())
        nodes.append(
            Node(
                step.name,
                step.operation.partition("(")[0],
                family_of(layers[0] if layers else None),
                format_shape(step.shape[1:]),
                [rows.get(source, 0) for source in step.inputs],
                layers=step.layers,
                tooltip=f"{step.operation} in {step.layout}\n{step.note}",
                parameters=sum(map(_parameter_count, layers)),
                seconds=seconds[step.name],
                algorithm=", ".join(algorithms) or step.algorithm,
            )
        )
        rows[step.name] = len(nodes) - 1
    return nodes


def _as_written(selection: Selection, compiled: list[Node]) -> list[Node]:
    """A row for each layer. Fused layers have one time, shown in the first one's row."""
    steps = {name: step for step in compiled for name in step.layers}
    rows, nodes = {name: row for row, name in enumerate(selection.places)}, []
    for name, place in selection.places.items():
        layer, step = place.layer, steps[name]
        is_first = step.layers[0] == name
        nodes.append(
            Node(
                name,
                kind_of(layer),
                family_of(layer),
                format_shape(place.shape),
                [rows[source] for source in place.inputs],
                layers=[name],
                tooltip=repr(layer) if layer else "",
                parameters=_parameter_count(layer) if layer else 0,
                seconds=step.seconds if is_first else None,
                algorithm=step.algorithm if is_first else f"fused with {step.layers[0]}",
            )
        )
    return nodes
