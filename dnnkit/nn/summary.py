"""A model as a table."""

from collections.abc import Iterable, Sequence
from typing import Any

from dnnkit._util.tables import Table
from dnnkit._util.units import format_bytes, format_shape
from dnnkit.backend import Shape


def table(model: str, input_shapes: Sequence[Shape], layers: Iterable[tuple[Any, ...]]) -> Table:
    """`layers` has, for each layer: its name, title, output shape, object and input shapes."""
    rows, totals = [], [0, 0, 0]
    for name, title, output, layer, inputs in layers:
        weights = sum(parameter.data.size for parameter in layer.parameters().values())
        costs = (weights, layer.flops(*inputs), layer.bytes_moved(*inputs))
        totals = [total + cost for total, cost in zip(totals, costs, strict=True)]
        rows.append((name, title, format_shape(output), *_cells(*costs)))
    rows.append(("total", "", "", *_cells(*totals)))
    header = ("name", "layer", "output", "parameters", "FLOPs", "traffic")
    heading = f"{model} on {' and '.join(map(format_shape, input_shapes))}"
    return Table(heading, header, rows, right=header[2:])


def _cells(weights: int, flops: int, traffic: int) -> tuple[str, str, str]:
    return f"{weights:,}", f"{flops:,}", format_bytes(traffic)
