"""A plan: a model compiled for one input shape, in stages that can be watched one at a time."""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Self

from dnnkit import backend, nn, tuning
from dnnkit._util import progress
from dnnkit._util.tables import ShownAsTable, Table
from dnnkit._util.units import format_bytes, format_shape
from dnnkit.backend import Array, ArraySpec, Shape, layouts
from dnnkit.backend.cuda.capture import Recorder, side_branch
from dnnkit.kernels import compiled, threads
from dnnkit.nn.arguments import input_shapes
from dnnkit.nn.batch_norm import BatchNorm
from dnnkit.nn.conv import Conv
from dnnkit.nn.layer import collect, replica
from dnnkit.nn.parameter import backward_pass
from dnnkit.plan import fusion
from dnnkit.plan.adapters import UserLayer
from dnnkit.plan.folding import Folding, fold_batch_norms
from dnnkit.plan.fused import free_saved
from dnnkit.plan.graph import PlanGraph, PlanNode
from dnnkit.plan.layouts import choose_layouts
from dnnkit.plan.profile import Profile, profile
from dnnkit.plan.steps import Step, list_steps
from dnnkit.plan.verification import Verification, verify

_STAGES = ("validate", "fuse", "choose_layouts", "check_support", "choose_algorithms", "build")


def _stage(work: Callable[[Any], None]) -> Callable[[Any], Any]:
    """A stage runs once, after those before it, and returns the plan."""

    @functools.wraps(work)
    def run(plan: "Plan") -> "Plan":
        place = _STAGES.index(work.__name__)
        if work.__name__ not in plan.stages_done:
            if place:
                getattr(plan, _STAGES[place - 1])()
            with tuning.fixed_rule(plan.deterministic):
                work(plan)
            plan.stages_done += (work.__name__,)
        return plan

    return run


