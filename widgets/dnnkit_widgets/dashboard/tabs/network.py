"""Network: the model's graph as it was written, or as it was compiled."""

from dnnkit._util.units import format_shape
from dnnkit.plan import Plan
from dnnkit.plan.fused import Fused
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
    return {"diagram": diagram, **inspection(scene, scene.snapshot())}


def _as_compiled(scene: Scene, plan: Plan) -> list[Node]:
    seconds: dict[str, float] = {}
    for timing in plan.profile().timings:
        seconds[timing.step.name] = seconds.get(timing.step.name, 0) + timing.seconds
    algorithms = {step.name: step.algorithm for step in plan.steps}
    for node, chosen in plan._choices.items():  # in the order of the directions
        algorithms[node.name] = ", ".join(dict.fromkeys(c.algorithm.name for c in chosen.values()))

    graph = plan._graph
    rows = {node: row for row, node in enumerate((*graph._inputs, *graph._nodes))}
    first = next(iter(scene.places.values()))
    nodes = [Node(first.name, "Input", "other", format_shape(first.shape), [], layers=[first.name])]
    for node in graph._nodes:
        parts = node.layer.parts if isinstance(node.layer, Fused) else [node.layer]
        covered = [scene.places[name].layer for name in node.covers]
        nodes.append(
            Node(
                node.name,
                " + ".join(part._title().partition("(")[0] for part in parts),
                family_of(covered[0] if covered else None),
                format_shape(node.shape[1:]),
                [rows[source] for source in node.inputs],  # type: ignore[index]
                layers=node.covers,
                tooltip="\n".join([f"{node.layer._title()} in {node.layer.layout}", node.note]),
                parameters=sum(p.data.size for p in node.layer.parameters().values()),
                seconds=seconds[node.name],
                algorithm=algorithms[node.name],
            )
        )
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
                tooltip=layer._title() if layer else "",
                parameters=sum(p.data.size for p in layer.parameters().values()) if layer else 0,
                seconds=step.seconds if leads else None,
                algorithm=step.algorithm if leads else f"fused with {step.layers[0]}",
            )
        )
    return nodes
