"""What a plan will do, in words and sizes."""

import math
from collections.abc import Mapping
from dataclasses import dataclass

import numpy as np

from dnnkit import nn
from dnnkit.backend import Shape
from dnnkit.plan.adapters import UserLayer
from dnnkit.plan.fused import Fused
from dnnkit.plan.graph import PlanGraph, PlanNode
from dnnkit.tuning import Choice


@dataclass(frozen=True)
class Step:
    """One layer's pass in a plan, or that of several fused layers."""

    name: str
    direction: str  # "forward" or "backward"
    operation: str
    layers: tuple[str, ...]  # the names of the model's layers whose work it does
    inputs: tuple[str, ...]  # the names of the steps or inputs whose forward results it takes
    shape: Shape  # of the forward result
    algorithm: str
    dtype: str
    layout: str
    memory: int  # bytes of the arrays that it returns
    workspace: int  # bytes
    note: str


def list_steps(
    graph: PlanGraph,
    choices: Mapping[PlanNode, Mapping[str, Choice]],
    dtype: np.dtype,
) -> list[tuple[PlanNode, Step]]:
    passes = [("forward", node) for node in graph.nodes]
    passes += [("backward", node) for node in graph.backward_nodes]
    steps = []
    for direction, node in passes:
        chosen = {d: c for d, c in choices.get(node, {}).items() if d.startswith(direction)}
        results = [node] if direction == "forward" else node.inputs * node.needs_dx
        step = Step(
            name=node.name,
            direction=direction,
            operation=node.title,
            layers=node.covers,
            inputs=tuple(source.name for source in node.inputs),
            shape=node.shape,
            algorithm=_algorithm(node, chosen),
            dtype=dtype.name,
            layout=node.layer.layout,
            memory=sum(math.prod(result.shape) for result in results) * dtype.itemsize,
            workspace=max((choice.workspace for choice in chosen.values()), default=0),
            note=node.note,
        )
        steps.append((node, step))
    return steps


def _algorithm(node: PlanNode, chosen: Mapping[str, Choice]) -> str:
    if "forward" in chosen:
        return chosen["forward"].algorithm.name
    if chosen:
        names = (f"{d.removeprefix('backward_')}: {c.algorithm.name}" for d, c in chosen.items())
        return ", ".join(names)
    if isinstance(node.layer, Fused):
        return node.layer.method
    if type(node.layer) is nn.MaxPool2d and node.layer.device == "cuda":
        return "pooling kernel"
    return "your code" if isinstance(node.layer, UserLayer) else "array code"