class Plan(ShownAsTable):
    """`dk.compile` runs all the stages. Call them yourself, and print the plan, to see each one.

    A plan shares its model's parameters, and moves the model if given a `device` or `precision`.
    `input_shape` includes the batch; a model with several inputs takes a list of shapes. `layout`
    defaults to the best for the device. `input_layout="plan"` says that the inputs come in that
    layout, and `input_gradient=False` skips the gradient of the inputs.
    """

    def __init__(
        self,
        model: nn.Layer,
        input_shape: Shape | Sequence[Shape],
        *,
        training: bool = False,
        device: str | None = None,
        precision: Any = None,
        layout: str | None = None,
        deterministic: bool = False,
        fuse: bool = True,
        input_layout: str = "NCHW",
        input_gradient: bool = True,
    ) -> None:
        if not isinstance(model, nn.Layer):
            raise TypeError(f"a plan needs a model or a layer, not {model!r}")
        self.input_shapes = input_shapes(input_shape)
        self.model = model.to(device or model.device, precision or model.dtype)
        self.device, self.dtype = model.device, model.dtype
        self.training, self.deterministic = training, deterministic
        self.layout = layouts.resolve(layout or layouts.best_layout(self.device, self.dtype))
        self.stages_done: tuple[str, ...] = ()
        self.why_not_captured: str | None = None  # as one CUDA graph
        self.in_pieces = False  # whether it is then captured as several, with graph breaks
        self._input_layout = (
            self.layout if input_layout == "plan" else layouts.resolve(input_layout)
        )
        self._fuses, self._input_gradient = fuse, input_gradient
        self._wants_loops = bool(collect(model, Conv))  # see kernels/compiled
        self._foldings: list[Folding] = []
        self._choices: dict[PlanNode, dict[str, tuning.Choice]] = {}
        self._hints: dict[str, dict[str, tuning.Choice]] = {}  # see `reuse_choices`
        self._captured: _Captured | None = None
        self._has_run, self._forward_count = False, 0

    # ---- The stages

    @_stage
    def validate(self) -> None:
        """Flatten the model into one graph, and check every shape in it."""
        self.graph = PlanGraph(self.model, self.input_shapes, self.training)
        self.graph.prune_backward(self._input_gradient)
        for node in self.graph.nodes:
            vars(node.layer)["device"] = self.device
            if isinstance(node.layer, BatchNorm) and self.training:
                node.call(node.layer.uses_batch, node.shape)

    @_stage
    def fuse(self) -> None:
        """Merge runs of layers into single steps. For inference, fold batch norm away first."""
        if self._fuses:
            self._foldings = [] if self.training else fold_batch_norms(self.graph)
            has_loops = self._wants_loops and compiled.may_run(self.device, self.dtype)
            fusion.fuse(self.graph, self.device, has_loops and self.layout == "CHWN")
        self.graph.prune_backward(self._input_gradient)

    @_stage
    def choose_layouts(self) -> None:
        """Decide how each array lies in memory, and insert the reorders that this needs."""
        choose_layouts(self.graph, self.layout, self._input_layout)
        self.graph.prune_backward(self._input_gradient)

    @_stage
    def check_support(self) -> None:
        """Make sure, before anything is timed, that every convolution has an algorithm."""
        for node, direction, problem in self._problems():
            node.call(tuning.check_support, problem, node.layer.algorithm_for(direction))

    @_stage
    def choose_algorithms(self) -> None:
        """Run Find for each direction of each convolution, unless its algorithm is forced."""
        wanted = []
        for node, direction, problem in self._problems():
            name = node.layer.algorithm_for(direction)
            if name == "auto" and (hint := self._hints.get(node.name, {}).get(direction)):
                with contextlib.suppress(ValueError):  # then it does not suit this size
                    tuning.check_support(problem, hint.algorithm.name)
                    name = hint.algorithm.name
            wanted.append((node, direction, problem, name))
        if self.device == "cuda":
            tuning.precompile_races([(problem, name) for *_, problem, name in wanted])
        for node, direction, _, name in progress.counted("Find, problem", wanted):
            fast, shape = node.layer.fast_version, node.inputs[0].shape
            choice = node.call(fast.choice, node.layer, shape, direction, name)
            self._choices.setdefault(node, {})[direction] = fast.choices[shape, direction] = choice

    @_stage
    def build(self) -> None:
        """Decide whether the plan can be a CUDA graph. It is captured when it has run once."""
        own = {node: reason for node in self.graph.nodes if (reason := self._own_code_in(node))}
        self._has_own_code = bool(own)
        # Your own layer may draw random numbers, which changes those that dropout gets after it.
        may_draw = self.training and any(isinstance(node.layer, UserLayer) for node in own)
        for node in self.graph.nodes:
            node.breaks_graph = node in own or (may_draw and isinstance(node.layer, nn.Dropout))
        if self.device == "cpu":
            self.why_not_captured = "CUDA graphs need a GPU"
            if self._wants_loops and compiled.suit(self.device, self.dtype):
                compiled.start()  # only now, so that it does not disturb the races
        elif own:
            self.why_not_captured, self.in_pieces = next(iter(own.values())), True

    # ---- Executing

    def forward(self, *inputs: Array) -> Any:
        self.build()
        self._check(
            [ArraySpec(shape, self.dtype, self.device) for shape in self.input_shapes], inputs
        )
        with backend.lock:
            if self.training or not self.is_captured:
                return self._forward(*inputs)
            if self._captured is None or self._captured.is_stale:
                laid_out = (backend.convert(x, layout=self._input_layout) for x in inputs)
                output = self._forward(*laid_out)  # this compiles the kernels
                self._captured = _Captured(self)
                return output
            with self.running():
                return self._captured(inputs)

    __call__ = forward

    def backward(self, dy: Array, *others: Array) -> Any:
        """Set the model's gradients, and return the input's."""
        if not self.training:
            raise RuntimeError("this plan is for inference; compile it with training=True")
        if not self._has_run:
            raise RuntimeError("the plan's backward was called before its forward")
        dys = [*dy, *others] if isinstance(dy, tuple) else [dy, *others]
        self._check([ArraySpec(n.shape, self.dtype, self.device) for n in self.graph.outputs], dys)
        with backend.lock, self.running(), backward_pass(self, self.model, *dys):
            return self.graph.backward(*dys)

    def _forward(self, *inputs: Array) -> Array:
        for folding in self._foldings:
            folding.refresh()
        with self.running():
            # While the first convolution runs, the weights of the others are converted.
            if self.device == "cuda" and backend.is_half(self.dtype) and not self.in_pieces:
                with side_branch():
                    for node in list(self._choices)[1:]:
                        node.layer.fast_version.convert_early(node.layer, node.inputs[0].shape)
            output = self.graph.forward(*inputs)
        self._has_run, self._forward_count = True, self._forward_count + 1
        if not self.training:
            self.free_saved()
        return output

    @contextlib.contextmanager
    def running(self) -> Iterator[None]:
        """The settings for a pass. A trainer keeps them for many steps, because changes take time.

        `deterministic` still matters now, because your own layer may hold convolutions.
        """
        with tuning.fixed_rule(self.deterministic), threads.left_to_blas(not self._choices):
            divides_all = self.device == "cpu" and self._choices and not self._has_own_code
            with threads.taken_from_blas() if divides_all else contextlib.nullcontext():
                yield

    def free_saved(self) -> None:
        """Free the activations that forward saved, so that their memory can be used again."""
        self._has_run = False
        for node in self.graph.nodes:
            free_saved(node.layer)

    # ---- Looking at it

    @property
    def is_captured(self) -> bool:
        """Whether it runs as CUDA graphs: one, or several with your own code between them."""
        return self.in_pieces or not self.why_not_captured

    @property
    def output_shape(self) -> Any:
        shapes = tuple(node.shape for node in self.validate().graph.outputs)
        return shapes if len(shapes) > 1 else shapes[0]

    @property
    def steps(self) -> list[Step]:
        """The forward steps and then the backward ones, as the stages so far have left them."""
        return [step for _, step in self._steps()]

    @property
    def choices(self) -> dict[str, dict[str, tuning.Choice]]:
        """For each convolution and direction, the algorithm that runs and the race that it won."""
        return {node.covers[0]: dict(chosen) for node, chosen in self._choices.items()}

    def verify(self, seed: int = 0) -> Verification:
        """Run copies of the plan and of the plain float64 CPU model on the same random input."""
        twin = self._on_replica()
        shapes = (*self.input_shapes, *(node.shape for node in self.graph.outputs))
        return verify(twin, twin.model, shapes, self.training, seed)

    def profile(self) -> Profile:
        """Time each step on its own, on a copy of the plan."""
        twin = self._on_replica()
        for folding in twin._foldings:
            folding.refresh()
        with backend.lock, twin.running():
            spec = ArraySpec((), self.dtype, self.device)
            return profile(twin._steps(), spec, self._input_layout, not self.why_not_captured)

    def _table(self) -> Table:
        steps = self.steps
        header = (
            "pass",
            "step",
            "operation",
            "algorithm",
            "dtype",
            "layout",
            "memory",
            "workspace",
        )
        rows = [
            (
                *(s.direction, s.name, s.operation, s.algorithm, s.dtype, s.layout),
                *(format_bytes(s.memory), format_bytes(s.workspace) if s.workspace else ""),
            )
            for s in steps
        ]
        noted: dict[str, list[str]] = {}
        for step in steps:
            if step.note and step.direction == "forward":
                noted.setdefault(step.note, []).append(step.name)
        notes = [f"{', '.join(names)}: {note}" for note, names in noted.items()]
        if "build" not in self.stages_done:
            notes.append(f"Stages done: {', '.join(self.stages_done)}.")
        elif self.in_pieces:
            by_whom = " by a trainer" * self.training
            notes.append(f"Captured in pieces{by_whom}: {self.why_not_captured}.")
        elif self.why_not_captured:
            notes.append(f"Not captured: {self.why_not_captured}.")
        else:
            notes.append(f"Captured as one CUDA graph{' by a trainer' * self.training}.")
        purpose = "Training" if self.training else "Inference"
        shapes = " and ".join(map(format_shape, self.input_shapes))
        title = f"{purpose} plan for {shapes} on {self.device}"
        return Table(title, header, rows, right=header[-2:], notes=notes)

    # ---- Details

    def _steps(self) -> list[tuple[PlanNode, Step]]:
        return list_steps(self.validate().graph, self._choices, self.dtype)

    def _problems(self) -> list[tuple[PlanNode, str, Any]]:
        problems = []
        for node in self.graph.nodes:
            if isinstance(conv := node.layer, Conv):
                needed = {
                    "forward": True,
                    "backward_data": self.training and node.needs_dx,
                    "backward_weights": self.training and not conv.weight.frozen,
                }
                shape = node.inputs[0].shape
                problems += [
                    (node, d, tuning.problem_of(conv, shape, d)) for d in needed if needed[d]
                ]
        return problems

    def _own_code_in(self, node: PlanNode) -> str | None:
        if isinstance(node.layer, UserLayer):
            return f"layer {node.name} is your own code, which must run at every step"
        for choice in self._choices.get(node, {}).values():
            if not choice.algorithm.capturable:
                return f"layer {node.name} uses your own algorithm, {choice.algorithm.name}"
        return None

    def _check(self, expected: Sequence[ArraySpec], arrays: Sequence[Array]) -> None:
        came = [ArraySpec.of(a) or type(a).__name__ for a in arrays]
        if came != list(expected):
            wanted, got = (" and ".join(map(str, forms)) for forms in (expected, came))
            raise ValueError(f"the plan was compiled for {wanted}, but got {got or 'nothing'}")

    def _on_replica(self) -> "Plan":
        """The same plan, with gradients and running statistics of its own."""
        twin = Plan(
            replica(self.model),
            self.input_shapes,
            training=self.training,
            layout=self.layout,
            deterministic=self.deterministic,
            fuse=self._fuses,
            input_layout=self._input_layout,
            input_gradient=self._input_gradient,
        )
        return twin.reuse_choices(self.build()).build()

    def reuse_choices(self, sibling: "Plan") -> Self:
        """Use the algorithms that won for another plan of the same model, and run no races."""
        self._hints = {node.name: chosen for node, chosen in sibling._choices.items()}
        return self


