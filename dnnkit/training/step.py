"""One training step, from bytes in the data set to new weights; on a GPU, one CUDA graph."""

from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import TYPE_CHECKING, Any

import numpy as np

from dnnkit import nn
from dnnkit.backend import Array, random
from dnnkit.backend.cuda import loader
from dnnkit.backend.cuda.capture import Recorder
from dnnkit.datasets.batches import Batches
from dnnkit.kernels import workspace
from dnnkit.nn.layer import is_built_in
from dnnkit.optim.fused import FusedUpdate, has_kernel
from dnnkit.optim.scaling import LossScale
from dnnkit.optim.update import Update
from dnnkit.plan import Plan
from dnnkit.training.history import History
from dnnkit.tuning.registry import candidates

if TYPE_CHECKING:
    from dnnkit.training.trainer import Trainer


def randomness(seed: int, step: int | Array) -> AbstractContextManager[None]:
    """A block within which dropout draws the masks of this step."""
    return random.stream(seed, step, 0)


class Stepper:
    """All that is compiled for a trainer's present settings. When they change, it is made anew."""

    def __init__(self, trainer: "Trainer", batches: Batches) -> None:
        self.model, self.objective, self.batches = trainer.model, trainer._objective, batches
        self.data, self.batch_size, self.seed = trainer.data, trainer.batch_size, trainer.seed
        self.options: dict[str, Any] = {
            "deterministic": trainer.deterministic,
            "fuse": trainer.compile,
            "layout": None if trainer.compile else self.model.layout,
            "input_layout": "plan",
            "input_gradient": False,
        }
        on_gpu = self.model.device == "cuda" and trainer.compile
        fused = on_gpu and has_kernel(trainer.optimizer)
        self.update = (FusedUpdate if fused else Update)(self.model, trainer.optimizer)
        self.recorder = Recorder() if on_gpu else None
        self.plans: dict[tuple[int, bool], Plan] = {}
        self.replays: dict[int, Callable[[], None]] = {}
        self.probes: dict[Any, Any] = {}  # probe.py keeps its copies of the model here
        self.sizes_run: set[int] = set()  # whose slow first step, which compiles, is behind them
        self.built_from = settings_of(trainer)  # only now, for the update may have moved arrays
        # Kept alive, so that no other array can take an `id` that is in `built_from`.
        self.arrays = [state.data for state in self.model._collect(nn.Buffer).values()]

    def plan(self, size: int, training: bool) -> Plan:
        """Other sizes and inference take up the algorithms that won for a full training batch."""
        if (size, training) not in self.plans:
            shape = (size, *self.batches.images.shape[1:])
            plan = Plan(self.model, shape, training=training, **self.options)
            self.objective.check(plan.output_shape[1:], self.data)  # either may have been replaced
            if main := self.plans.get((self.batch_size, True)):
                plan._like(main)
            plan.build()._graph.frugal = self.recorder is not None
            plan.why_not_captured = plan.why_not_captured or self._obstacle(training)
            self.plans[size, training] = plan
        return self.plans[size, training]

    def run(self, size: int, rates: Sequence[float], scale: LossScale, history: History) -> None:
        """Take a step at each rate, on batches of one size, and record those that were sound."""
        plan = self.plan(size, True)
        self.sizes_run.add(size)
        self.update.begin(len(history), rates, scale)
        try:
            if not plan.why_not_captured and size not in self.replays:
                loader.precompile(lambda: self._step(plan))
                self.update._restore_statistics()  # array code may have filled them with rubbish
            for _ in rates:
                if replay := self.replays.get(size):
                    replay()
                    continue
                with np.errstate(all="ignore"):  # the update judges what is not finite
                    self._step(plan)
                if self.update.halted:
                    break
                if self.recorder and not plan.why_not_captured:  # now its kernels are compiled
                    self.replays[size] = self.recorder.capture(lambda: self._step(plan))
        finally:  # even after an interrupt, the history must agree with the weights
            history._append(self.update.end())

    def _step(self, plan: Plan) -> None:
        update, size = self.update, plan.input_shapes[0][0]
        x, labels, targets = self.objective.batch(
            self.batches, update.step, self.batch_size, size, plan.dtype, plan.layout
        )
        with randomness(self.seed, update.step):
            output = plan._forward(x)
        losses, hits, gradient = self.objective(output, labels, targets, update.scale, plan.layout)
        plan._backward(gradient)
        update(losses, hits)
        if self.recorder:
            plan._forget()

    def _obstacle(self, training: bool) -> str | None:
        if self.recorder is None:
            return "the trainer has compile=False"
        if training and not self.objective.capturable:
            return "the loss is your own code"
        if training and not self.update.capturable:
            return "the optimiser is your own code"
        return None


def settings_of(trainer: "Trainer") -> tuple[Any, ...]:
    """Everything that a compiled step has built in. The rate and the loss scale it reads afresh."""
    layers: list[Any] = []
    for _, layer in trainer.model.named_layers():
        held, changing = layer._held(nn.Buffer).values(), (*layer._saves, "training")
        layers += [layer, *((id(state.data), getattr(state, "frozen", None)) for state in held)]
        for name, value in vars(layer).items() if is_built_in(type(layer)) else ():
            if name[0] != "_" and name not in changing:
                layers.append(dict(value) if isinstance(value, dict) else value)
    optimizer, loss = trainer.optimizer, trainer.loss
    return (
        layers,
        (optimizer, optimizer._settings() if has_kernel(optimizer) else None),
        (trainer._objective, getattr(loss, "label_smoothing", None)),
        (trainer.batch_size, trainer.seed, trainer.augment, trainer.deterministic, trainer.compile),
        (candidates(), workspace.workspace_limit()),
    )
