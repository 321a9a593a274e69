"""Layouts: one for the whole plan, with a visible reorder wherever other code needs C order."""

from dnnkit.plan.adapters import Foreign, Reorder
from dnnkit.plan.rewriting import PlanGraph, PlanNode


def arrange(graph: PlanGraph, layout: str, input_layout: str) -> None:
    """Give each layer its layout, and insert a reorder between neighbours that disagree."""
    for node in graph._nodes:
        if not isinstance(node.layer, Foreign):
            for _, layer in node.layer.named_layers():
                layer.layout = layout

    for node in (*graph._inputs, *graph._nodes):
        has = node.layer.layout if node.layer else input_layout
        for wanted in dict.fromkeys((layout, "NCHW")):
            readers = [r for r in graph.readers(node) if r.layer.layout == wanted != has]
            if readers:
                name = f"{node.name} to {wanted}"
                graph.insert(PlanNode(name, Reorder(has, wanted), (node,), node.shape), readers)
