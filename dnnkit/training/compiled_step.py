"""The fast version of step.py. It runs a plan, and on a GPU the whole step is a CUDA graph."""

import contextlib
import dataclasses
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from dnnkit import backend, nn, tuning
from dnnkit.backend import Array, ArraySpec, random
from dnnkit.backend.cuda import loader
from dnnkit.backend.cuda.capture import Recorder, graph_break
from dnnkit.backend.locking import uninterrupted
from dnnkit.kernels import compiled, workspace
from dnnkit.kernels.loss import cross_entropy_cuda
from dnnkit.kernels.update import FusedUpdate
from dnnkit.nn import arguments
from dnnkit.nn.layer import collect, is_built_in, trainable
from dnnkit.nn.losses import BUILT_IN_LOSSES
from dnnkit.optim.optimizers import BUILT_IN_OPTIMIZERS
from dnnkit.optim.scaling import LossScale
from dnnkit.plan import Plan
from dnnkit.training.history import History
from dnnkit.training.objective import Objective
from dnnkit.training.step import PlainStep


class CompiledStep(PlainStep):
    """All that is compiled for one set of settings. When they change, a trainer makes a new one."""

    def __init__(self, plain: PlainStep) -> None:
        super().__init__(*_settings(plain))
        self.deterministic, on_gpu = random.deterministic.get(), self.model.device == "cuda"
        has_kernel = (
            on_gpu and type(self.optimizer) in BUILT_IN_OPTIMIZERS and trainable(self.model)
        )
        self.update = FusedUpdate(self.model, self.optimizer) if has_kernel else None
        if self.update:
            self.most_steps = len(self.update.log) - 1  # each step needs a row of the log
        self.recorder = Recorder() if on_gpu else None
        self.plans: dict[tuple[int, bool], Plan] = {}
        self.graphs: dict[int, Callable[[], None]] = {}  # by the size of the batch

    def plan(self, size: int, training: bool) -> Plan:
        """Other sizes, and inference, use the algorithms that won for a full training batch."""
        if (size, training) not in self.plans:
            plan = Plan(
                self.model,
                (size, *self.batches.inputs.shape[1:]),
                training=training,
                deterministic=self.deterministic,
                input_layout="plan",
                input_gradient=False,
            )
            self.objective.check(plan.output_shape[1:], self.batches.data)
            if main := self.plans.get((self.batch_size, True)):
                plan.reuse_choices(main)
            plan.build().graph.frees_saved = self.recorder is not None
            if training and plan.is_captured:
                if type(self.optimizer) not in BUILT_IN_OPTIMIZERS:
                    plan.why_not_captured, plan.in_pieces = "the optimiser is your own code", False
                elif type(self.objective.loss) not in BUILT_IN_LOSSES:
                    plan.why_not_captured, plan.in_pieces = "the loss is your own code", True
            self.plans[size, training] = plan
        return self.plans[size, training]

    @contextlib.contextmanager
    def network(self, size: int, training: bool) -> Iterator[Any]:
        with (plan := self.plan(size, training)).running():
            yield plan

    def train(
        self, first: int, size: int, lr_factors: Sequence[float], scale: LossScale, history: History
    ) -> None:
        if self.update is None:
            return super().train(first, size, lr_factors, scale, history)
        plan, update, rows_before = self.plan(size, True), self.update, len(history)

        def gpu_step() -> None:
            x, labels, pixels = self.batch(update.step, size, plan.layout)
            with random.stream(self.seed, update.step, 0):
                output = plan.forward(x)
            losses, correct, dy = fused_loss(
                self.objective, output, labels, pixels, update.scale, plan.layout
            )
            plan.backward(dy)
            with uninterrupted():
                update(losses, correct)
            plan.free_saved()

        def record() -> None:
            history.append(update.end()[len(history) - rows_before :])

        update.begin(first, [self.optimizer.lr * factor for factor in lr_factors], scale)
        try:
            if plan.is_captured and size not in self.graphs:
                loader.precompile(gpu_step)
                update.restore_statistics()  # array code has written meaningless values there
            for _ in lr_factors:
                replay = self.graphs.get(size)
                if replay and not plan.in_pieces:
                    replay()
                    continue
                if replay:  # your own code runs between the graphs, and may draw random numbers
                    with np.errstate(all="ignore"), random.stream(self.seed, update.step, 0):
                        replay()
                    continue
                with np.errstate(all="ignore"):
                    gpu_step()
                if self.recorder and plan.is_captured:  # now its kernels are compiled
                    self.graphs[size] = self.recorder.capture(gpu_step)
            record()
        except BaseException:  # after an interrupt too, the history must agree with the weights
            record()
            raise
        return None


