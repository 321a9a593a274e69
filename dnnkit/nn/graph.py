"""A model is a directed graph of layers without cycles. This one executor runs them all."""

import functools
import itertools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeGuard

from dnnkit import backend
from dnnkit.backend import Array, Shape
from dnnkit.nn.layer import Layer, dotted, is_built_in
from dnnkit.nn.parameter import Parameter
from dnnkit.nn.unknown import unknown_shape


@dataclass(eq=False)
class Node:
    """An array in the graph: an input, or what a layer makes of other nodes."""

    name: str
    layer: Any = None  # None for an input
    inputs: tuple["Node", ...] = field(default=(), repr=False)
    shape: Shape | None = None  # of an input, if it was declared


class Graph(Layer):
    """Layers wired in any way. A layer can only use nodes made before it, so no cycle can arise.

    >>> from dnnkit import nn
    >>> g = nn.Graph()
    >>> x = g.input()
    >>> g.output(g.add(nn.Add(), x, g.add(nn.ReLU(), x)))
    >>> g.output_shape((8, 3))
    (8, 3)
    """

    # Called with ("forward", node, its array) and ("backward", node, its gradient) as they appear.
    _observer: Callable[[str, Node, Array], None] | None = None

    def __init__(self) -> None:
        self._inputs: list[Node] = []
        self._nodes: list[Node] = []
        self._result: Node | None = None

    # ---- Building

    def input(self, shape: Shape | None = None) -> Node:
        """A new input. With a `shape`, batch included, `output` can check every size."""
        name = f"input {len(self._inputs)}" if self._inputs else "input"
        self._inputs.append(Node(name, shape=shape and tuple(shape)))
        return self._inputs[-1]

    def add(self, layer: Layer, *inputs: Node, name: str | None = None) -> Node:
        """Apply a layer to nodes. `name` prefixes its parameters, and defaults to its number."""
        name = str(len(self._nodes)) if name is None else name
        if not isinstance(name, str) or not name:
            raise ValueError(f"a layer's name must be some text, not {name!r}")
        if name in self._children():
            raise ValueError(f"there is already a layer named {name!r}")
        self._check_place(layer, name)
        if not inputs or not all(map(self._owns, inputs)):
            raise ValueError(f"layer {name}, {layer._title()}, needs inputs made by this graph")
        self._nodes.append(Node(name, layer, inputs))
        self._result = None
        return self._nodes[-1]

    def output(self, node: Node) -> None:
        """Name the result, and check all that can be checked without data."""
        if not self._owns(node):
            raise ValueError(f"the output must be a node that this graph has made, not {node!r}")
        used = {node, *(source for other in self._nodes for source in other.inputs)}
        if unused := [other.name for other in (*self._inputs, *self._nodes) if other not in used]:
            raise ValueError(f"the output does not depend on: {', '.join(unused)}")
        self._result = node
        self._check_shapes()

    def _check_place(self, layer: Layer, name: str) -> None:
        """Refuse to put a layer under this name if the model would then hold anything twice."""
        if not isinstance(layer, Layer):
            raise TypeError(f"layer {name} must be a layer such as nn.ReLU(), not {layer!r}")
        places: dict[int, str] = {}
        for prefix, child in (self._children() | {name: layer}).items():
            for path, inner in child.named_layers(prefix):
                if inner is self:
                    raise ValueError(f"layer {path} is the graph itself, which would be a cycle")
                for part in (inner, *inner._held(Parameter).values()):
                    if (first := places.setdefault(id(part), path)) != path:
                        what = inner._title() if part is inner else "Parameter"
                        raise ValueError(
                            f"the same {what} is in both layer {first} and layer {path}; each "
                            "place needs its own, since backward would overwrite one with the other"
                        )

    # ---- Running

    def forward(self, *inputs: Array) -> Array:
        values = self._bind(inputs)
        last_reader = {source: node for node in self._nodes for source in node.inputs}
        for node in self._nodes:
            values[node] = self._at(node, node.layer.forward, *(values[s] for s in node.inputs))
            if self._observer:
                self._observer("forward", node, values[node])
            for source in node.inputs:
                if last_reader[source] is node:
                    values.pop(source, None)
        return values[self._finished()]

    def backward(self, dy: Array) -> Any:
        """Visit the layers in reverse. A node that fed several layers sums their gradients."""
        gradients = {self._finished(): dy}
        for node in reversed(self._nodes):
            if node not in gradients:  # in a plan: nothing from here back is trained
                continue
            if self._observer:
                self._observer("backward", node, gradients[node])
            for source, gradient in self._pass_back(node, gradients.pop(node)):
                if source in gradients:
                    gradient = backend.add(gradients[source], gradient, node.layer.layout)
                gradients[source] = gradient
        results = tuple(gradients.get(node) for node in self._inputs)
        return results if len(results) > 1 else results[0]

    def _pass_back(self, node: Node, dy: Array) -> list[tuple[Node, Array]]:
        returned = self._at(node, node.layer.backward, dy)
        if not node.layer._needs_dx:
            return []
        gradients = returned if isinstance(returned, tuple | list) else [returned]
        if len(gradients) != len(node.inputs) or not all(hasattr(g, "shape") for g in gradients):
            raise TypeError(
                f"layer {node.name}: {node.layer._title()}.backward must return an array for each "
                f"of its {len(node.inputs)} inputs, but returned {type(returned).__name__}"
            )
        return list(zip(node.inputs, gradients, strict=True))

    # ---- Shapes and costs

    def output_shape(self, *input_shapes: Shape) -> Shape:
        return self._shapes(*input_shapes)[self._finished()]

    def flops(self, *input_shapes: Shape) -> int:
        shapes = self._shapes(*input_shapes)
        return sum(node.layer.flops(*map(shapes.get, node.inputs)) for node in self._nodes)

    def bytes_moved(self, *input_shapes: Shape) -> int:
        shapes = self._shapes(*input_shapes)
        return sum(node.layer.bytes_moved(*map(shapes.get, node.inputs)) for node in self._nodes)

    def _shapes(self, *input_shapes: Shape) -> dict[Node, Shape]:
        shapes = self._bind([tuple(shape) for shape in input_shapes])
        for node in self._nodes:
            shapes[node] = self._infer(node, shapes)
        return shapes

    def _infer(self, node: Node, shapes: dict[Node, Shape]) -> Shape:
        """A student's own forward is tried, unless it comes with a shape rule of its own."""
        layer, rule = node.layer, node.layer.output_shape
        if _is_inherited(layer, "output_shape") and not _is_inherited(layer, "forward"):
            rule = functools.partial(Layer.output_shape, layer)
        return self._at(node, rule, *(shapes[source] for source in node.inputs))

    def _check_shapes(self) -> None:
        """Refuse the graph if no input at all could pass through it."""
        flat, failures = flatten(self), []
        options = [[len(node.shape)] if node.shape else [2, 4, 3, 5] for node in self._inputs]
        for ranks in itertools.product(*options):
            guesses = zip(self._inputs, map(unknown_shape, ranks), strict=True)
            shapes = flat._bind([node.shape or guess for node, guess in guesses])
            try:
                for node in flat._nodes:  # what a student's layer does is known only by running it
                    if is_built_in(type(node.layer)) and all(s in shapes for s in node.inputs):
                        shapes[node] = flat._infer(node, shapes)
                return
            except ValueError as error:
                failures.append((len(shapes), error))
        raise max(failures, key=lambda failure: failure[0])[1]  # the guess that got furthest

    # ---- Details

    def _at(self, node: Node, method: Callable[..., Any], *arguments: Any) -> Any:
        """Call a layer's method; if the library refuses, say where in the model that was."""
        try:
            return method(*arguments)
        except Exception as error:
            if type(error) not in (ValueError, TypeError) or not is_built_in(type(node.layer)):
                error.add_note(f"in layer {node.name}, {node.layer._title()}")
                raise
            after = " and ".join(
                f"{s.name}, {s.layer._title()}" if s.layer else f"the {s.name}" for s in node.inputs
            )
            raise type(error)(f"layer {node.name} (after {after}): {error}") from None

    def _bind(self, inputs: Sequence[Any]) -> dict[Node, Any]:
        self._finished()
        if len(inputs) != len(self._inputs):
            wanted = "one input" if len(self._inputs) == 1 else f"{len(self._inputs)} inputs"
            raise ValueError(f"{self._title()} expected {wanted}, but got {len(inputs)}")
        return dict(zip(self._inputs, inputs, strict=True))

    def _finished(self) -> Node:
        if self._result is None:
            raise RuntimeError("the graph has no output yet; call its output(node)")
        return self._result

    def _owns(self, node: Node) -> bool:
        return any(node is own for own in (*self._inputs, *self._nodes))

    def _children(self) -> dict[str, Layer]:
        return {node.name: node.layer for node in self._nodes}

    # ---- Reaching the layers

    def __getitem__(self, key: int | str) -> Any:
        """A layer by its position, or by its name, such as "layer1.0.conv1"."""
        if not isinstance(key, str):
            return self._nodes[key].layer
        if key not in (layers := dict(self.named_layers())):
            raise KeyError(f"no layer is named {key!r}; there are {', '.join(self._children())}")
        return layers[key]

    def __setitem__(self, key: int | str, layer: Layer) -> None:
        """Replace one of this graph's own layers. If the new one does not fit, the old stays."""
        position = key if isinstance(key, int) else self._position(key)
        if position is None:
            raise KeyError(f"no layer is named {key!r}; there are {', '.join(self._children())}")
        node = self._nodes[position]
        self._check_place(layer, node.name)
        old, node.layer = node.layer, layer
        try:
            self._check_shapes()
        except Exception:
            node.layer = old
            raise

    def __getattr__(self, name: str) -> Any:
        """`model.fc` is `model["fc"]`, both to read and to replace."""
        if (position := self._position(name)) is None:
            raise AttributeError(f"{type(self).__name__} has no layer or attribute named {name!r}")
        return self._nodes[position].layer

    def __setattr__(self, name: str, value: Any) -> None:
        if not isinstance(value, Layer) or self._position(name) is None:
            super().__setattr__(name, value)
        elif self[name] is not value:
            self[name] = value

    def _position(self, name: str) -> int | None:
        nodes = vars(self).get("_nodes", ())  # a copy asks for attributes before it has any
        return next((i for i, node in enumerate(nodes) if node.name == name), None)


