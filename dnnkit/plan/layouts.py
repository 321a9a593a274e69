"""Layouts: one for the whole plan, with a visible reorder wherever your own code needs C order."""

from dnnkit.plan.adapters import Reorder, UserLayer
from dnnkit.plan.fused import with_parts
from dnnkit.plan.graph import PlanGraph, PlanNode


def choose_layouts(graph: PlanGraph, layout: str, input_layout: str) -> None:
    """Give each layer its layout, and insert a reorder between neighbours whose layouts differ."""
    for node in graph.nodes:
        if not isinstance(node.layer, UserLayer):
            for layer in with_parts(node.layer):
                layer.layout = layout

    for node in (*graph.inputs, *graph.nodes):
        has = node.layer.layout if node.layer else input_layout
        for wanted in dict.fromkeys((layout, "NCHW")):
            readers = [r for r in graph.readers(node) if r.layer.layout == wanted != has]
            if readers:
                name = f"{node.name} to {wanted}"
                graph.insert(PlanNode(name, Reorder(has, wanted), (node,), node.shape), readers)
