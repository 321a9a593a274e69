"""A plan's own graph, which the stages may rewrite without touching the model."""

import copy
from collections.abc import Sequence
from dataclasses import dataclass

from dnnkit import nn
from dnnkit.backend import Array, Shape
from dnnkit.nn.graph import Node, flatten
from dnnkit.nn.layer import is_built_in
from dnnkit.plan.adapters import Foreign


@dataclass(eq=False)
class PlanNode(Node):
    """A node that remembers which of the model's layers it stands for."""

    shape: Shape = ()
    covers: tuple[str, ...] = ()
    flops: int = 0
    note: str = ""


class PlanGraph(nn.Graph):
    """The model, flat. Built-in layers are copies that share the model's parameters."""

    _inputs: list[PlanNode]  # type: ignore[assignment]
    _nodes: list[PlanNode]  # type: ignore[assignment]
    frugal = False  # free what a layer saved as soon as its backward has run, which is then once

    def __init__(self, model: nn.Layer, input_shapes: Sequence[Shape], training: bool) -> None:
        super().__init__()
        flat = flatten(model, len(input_shapes))
        shapes = flat._shapes(*input_shapes)
        twins = {node: PlanNode(node.name, shape=shapes[node]) for node in flat._inputs}
        self._inputs = list(twins.values())
        for node in flat._nodes:
            if is_built_in(type(node.layer)):
                layer = copy.copy(node.layer).train(training)
                layer._forget()
            else:
                layer = Foreign(node.layer, shapes[node], training)
            inputs = tuple(twins[source] for source in node.inputs)
            flops = layer.flops(*(source.shape for source in inputs))
            twins[node] = PlanNode(node.name, layer, inputs, shapes[node], (node.name,), flops)
            self._nodes.append(twins[node])
        self._result = twins[flat._finished()]

    def readers(self, node: Node) -> list[PlanNode]:
        return [other for other in self._nodes for source in other.inputs if source is node]

    def only_reader(self, node: Node) -> PlanNode | None:
        """The next node, if nothing else needs this one's result: only then can they merge."""
        readers = self.readers(node)
        return readers[0] if len(readers) == 1 else None

    def merge(self, chain: Sequence[PlanNode], layer: nn.Layer) -> PlanNode:
        """Let one layer do the work of a chain of nodes. The last node stays, for its readers."""
        last = chain[-1]
        last.inputs = tuple(s for node in chain for s in node.inputs if s not in chain)
        last.name = " + ".join(node.name for node in chain)
        last.covers = tuple(name for node in chain for name in node.covers)
        last.layer, last.flops = layer, sum(node.flops for node in chain)
        self._nodes = [node for node in self._nodes if node not in chain[:-1]]
        return last

    def insert(self, node: PlanNode, readers: Sequence[PlanNode] | None = None) -> None:
        """Put a new node between its input and that input's readers: all, unless some are named."""
        (source,) = node.inputs
        for reader in self.readers(source) if readers is None else readers:
            reader.inputs = tuple(node if s is source else s for s in reader.inputs)
        if readers is None and self._result is source:
            self._result = node
        after = [i for i, other in enumerate(self._nodes) if other is source]
        self._nodes.insert(after[0] + 1 if after else 0, node)

    def prune_backward(self, input_gradient: bool) -> None:
        """Tell each layer whether anything before it wants a gradient."""
        wanting: set[Node] = set(self._inputs) if input_gradient else set()
        for node in self._nodes:
            node.layer._needs_dx = any(source in wanting for source in node.inputs)
            if node.layer._needs_dx or trains(node.layer):
                wanting.add(node)

    def backward_nodes(self) -> list[PlanNode]:
        return [n for n in reversed(self._nodes) if n.layer._needs_dx or trains(n.layer)]

    def _pass_back(self, node: Node, dy: Array) -> list[tuple[Node, Array]]:
        gradients = super()._pass_back(node, dy)
        if self.frugal:
            node.layer._forget()
        return gradients

    def _children(self) -> dict[str, nn.Layer]:
        return {str(i): node.layer for i, node in enumerate(self._nodes)}


def trains(layer: nn.Layer) -> bool:
    return any(not parameter.frozen for parameter in layer.parameters().values())
