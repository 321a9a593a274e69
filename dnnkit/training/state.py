"""A trainer's whole state, in the host's memory. It serves reset, rewind, fork and checkpoints.

There is no generator or loader in it: batches and dropout are functions of the seed and the step.
"""

import copy
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from dnnkit.nn.conv import Conv
from dnnkit.optim import Optimizer
from dnnkit.optim.scaling import LossScale
from dnnkit.training.history import History

if TYPE_CHECKING:
    from dnnkit.training.trainer import Trainer

SETTINGS = ("batch_size", "seed", "augment", "schedule", "precision", "deterministic", "compile")


@dataclass(frozen=True, eq=False, repr=False)
class State:
    """What `Trainer.state` returns. Later training does not change it."""

    _weights: dict[str, np.ndarray]  # with the running statistics
    _optimizer: Optimizer  # a copy: its rule and settings
    _slots: dict[str, dict[str, np.ndarray]]
    _updates: int
    _scale: LossScale
    _scale_setting: float | str
    _settings: dict[str, Any]
    _algorithms: dict[str, Any]
    _frozen: frozenset[str]
    history: History

    @property
    def step(self) -> int:
        return len(self.history)

    @property
    def nbytes(self) -> int:
        groups = (self._weights, *self._slots.values())
        return sum(array.nbytes for group in groups for array in group.values())

    def __repr__(self) -> str:
        return f"<State at step {self.step:,}>"


def capture(trainer: "Trainer") -> State:
    memory = trainer.optimizer._memory(trainer.model)
    return State(
        trainer.model.state_dict(),
        copy.copy(trainer.optimizer),
        {slot: {n: b._saved() for n, b in held.items()} for slot, held in memory.slots.items()},
        memory.updates,
        copy.copy(trainer._scale),
        trainer._scale_setting,
        {name: getattr(trainer, name) for name in SETTINGS},
        {name: copy.copy(conv.algorithm) for name, conv in _convolutions(trainer).items()},
        frozenset(name for name, p in trainer.model.parameters().items() if p.frozen),
        trainer.history.copy(),
    )


def load(trainer: "Trainer", state: State, settings: bool) -> None:
    if (
        not settings
        and state.step
        and (size := state._settings["batch_size"]) != trainer.batch_size
    ):
        raise ValueError(f"the state's steps are of batch_size={size}, not {trainer.batch_size}")
    trainer.model.load_state_dict(state._weights)  # if it does not fit, nothing has changed yet
    if settings:
        trainer.history = History()  # the batch size can change only at step 0
        for name, value in state._settings.items():
            setattr(trainer, name, value)
        trainer.model.load_state_dict(state._weights)  # again, in case the precision has risen
        trainer.loss_scale = state._scale_setting
        for name, conv in _convolutions(trainer).items():
            conv.algorithm = copy.copy(state._algorithms.get(name, conv.algorithm))
        for name, parameter in trainer.model.parameters().items():
            parameter.frozen = name in state._frozen
        if type(trainer.optimizer) is type(state._optimizer):  # the user may hold on to this one
            vars(trainer.optimizer).update(vars(state._optimizer))
        else:
            trainer.optimizer = copy.copy(state._optimizer)
    trainer.history = state.history.copy()

    memory = trainer.optimizer._memory(trainer.model)
    same_rule = type(trainer.optimizer) is type(state._optimizer)
    memory.updates = state._updates if same_rule else 0
    for slot, held in memory.slots.items():
        for name, buffer in held.items():
            buffer.data = state._slots[slot][name] if same_rule else np.zeros(buffer.shape)
    scaling = (trainer._scale_setting, trainer.precision)
    if scaling == (state._scale_setting, state._settings["precision"]):
        trainer._scale = copy.copy(state._scale)
    else:
        trainer.loss_scale = trainer._scale_setting


def _convolutions(trainer: "Trainer") -> dict[str, Conv]:
    return {name: layer for name, layer in trainer.model.named_layers() if isinstance(layer, Conv)}
