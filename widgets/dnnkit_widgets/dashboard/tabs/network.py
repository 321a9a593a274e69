"""Network: the model's graph as it was written, or as it was compiled."""

from dnnkit import nn
from dnnkit._util.units import format_shape
from dnnkit.plan import Plan
from dnnkit_widgets.dashboard.charts import Diagram, Node
from dnnkit_widgets.dashboard.loop import Loop
from dnnkit_widgets.dashboard.scene import Scene
from dnnkit_widgets.dashboard.tabs.overview import family_of, inspection, kind_of
from dnnkit_widgets.drawing.frames import Frame


def panel(scene: Scene, loop: Loop) -> Frame:
    plan = scene.trainer.plan
    key = (plan.dtype, *(c.algorithm for chosen in plan.choices.values() for c in chosen.values()))
    if scene.notes.get("profiled") != key:  # Timing every step is slow, so it is done once.
        compiled = _as_compiled(scene, plan)
        scene.notes |= {"profiled": key, "nodes": (_as_written(scene, compiled), compiled)}
    nodes = scene.notes["nodes"][scene.compiled]
    total = sum(node.parameters for node in nodes)
    note = f"{total:,} parameters · times of both passes, on a batch of {scene.trainer.batch_size}"
    diagram = Diagram("Layers", nodes, scene.compiled, scene.layer, note=note)
    return {"diagram": diagram, **inspection(scene, loop, scene.snapshot())}


def _parameter_count(layer: nn.Layer) -> int:
    return sum(parameter.data.size for parameter in layer.parameters().values())


def _as_compiled(scene: Scene, plan: Plan) -> list[Node]:
    seconds: dict[str, float] = {}
    for timing in plan.profile().timings:
        seconds[timing.step.name] = seconds.get(timing.step.name, 0) + timing.seconds
    first = next(iter(scene.places.values()))
    nodes = [Node(first.name, "Input", "other", format_shape(first.shape), [], layers=[first.name])]
    rows: dict[str, int] = {}  # of the steps so far; any other name is the input, in row 0
    for step in (step for step in plan.steps if step.direction == "forward"):
        layers = [scene.places[name].layer for name in step.layers]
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


def _as_written(scene: Scene, compiled: list[Node]) -> list[Node]:
    """Layers that run as one step have one time, which the first of them shows."""
    steps = {name: step for step in compiled for name in step.layers}
    rows, nodes = {name: row for row, name in enumerate(scene.places)}, []
    for name, place in scene.places.items():
        layer, step = place.layer, steps[name]
        leads = step.layers[0] == name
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
                seconds=step.seconds if leads else None,
                algorithm=step.algorithm if leads else f"fused with {step.layers[0]}",
            )
        )
    return nodes