class _Captured:
    """An inference pass as a CUDA graph. It reads fixed addresses, so inputs are copied there."""

    def __init__(self, plan: Plan) -> None:
        self.held = [(state, state.data) for state in collect(plan.model, nn.Buffer).values()]
        self.inputs = [
            backend.zeros(shape, plan.dtype, "cuda", plan._input_layout)
            for shape in plan.input_shapes
        ]
        self.replay = Recorder().capture(lambda: plan._forward(*self.inputs))

    @property
    def is_stale(self) -> bool:
        """A trainer may have moved the parameters since, to put them side by side."""
        return any(state.data is not array for state, array in self.held)

    def __call__(self, inputs: Sequence[Array]) -> Array:
        for fixed, x in zip(self.inputs, inputs, strict=True):
            backend.assign(fixed, x)
        result = self.replay()
        return tuple(y.copy() for y in result) if isinstance(result, tuple) else result.copy()


def compile(model: nn.Layer, input_shape: Shape | Sequence[Shape], **options: Any) -> Plan:
    """Compile a model for inference, or with `training=True` for training. See `Plan`.

    >>> import numpy as np, dnnkit as dk
    >>> plan = dk.compile(dk.models.lenet(), (4, 1, 28, 28), deterministic=True)
    >>> plan(np.zeros((4, 1, 28, 28), np.float32)).shape
    (4, 10)
    """
    return Plan(model, input_shape, **options).build()
