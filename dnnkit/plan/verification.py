"""Checking a plan against the plainest way to run its model: unfused, in float64, on the CPU."""

from dataclasses import dataclass
from typing import TYPE_CHECKING

import numpy as np

from dnnkit import backend, nn, tuning
from dnnkit._util.tables import ShownAsTable, Table
from dnnkit.backend import Array, random
from dnnkit.backend.dtypes import FLOAT64

if TYPE_CHECKING:
    from dnnkit.plan.plan import Plan


@dataclass(frozen=True, repr=False)
class Verification(ShownAsTable):
    """‖result − exact‖ / ‖exact‖ for the output, each gradient and each running statistic.

    Rounding can tip a ReLU or a pooling window the other way, so in the half formats a deep
    network's gradients differ by much more than its output does.
    """

    errors: dict[str, float]

    @property
    def worst(self) -> float:
        """The largest error, or NaN if any is."""
        return float(np.max(list(self.errors.values())))

    def _table(self) -> Table:
        rows = [(name, f"{error:.1e}") for name, error in self.errors.items()]
        title = "Relative error against float64 on the CPU"
        return Table(title, ("result", "error"), rows, right=["error"])


def verify(plan: "Plan", seed: int) -> Verification:
    """`plan` is a copy, whose gradients and running statistics may be overwritten."""
    plain = plan.model._replica().to("cpu", FLOAT64).train(plan.training)
    generator = np.random.default_rng(seed)
    shapes = (*plan.input_shapes, plan.output_shape)
    arrays = [backend.convert(generator.standard_normal(shape), plan.dtype) for shape in shapes]

    def results(runner: "Plan | nn.Layer", model: nn.Layer, *arrays: Array) -> dict[str, Array]:
        with random.stream(seed):
            found = {"output": runner.forward(*arrays[:-1])}
        if plan.training:
            returned = runner.backward(arrays[-1])
            for i, dx in enumerate(returned if len(arrays) > 2 else [returned]):
                found[f"gradient of input {i}" if i else "gradient of input"] = dx
            found |= {f"gradient of {name}": g for name, g in model.gradients().items()}
            held = model._collect(nn.Buffer).items()
            found |= {name: b.data for name, b in held if not isinstance(b, nn.Parameter)}
        return {n: backend.to_numpy(a).astype(FLOAT64) for n, a in found.items() if a is not None}

    got = results(plan, plan.model, *(backend.to_device(a, plan.device) for a in arrays))
    with tuning.fixed_rule():
        exact = results(plain, plain, *(array.astype(FLOAT64) for array in arrays))

    sizes = {name: float(np.linalg.norm(exact[name])) for name in got}
    largest = max(sizes.values()) or 1.0
    # Some gradients are zero but for rounding, such as that of a bias before batch norm.
    sizes = {name: size if size > 1e-10 * largest else largest for name, size in sizes.items()}
    return Verification({n: float(np.linalg.norm(got[n] - exact[n])) / sizes[n] for n in got})
