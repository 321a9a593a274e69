"""Optimisers. The rules are PyTorch's; update.cu has the same ones as a single kernel."""

import math
import weakref
from dataclasses import dataclass, field
from typing import Any

import numpy as np

from dnnkit import backend
from dnnkit._util.checks import checked
from dnnkit.backend import Array
from dnnkit.nn import Buffer, Layer, Parameter


@dataclass
class Memory:
    """What an optimiser remembers of one model: `slots[slot][parameter's name]`."""

    slots: dict[str, dict[str, Buffer]] = field(default_factory=dict)
    updates: int = 0


class Optimizer:
    """A rule for changing weights. A subclass names its `slots` and writes `update`.

    With `max_grad_norm`, gradients are first shrunk together, to at most that length.
    """

    slots: tuple[str, ...] = ()  # arrays to keep for each parameter, starting at zero

    def __init__(self, lr: float, *, max_grad_norm: float | None = None) -> None:
        self.lr = lr
        if max_grad_norm is not None and not checked("max_grad_norm", max_grad_norm):
            raise ValueError("max_grad_norm must be above 0, or None for no clipping")
        self.max_grad_norm = max_grad_norm and float(max_grad_norm)

    def update(self, w: Array, g: Array, lr: float, t: int, *slots: Array) -> None:
        """Change `w` and its slots in place, given its gradient. `t` counts updates from 1."""
        raise NotImplementedError

    @property
    def lr(self) -> float:
        """The learning rate, before a trainer's schedule multiplies it."""
        return self._lr

    @lr.setter
    def lr(self, value: float) -> None:
        self._lr = checked("lr", value)

    def step(self, model: Layer) -> None:
        """Update a model's parameters from the gradients that its `backward` has left."""
        if not isinstance(model, Layer):
            raise TypeError(f"step needs the model, not a {type(model).__name__}")
        parameters = trained(model)
        factor = self._clipping(gradient_norm(parameters)) if self.max_grad_norm else 1.0
        self._apply(parameters, self._memory(model), self.lr, factor)

    def _clipping(self, norm: float) -> float:
        return min(self.max_grad_norm / (norm + 1e-6), 1.0) if self.max_grad_norm else 1.0

    def _apply(
        self, parameters: dict[str, Parameter], memory: Memory, lr: float, factor: float
    ) -> None:
        memory.updates += 1
        for name, parameter in parameters.items():
            gradient = parameter.grad if factor == 1 else parameter.grad * factor
            slots = (memory.slots[slot][name].data for slot in self.slots)
            self.update(parameter.data, gradient, lr, memory.updates, *slots)

    def _memory(self, model: Layer) -> Memory:
        """Each model has its own, so one optimiser can be handed to several."""
        memories = vars(self).setdefault("_memories", weakref.WeakKeyDictionary())
        memory = memories.setdefault(model, Memory())
        for slot in self.slots:
            buffers = memory.slots.setdefault(slot, {})
            for name, parameter in model.parameters().items():
                if name not in buffers or buffers[name].shape != parameter.shape:
                    buffers[name] = Buffer(np.zeros(parameter.shape, parameter.data.dtype))
                buffers[name]._move(backend.device_of(parameter.data), parameter.data.dtype)
        return memory

    def _settings(self) -> dict[str, Any]:
        """Everything that was chosen, except the rate."""
        return {name: value for name, value in vars(self).items() if not name.startswith("_")}

    def __getstate__(self) -> dict[str, Any]:
        """A copy has the same settings, and remembers no model."""
        return {name: value for name, value in vars(self).items() if name != "_memories"}

    def __repr__(self) -> str:
        chosen = "".join(f", {name}={value!r}" for name, value in self._settings().items() if value)
        return f"{type(self).__name__}(lr={self.lr!r}{chosen})"


class SGD(Optimizer):
    """Step against the gradient; with `momentum`, against a fading sum of all gradients so far."""

    slots = ("velocity",)

    def __init__(
        self,
        lr: float = 1e-3,
        momentum: float = 0.0,
        *,
        weight_decay: float = 0.0,
        nesterov: bool = False,
        max_grad_norm: float | None = None,
    ) -> None:
        super().__init__(lr, max_grad_norm=max_grad_norm)
        self.momentum = checked("momentum", momentum)
        self.weight_decay = checked("weight_decay", weight_decay)
        self.nesterov = bool(nesterov)
        if nesterov and not momentum:
            raise ValueError("nesterov=True needs a momentum above 0")

    def update(self, w: Array, g: Array, lr: float, t: int, *slots: Array) -> None:
        (velocity,) = slots
        if self.weight_decay:
            g = g + self.weight_decay * w
        velocity *= self.momentum
        velocity += g
        w -= lr * (g + self.momentum * velocity if self.nesterov else velocity)


class Adam(Optimizer):
    """Divide each weight's average gradient by its typical size, so that all move about `lr`."""

    slots = ("mean", "square")
    _decoupled = False

    def __init__(
        self,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 0.0,
        *,
        max_grad_norm: float | None = None,
    ) -> None:
        super().__init__(lr, max_grad_norm=max_grad_norm)
        if np.shape(betas) != (2,):
            raise ValueError(f"betas must be two numbers, not {betas!r}")
        beta1, beta2 = (checked("each of betas", beta, below=1) for beta in betas)
        self.betas = (beta1, beta2)
        self.eps = checked("eps", eps)
        self.weight_decay = checked("weight_decay", weight_decay)

    def update(self, w: Array, g: Array, lr: float, t: int, *slots: Array) -> None:
        (mean, square), (beta1, beta2) = slots, self.betas
        if self._decoupled:
            w *= 1 - lr * self.weight_decay
        elif self.weight_decay:
            g = g + self.weight_decay * w
        mean += (1 - beta1) * (g - mean)
        square += (1 - beta2) * (g * g - square)
        # Both averages began at zero, so after t updates they are too small by a factor 1 − βᵗ.
        w -= lr / (1 - beta1**t) * mean / ((square / (1 - beta2**t)) ** 0.5 + self.eps)


class AdamW(Adam):
    """Adam with the decay applied to the weights directly, where the division cannot weaken it."""

    _decoupled = True

    def __init__(
        self,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.9, 0.999),
        eps: float = 1e-8,
        weight_decay: float = 1e-2,
        *,
        max_grad_norm: float | None = None,
    ) -> None:
        super().__init__(lr, betas, eps, weight_decay, max_grad_norm=max_grad_norm)


def trained(model: Layer) -> dict[str, Parameter]:
    return {name: p for name, p in model.parameters().items() if not p.frozen}


def gradient_norm(parameters: dict[str, Parameter]) -> float:
    """The length of all the gradients, taken as one vector."""
    return math.sqrt(sum((p.grad * p.grad).sum() for p in parameters.values()))
