"""Optimisers, with PyTorch's rules. Each changes the weights a little, against their gradient."""

import contextlib
import functools
import math
import weakref
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any

import numpy as np

from dnnkit import backend
from dnnkit._util.checks import non_negative, unknown_attribute
from dnnkit.backend import Array
from dnnkit.nn import Layer, Parameter
from dnnkit.nn.layer import collect, trainable
from dnnkit.nn.parameter import use_gradients
from dnnkit.optim import groups
from dnnkit.optim.groups import Group, ParamGroups

lr_factor: ContextVar[float] = ContextVar("lr_factor", default=1.0)
"""While a trainer calls `step`, this is its schedule's value, and `lr` is multiplied by it."""


@dataclass
class ParameterState:
    """What an optimiser keeps for one parameter."""

    slots: list[Array]  # one array for each name in the optimiser's `slots`
    updates: int = 0


class Optimizer:
    """A rule for changing weights. `slots` names the arrays that it keeps for each parameter, such
    as SGD's velocity. A subclass sets `slots`, and writes one method:

        update(w, g, lr, t, *slots)

    It changes the weights `w` and the slots in place, given the gradient `g`. `t` counts this
    parameter's updates from 1. With `max_grad_norm`, all gradients are first scaled down together,
    so that their norm is at most that value. `param_groups` gives some parameters their own rate or
    weight decay, as in `[{"params": "fc", "lr": 0.1}]`.
    """

    slots: tuple[str, ...] = ()  # the arrays to keep for each parameter; they start at zero
    update: Callable[..., None]
    max_grad_norm: float | None = None
    param_groups: Any = None
    _lr: float
    weight_decay: float  # if the rule has one

    def __init__(
        self,
        lr: float,
        *,
        max_grad_norm: float | None = None,
        param_groups: ParamGroups | None = None,
    ) -> None:
        self.lr, self.max_grad_norm, self.param_groups = lr, max_grad_norm, param_groups

    def step(self, model: Layer) -> None:
        """Update a model's parameters, with the gradients that its `backward` has set."""
        if not isinstance(model, Layer):
            raise TypeError(f"step needs the model, not a {type(model).__name__}")
        use_gradients(parameters := self.groups_in(model))
        self.update_all(parameters, gradient_norm(parameters) if self.max_grad_norm else 0)

    def update_all(self, parameters: Mapping[Parameter, Group], norm: float) -> None:
        """The work of `step`, given the parameters and the norm of their gradients."""
        factor = self.clip_factor(norm)
        for parameter, group in parameters.items():
            state = self.state_of(parameter)
            state.updates += 1
            gradient = parameter.grad if factor == 1 else parameter.grad * factor
            lr = self.lr * group.lr_ratio
            with self.settings_of(group) if self.param_groups else contextlib.nullcontext():
                self.update(parameter.data, gradient, lr, state.updates, *state.slots)

    def groups_in(self, model: Layer) -> dict[Parameter, Group]:
        """The model's parameters that are not frozen, each with the settings of its group."""
        parameters = collect(model, Parameter)
        found = groups.settings_by_name(self, parameters) if self.param_groups else {}
        return {p: found.get(name, Group()) for name, p in parameters.items() if not p.frozen}

    @contextlib.contextmanager
    def settings_of(self, group: Group) -> Iterator[None]:
        """In this block, `weight_decay` is the group's, so that `update` reads that."""
        if group.weight_decay is None:
            yield
            return
        own, self.weight_decay = self.weight_decay, group.weight_decay
        try:
            yield
        finally:
            self.weight_decay = own

    def zero_grad(self, *args: object, **kwargs: object) -> None:
        raise TypeError(
            "an optimiser holds no parameters, so call model.zero_grad() in place of "
            "optimizer.zero_grad(). Each backward then adds to the gradients, until the step"
        )

    def clip_factor(self, norm: float) -> float:
        """What gradients with this norm are multiplied by."""
        return min(self.max_grad_norm / (norm + 1e-6), 1.0) if self.max_grad_norm else 1.0

    def state_of(self, parameter: Parameter) -> ParameterState:
        """The state belongs to the `Parameter` object, so a new layer starts with a new one."""
        states = vars(self).setdefault("_states", weakref.WeakKeyDictionary())
        w = parameter.data
        if parameter not in states:
            states[parameter] = ParameterState(
                [backend.namespace(w).zeros_like(w) for _ in self.slots]
            )
        slots = states[parameter].slots
        for i, slot in enumerate(slots):
            if slot.dtype != w.dtype or type(slot) is not type(w):  # the model has been moved
                slots[i] = backend.to_device(slot, backend.device_of(w)).astype(w.dtype)
        return states[parameter]

    @property
    def lr(self) -> float:
        """The learning rate. In a trainer's step, it includes the schedule: see schedules.py."""
        return self._lr * lr_factor.get()

    @lr.setter
    def lr(self, value: float) -> None:
        if isinstance(value, Iterable):
            raise ValueError(
                f"lr must be a number, not a {type(value).__name__}. Pass the model to "
                "step(model), and a list of groups as param_groups=[...]"
            )
        value = non_negative("lr", value)
        if self.param_groups:  # their rates change in proportion
            self.param_groups = groups.rescaled(self.param_groups, self._lr, value)
        self._lr = value

    def __init_subclass__(cls) -> None:
        """Add checks around a subclass's methods. A `step` of your own begins as dnnkit's does."""
        if cls.__module__.startswith("dnnkit.optim") and (own_init := vars(cls).get("__init__")):

            @functools.wraps(own_init)
            def init(self: Optimizer, *args: Any, **kwargs: Any) -> None:
                if args:  # In PyTorch the parameters come first. The setter explains that mistake.
                    self.lr = args[0]
                own_init(self, *args, **kwargs)

            cls.__init__ = init  # type: ignore[method-assign]
        if own_step := vars(cls).get("step"):

            @functools.wraps(own_step)
            def step(self: Optimizer, *args: Any, **kwargs: Any) -> Any:
                for model in (*args, *kwargs.values()):
                    if isinstance(model, Layer):
                        use_gradients(trainable(model).values())
                return own_step(self, *args, **kwargs)

            cls.step = step  # type: ignore[method-assign]

    def __setattr__(self, name: str, value: Any) -> None:
        """Check a setting whenever it is assigned, and not only in the constructor."""
        if name == "max_grad_norm" and value is not None:
            if not (value := non_negative(name, value)):
                raise ValueError("max_grad_norm must be above 0, or None for no clipping")
        elif name == "param_groups":
            value = None if value is None else groups.checked(value)
        elif settings := BUILT_IN_OPTIMIZERS.get(type(self)):
            if name not in (*settings, "lr", "_lr", "max_grad_norm"):
                raise unknown_attribute(self, name, (*settings, "lr", "max_grad_norm"))
            value = _checked_setting(name, value)
        super().__setattr__(name, value)

    def __getstate__(self) -> dict[str, Any]:
        """A copy has the same settings, and no state for any parameter."""
        return {name: value for name, value in vars(self).items() if name != "_states"}

    def __repr__(self) -> str:
        settings = (f", {n}={value!r}" for n, value in vars(self).items() if n[0] != "_" and value)
        return f"{type(self).__name__}(lr={self.lr!r}{''.join(settings)})"