def fused_loss(
    objective: Objective, output: Array, labels: Array, pixels: Array, scale: Array, layout: str
) -> tuple[Array, Array | None, Array]:
    """Like calling the objective, but `scale` is an array, and cross-entropy is one GPU kernel."""
    loss = objective.loss
    if (
        backend.device_of(output) == "cuda"
        and type(loss) is nn.CrossEntropyLoss
        and (output.ndim, loss.weight, loss.ignore_index) == (2, None, -100)  # all that it can do
    ):
        return cross_entropy_cuda(output, labels, scale, loss.label_smoothing, layout)
    wide = backend.accumulator(output.dtype)
    # While precompiling, the labels are meaningless, and the loss's checks would refuse them.
    if type(loss) in BUILT_IN_LOSSES and not loader.is_precompiling():
        return objective(output, labels, pixels, scale.astype(wide))

    def run(scale: Array, output: Array, labels: Array, pixels: Array = None) -> list[Array]:
        losses, correct, dy = objective(output, labels, pixels, scale)
        means = (
            a if a.size == 1 else a.mean(keepdims=True) for a in (losses, correct) if a is not None
        )
        return [dy, *means]

    inputs = [a for a in (scale.astype(wide), output, labels, pixels) if a is not None]
    results = [ArraySpec.of(output), *[ArraySpec((1,), wide, "cuda")] * (1 + objective.classifies)]
    dy, losses, *correct = graph_break(run, inputs, results, "NCHW")
    return losses, correct[0] if correct else None, dy


def _settings(step: PlainStep) -> list[Any]:
    return [getattr(step, field.name) for field in dataclasses.fields(step)]


def signature(step: PlainStep) -> list[Any]:
    """Everything that a compiled step depends on, except the rate and the loss scale."""
    found: list[Any] = [*_settings(step), random.deterministic.get()]
    modes, updates = [], []
    for part in collect(step.model, object).values():
        if isinstance(part, nn.Layer):
            found += [part, part.dtype, part.layout]
            found.append(arguments.settings(part) if is_built_in(type(part)) else None)
            modes.append(part.training)
        elif isinstance(part, nn.Buffer):
            found += [_Identity(part.data), getattr(part, "frozen", None)]
            if isinstance(part, nn.Parameter) and not part.frozen:
                updates.append(step.optimizer.state_of(part).updates)
    if type(step.optimizer) in BUILT_IN_OPTIMIZERS:
        settings = {name: v for name, v in vars(step.optimizer).items() if name[0] != "_"}
        if step.optimizer.param_groups:  # their rates change with `lr`, but their ratios do not
            settings["param_groups"] = step.optimizer.groups_in(step.model)
        found.append(settings)
    return [
        *found,
        modes if any(modes) else [True] * len(modes),  # see `in_mode`
        [count - updates[0] for count in updates],  # `FusedUpdate` groups parameters by these
        type(step.objective.loss) in BUILT_IN_LOSSES and arguments.settings(step.objective.loss),
        tuning.candidates(),
        compiled.has_finished() and compiled.suit(step.model.device, step.model.dtype),
        workspace.workspace_limit(),
    ]


class _Identity:
    """Compares arrays by identity. It keeps its array alive, so that no other can take its `id`."""

    def __init__(self, array: Array) -> None:
        self.array = array

    def __eq__(self, other: Any) -> bool:
        return isinstance(other, _Identity) and self.array is other.array
