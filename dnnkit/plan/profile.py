"""Where a plan's time goes, and whether each step is limited by arithmetic or by memory."""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass

from dnnkit import backend
from dnnkit._util.tables import ShownAsTable, Table
from dnnkit._util.units import format_seconds
from dnnkit.backend import Array, ArraySpec, random, timing
from dnnkit.plan.fused import free_saved
from dnnkit.plan.graph import PlanNode
from dnnkit.plan.steps import Step


@dataclass(frozen=True)
class Timing:
    """A step's measured time, beside the arithmetic and the traffic that it cannot avoid."""

    step: Step
    seconds: float
    flops: int
    bytes_moved: int

    @property
    def flops_per_second(self) -> float:
        return self.flops / self.seconds

    @property
    def bytes_per_second(self) -> float:
        return self.bytes_moved / self.seconds


@dataclass(frozen=True, repr=False)
class Profile(ShownAsTable):
    timings: list[Timing]

    @property
    def seconds(self) -> float:
        return sum(timing.seconds for timing in self.timings)

    def _table(self) -> Table:
        header = ("pass", "step", "algorithm", "time", "share", "GFLOP/s", "GB/s")
        rows = [
            (
                *(t.step.direction, t.step.name, t.step.algorithm, format_seconds(t.seconds)),
                f"{t.seconds / self.seconds:.1%}",
                *(f"{rate / 1e9:,.1f}" for rate in (t.flops_per_second, t.bytes_per_second)),
            )
            for t in self.timings
        ]
        title = f"Each step timed on its own: {format_seconds(self.seconds)} in all"
        return Table(title, header, rows, right=header[3:])


def profile(
    steps: Sequence[tuple[PlanNode, Step]], spec: ArraySpec, input_layout: str, capture: bool
) -> Profile:
    """Time each step on random arrays. This overwrites gradients and running statistics."""

    def noise(node: PlanNode) -> Array:
        values = random.uniform(node.shape, spec.device, 0) - 0.5
        return backend.convert(
            values, spec.dtype, node.layer.layout if node.layer else input_layout
        )

    timings = []
    for node, step in steps:
        with random.stream(0):
            run = functools.partial(node.layer.forward, *map(noise, node.inputs))
            run()
            if step.direction == "backward":
                run = functools.partial(node.layer.backward, noise(node))
                run()
            seconds = timing.median_seconds(run, spec.device, capture=capture)
            free_saved(node.layer)
        timings.append(Timing(step, seconds, *_costs(node, step.direction, spec.dtype.itemsize)))
    return Profile(timings)


def _costs(node: PlanNode, direction: str, itemsize: int) -> tuple[int, int]:
    """Backward repeats forward's work once for the input's gradient and once for the weights'."""
    passes = 1 if direction == "forward" else node.needs_dx + node.trains
    images = sum(math.prod(each.shape) for each in (node, *node.inputs)) * itemsize
    weights = sum(parameter.data.nbytes for parameter in node.parameters)
    return passes * node.flops, passes * (images + weights)