class SGD(Optimizer):
    """Step against the gradient; or with `momentum`, against a decaying sum of all gradients."""

    slots = ("velocity",)

    def __init__(
        self,
        lr: float = 1e-3,
        momentum: float = 0.0,
        *,
        weight_decay: float = 0.0,
        nesterov: bool = False,
        max_grad_norm: float | None = None,
        param_groups: ParamGroups | None = None,
    ) -> None:
        super().__init__(lr, max_grad_norm=max_grad_norm, param_groups=param_groups)
        self.momentum, self.weight_decay, self.nesterov = momentum, weight_decay, bool(nesterov)
        if nesterov and not momentum:
            raise ValueError("nesterov=True needs a momentum above 0")

    def update(self, w: Array, g: Array, lr: float, t: int, velocity: Array) -> None:
        if self.weight_decay:
            g = g + self.weight_decay * w
        velocity *= self.momentum
        velocity += g
        w -= lr * (g + self.momentum * velocity if self.nesterov else velocity)


class Adam(Optimizer):
    """Divide each weight's average gradient by its typical size, so each moves by about `lr`."""

    slots = ("mean", "square")

    def __init__(
        self,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.0,
        *,
        max_grad_norm: float | None = None,
        param_groups: ParamGroups | None = None,
    ) -> None:
        super().__init__(lr, max_grad_norm=max_grad_norm, param_groups=param_groups)
        self.betas, self.eps, self.weight_decay = betas, eps, weight_decay

    def update(self, w: Array, g: Array, lr: float, t: int, mean: Array, square: Array) -> None:
        beta1, beta2 = self.betas
        if isinstance(self, AdamW):
            w *= 1 - lr * self.weight_decay
        elif self.weight_decay:
            g = g + self.weight_decay * w
        mean += (1 - beta1) * (g - mean)
        square += (1 - beta2) * (g * g - square)
        # Both averages began at zero, so after t updates they are too small by a factor 1 − βᵗ.
        w -= lr / (1 - beta1**t) * mean / ((square / (1 - beta2**t)) ** 0.5 + self.eps)


class AdamW(Adam):
    """Adam, with the weight decay applied directly to the weights and not through the gradient."""

    def __init__(
        self,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        *,
        max_grad_norm: float | None = None,
        param_groups: ParamGroups | None = None,
    ) -> None:
        super().__init__(
            lr, betas, eps, weight_decay, max_grad_norm=max_grad_norm, param_groups=param_groups
        )


BUILT_IN_OPTIMIZERS: dict[type, tuple[str, ...]] = {
    SGD: ("momentum", "weight_decay", "nesterov"),
    Adam: ("betas", "eps", "weight_decay"),
    AdamW: ("betas", "eps", "weight_decay"),
}
"""dnnkit's own optimisers, with the settings that each has besides `lr` and `max_grad_norm`."""


def _checked_setting(name: str, value: Any) -> Any:
    if name == "betas":
        if np.shape(value) != (2,):
            raise ValueError(f"betas must be two numbers, not {value!r}")
        return tuple(non_negative("each of betas", beta, below=1) for beta in value)
    return non_negative(name, value) if name in ("momentum", "weight_decay", "eps") else value


def gradient_norm(parameters: Iterable[Parameter]) -> float:
    """The length of all the gradients, taken as one vector."""
    return math.sqrt(sum((p.grad * p.grad).sum() for p in parameters))
