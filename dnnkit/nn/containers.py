"""The two most common graphs."""

from collections.abc import Iterator, Mapping
from typing import Any

from dnnkit.nn.graph import Graph
from dnnkit.nn.layer import Layer
from dnnkit.nn.merging import Add


class Sequential(Graph, built_in=True):
    """Layers one after another: numbered, or named if given as a dictionary or by keyword."""

    def __init__(self, *layers: Layer | Mapping[str, Layer], **named: Layer) -> None:
        super().__init__()
        numbered: Any = {str(i): layer for i, layer in enumerate(layers)}
        if len(layers) == 1 and isinstance(layers[0], Mapping):
            numbered = layers[0]
        node = self.input()
        for name, layer in (*numbered.items(), *named.items()):
            node = self.add(layer, node, name=name)
        self.output(node)

    def __iter__(self) -> Iterator[Layer]:
        return (node.layer for node in self.layer_nodes)

    def __len__(self) -> int:
        return len(self.layer_nodes)

    def __getitem__(self, key: int | str | slice) -> Any:
        """A slice is a new model of the same layers: `model[:3]` stops after the third."""
        if isinstance(key, slice):
            return Sequential({node.name: node.layer for node in self.layer_nodes[key]})
        return super().__getitem__(key)


class Residual(Graph, built_in=True):
    """body(x) + x, so that gradients have a path that goes around the body.

    If the body changes the shape, `projection(x)` takes the place of x.
    """

    def __init__(self, body: Layer, projection: Layer | None = None) -> None:
        super().__init__()
        if projection is None:
            vars(self)["projection"] = None
        x = self.input()
        y = self.add(body, x, name="body")
        skip = x if projection is None else self.add(projection, x, name="projection")
        self.output(self.add(Add(), y, skip, name="add"))