def flatten(model: Layer, inputs: int = 1) -> Graph:
    """The same layers as one graph with no graphs inside it, named by their paths."""
    flat = Graph()

    def inline(layer: Layer, name: str, sources: Sequence[Node]) -> Node:
        if not _is_plain_graph(layer):
            flat._nodes.append(Node(name or "0", layer, tuple(sources)))
            return flat._nodes[-1]
        nodes = layer._bind(sources)
        for node in layer._nodes:
            inputs = [nodes[source] for source in node.inputs]
            nodes[node] = inline(node.layer, dotted(name, node.name), inputs)
        return nodes[layer._finished()]

    count = len(model._inputs) if isinstance(model, Graph) else inputs
    flat._result = inline(model, "", [flat.input() for _ in range(count)])
    return flat


def _is_plain_graph(layer: Layer) -> TypeGuard[Graph]:
    passes = ("forward", "backward")
    return isinstance(layer, Graph) and all(_definer(layer, name) is Graph for name in passes)


def _is_inherited(layer: Layer, method: str) -> bool:
    return is_built_in(_definer(layer, method))


def _definer(layer: Layer, method: str) -> type:
    """The class whose version of a method the layer uses."""
    for kind in type(layer).__mro__:
        if method in vars(kind):
            return kind
    raise TypeError(f"{layer._title()} needs a {method} method")
