"""Where a plan's time goes, and whether each step is held back by arithmetic or by memory."""

import functools
import math
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

from dnnkit import backend
from dnnkit._util.tables import ShownAsTable, Table
from dnnkit._util.units import format_seconds
from dnnkit.backend import Array, random, timing
from dnnkit.nn.graph import Node
from dnnkit.plan.rewriting import PlanNode, trains
from dnnkit.plan.steps import Step

if TYPE_CHECKING:
    from dnnkit.plan.plan import Plan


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


def profile(plan: "Plan") -> Profile:
    """`plan` is a copy, whose gradients and running statistics may be overwritten."""

    def noise(node: Node) -> Array:
        layout = node.layer.layout if node.layer else plan._input_layout
        values = random.uniform(node.shape or (), plan.device, 0) - 0.5
        return backend.convert(values, plan.dtype, layout)

    timings = []
    for folding in plan._foldings:
        folding.refresh()
    for node, step in plan._steps():
        with backend.lock, random.stream(0), plan._running():
            run: Any = functools.partial(node.layer.forward, *map(noise, node.inputs))
            run()
            if step.direction == "backward":
                run = functools.partial(node.layer.backward, noise(node))
                run()
            seconds = timing.median_seconds(run, plan.device, capture=not plan.why_not_captured)
            node.layer._forget()
        timings.append(Timing(step, seconds, *_costs(node, step.direction, plan.dtype.itemsize)))
    return Profile(timings)


def _costs(node: PlanNode, direction: str, itemsize: int) -> tuple[int, int]:
    """Backward repeats forward's work once for the input's gradient and once for the weights'."""
    passes = 1 if direction == "forward" else node.layer._needs_dx + trains(node.layer)
    images = sum(math.prod(each.shape or ()) for each in (node, *node.inputs)) * itemsize
    weights = sum(parameter.data.nbytes for parameter in node.layer.parameters().values())
    return passes * node.flops, passes * (images + weights)
