"""A model as a table."""

from dnnkit._util.tables import Table
from dnnkit._util.units import format_bytes, format_shape
from dnnkit.backend import Shape
from dnnkit.nn.arguments import shape_of
from dnnkit.nn.graph import flatten
from dnnkit.nn.layer import Layer


def summarise(model: Layer, input_shapes: tuple[Shape, ...]) -> Table:
    input_shapes = tuple(shape_of("each input shape", shape) for shape in input_shapes)
    graph = flatten(model, len(input_shapes))
    shapes = graph._shapes(*input_shapes)
    rows, totals = [], [0, 0, 0]
    for node in graph._nodes:
        layer, inputs = node.layer, [shapes[source] for source in node.inputs]
        weights = sum(parameter.data.size for parameter in layer.parameters().values())
        costs = (weights, layer.flops(*inputs), layer.bytes_moved(*inputs))
        totals = [total + cost for total, cost in zip(totals, costs, strict=True)]
        rows.append((node.name, layer._title(), format_shape(shapes[node]), *_cells(*costs)))
    rows.append(("total", "", "", *_cells(*totals)))
    header = ("name", "layer", "output", "parameters", "FLOPs", "traffic")
    title = f"{type(model).__name__} on {' and '.join(map(format_shape, input_shapes))}"
    return Table(title, header, rows, right=header[2:])


def _cells(weights: int, flops: int, traffic: int) -> tuple[str, str, str]:
    return f"{weights:,}", f"{flops:,}", format_bytes(traffic)
