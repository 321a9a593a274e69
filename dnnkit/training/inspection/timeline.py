"""Rewinding and forking a run: a bounded set of kept states, and the history of earlier runs."""

import copy
from collections import deque
from dataclasses import dataclass
from typing import Any

from dnnkit import backend
from dnnkit.kernels.conv import DIRECTIONS
from dnnkit.nn.conv import Conv
from dnnkit.training.history import Event, History
from dnnkit.training.state import State
from dnnkit.training.trainer import Trainer

_MAX_STATES, _MAX_BYTES, _MAX_BRANCHES = 32, 512 * 2**20, 4

Settings = dict[tuple[str, ...], Any]  # keyed by ("lr",), or ("algorithm", layer, direction)


@dataclass(frozen=True)
class Branch:
    """An earlier run, from before a fork or a restart."""

    name: str
    history: History


class Timeline:
    """Trains like `Trainer.advance`, and keeps states to go back to.

    It keeps at most 32 states, in at most 512 MiB. When there are too many, it drops every second
    one. All changes of settings between two steps become one event in the history.

    >>> import dnnkit as dk
    >>> trainer = dk.Trainer(dk.models.mlp(), dk.datasets.mnist_sample())
    >>> timeline = Timeline(trainer)
    >>> while trainer.step < 10:
    ...     _ = timeline.advance(10 - trainer.step)
    >>> timeline.rewind(5)
    >>> timeline.fork(lr=0.01)
    >>> trainer.history.events, len(timeline.branches[0].history)
    ([Event(step=5, text='rate 0.01')], 10)
    """

    def __init__(self, trainer: Trainer) -> None:
        self.trainer = trainer
        self.branches: deque[Branch] = deque(maxlen=_MAX_BRANCHES)
        layers = trainer.model.named_layers()
        self._convolutions = {name: layer for name, layer in layers if isinstance(layer, Conv)}
        self._first, self._first_settings = trainer.state(), self._settings()
        self._runs = 1
        self._begin(self._first)

    @property
    def name(self) -> str:
        """The present run's number and changes, such as "run 2: rate 0.5; Adam from step 40"."""
        history, start = self.future or self.trainer.history, self._branch_step
        events = self._own_events(history)
        parts = [event.text for event in events if event.step == start]
        if not parts and start > self._first.step:
            parts = [f"from step {start:,}"]
        later = [event for event in events if start < event.step < len(history)]
        if len(later) == 1:
            parts.append(f"{later[0].text} from step {later[0].step:,}")
        elif later:
            parts.append(f"{len(later)} later changes")
        return f"run {self._runs}: {'; '.join(parts)}" if parts else f"run {self._runs}"

    @property
    def steps(self) -> list[int]:
        """The steps that `rewind` can go to."""
        return sorted(self.states)

    @property
    def future(self) -> History | None:
        """After a rewind, the history of the whole run. None once training or a change follows."""
        last = self.states[max(self.states)]
        return last.history if last.step > self.trainer.step else None

    @property
    def later_changes(self) -> list[Event]:
        """After a rewind, the changes that `fork` would repeat; after a fork, those to come."""
        later = sorted(step for step in self._changes if step > self.trainer.step)
        return [Event(step, _describe(self._changes[step])) for step in later]

    def advance(self, steps: int = 1) -> int:
        """Take at most this many steps, and return how many were taken."""
        trainer = self.trainer
        with backend.lock:
            self._record_changes()  # Another cell may have made some.
            self._branch()
            stops = [step - trainer.step for step in self._changes if step > trainer.step]
            to_next_state = self._interval - (trainer.step - self._first.step) % self._interval
            taken = trainer.advance(min(steps, to_next_state, *stops))
            if repeated := self._changes.pop(trainer.step, None):
                self._apply(repeated)
                self._record_changes(overrule=False)
            if taken == to_next_state:
                self._keep_state()
            return taken

    def change(self, **settings: Any) -> None:
        """Set `lr`, `optimizer`, `schedule`, `precision`, `loss_scale` or `algorithm`.

        `algorithm` maps names of layers to what `Conv2d` takes. If a setting is refused, nothing
        has changed.
        """
        with backend.lock:
            changes = self._set(settings)
            self._record_changes()
            self._overrule(changes)

    def rewind(self, step: int) -> None:
        """Go to the last kept state at or before this step, with the settings that it had.

        The later states stay until training goes on from here or a setting is changed.
        """
        with backend.lock:
            if step < self.steps[0]:
                raise ValueError(f"the first kept state is at step {self.steps[0]:,}, not {step}")
            self._record_changes()
            if self.future is None:
                self._keep_state()
            self.trainer.load_state(self.states[max(s for s in self.states if s <= step)])
            self._recorded = self._settings()

    def fork(self, **settings: Any) -> None:
        """Keep the rest of the run as a branch, and go on from here with these changes.

        The old run's later changes of other settings are made again at their steps.
        """
        with backend.lock:
            changes = self._set(settings)
            self._branch(repeat_changes=True)
            self._record_changes()
            self._overrule(changes)

    def restart(self) -> None:
        """Go back to the first state, but keep the present settings."""
        trainer = self.trainer
        with backend.lock:
            if len(history := self.future or trainer.history) > self._first.step:
                self._add_branch(history.copy())
            trainer.load_state(self._first, settings=False)
            self._begin(trainer.state())
            self._record_changes()

    def algorithm(self, layer: str, direction: str) -> str:
        """The algorithm that this convolution is set to for this direction, or "auto"."""
        chosen = self._convolutions[layer].algorithm
        return chosen if isinstance(chosen, str) else chosen.get(direction, "auto")

    # ---- States and branches

    def _begin(self, first: State) -> None:
        self.states, self._interval = {first.step: first}, 5
        self._branch_step = first.step  # where the present run separates from the one before
        self._recorded = self._first_settings  # the settings that the history's events lead to
        self._changes: dict[int, Settings] = {}  # by step
        self._before: dict[int, Settings] = {}  # the settings before each step's changes

    def _keep_state(self) -> None:
        present = self.states[self.trainer.step] = self.trainer.state()
        limit = max(min(_MAX_STATES, _MAX_BYTES // present.nbytes), 2)
        while len(self.states) > limit:
            self._interval *= 2
            self.states = {
                step: kept
                for step, kept in self.states.items()
                if (step - self._first.step) % self._interval == 0 or kept is present
            }

    def _branch(self, repeat_changes: bool = False) -> None:
        """After a rewind, turn the later part of the run into a branch."""
        if future := self.future:
            self._add_branch(future)
            step = self._branch_step = self.trainer.step
            self.states = {s: kept for s, kept in self.states.items() if s < step}
            self._keep_state()
            if not repeat_changes:
                self._changes = {s: made for s, made in self._changes.items() if s <= step}

    def _add_branch(self, history: History) -> None:
        self.branches.append(Branch(self.name, history))
        self._runs += 1

    def _own_events(self, history: History) -> list[Event]:
        return history.events[len(self._first.history.events) :]

    # ---- Settings

    def _settings(self) -> Settings:
        trainer = self.trainer
        return {
            ("optimizer",): trainer.optimizer,
            ("lr",): trainer.lr,
            ("schedule",): trainer.schedule,
            ("precision",): trainer.precision,
            ("loss_scale",): trainer.loss_scale_setting,
        } | {
            ("algorithm", layer, direction): self.algorithm(layer, direction)
            for layer in self._convolutions
            for direction in DIRECTIONS
        }

    def _set(self, settings: dict[str, Any]) -> Settings:
        """Apply the arguments of `change`, all of them or none, and return them as `Settings`."""
        changes: Settings = {}
        for name, value in settings.items():
            if name == "algorithm":
                changes |= self._by_direction(value)
            elif (name,) in self._recorded:
                changes[name,] = value
            else:
                names = "lr, optimizer, schedule, precision, loss_scale or algorithm"
                raise TypeError(f"only {names} can be changed, not {name}")
        if set(settings) in ({"lr"}, {"loss_scale"}):  # These are checked when they are set.
            self._apply(changes)
            return changes
        trainer = self.trainer
        before, optimizer = trainer.state(), trainer.optimizer
        try:
            self._apply(changes)
            _ = trainer.plan, trainer.lr_at(trainer.step)
        except Exception:
            trainer.optimizer = optimizer
            trainer.load_state(before)
            raise
        return changes

    def _by_direction(self, algorithms: dict[str, Any]) -> Settings:
        settings: Settings = {}
        for layer, chosen in algorithms.items():
            if layer not in self._convolutions:
                raise ValueError(f"the model has no convolution named {layer!r}")
            names = dict.fromkeys(DIRECTIONS, chosen) if isinstance(chosen, str) else chosen
            settings |= {("algorithm", layer, direction): names[direction] for direction in names}
        return settings

    def _apply(self, changes: Settings) -> None:
        if ("optimizer",) in changes:  # First, as the rate belongs to it. A copy has no state.
            self.trainer.optimizer = copy.copy(changes["optimizer",])
        for (name, *where), value in changes.items():
            if name == "algorithm":
                names = {direction: self.algorithm(where[0], direction) for direction in DIRECTIONS}
                names[where[1]] = value
                all_alike = set(names.values()) == {value}
                self._convolutions[where[0]].algorithm = value if all_alike else names
            elif name != "optimizer":
                setattr(self.trainer, name, value)

    def _record_changes(self, overrule: bool = True) -> None:
        """If settings have changed, write this step's event. It replaces an earlier one."""
        now, step, history = self._settings(), self.trainer.step, self.trainer.history
        if not (new := {key: value for key, value in now.items() if value != self._recorded[key]}):
            return
        self._branch()
        if step in self._before and any(e.step == step for e in self._own_events(history)):
            history.events.pop()
        else:
            self._before[step] = self._recorded
        self._recorded = now

        keys = new.keys() | self._changes.pop(step, {}).keys()
        changes = {k: v for k, v in now.items() if k in keys and v != self._before[step][k]}
        if ("optimizer",) in changes:
            changes["optimizer",] = copy.copy(changes["optimizer",])
        if changes:
            self._changes[step] = changes
            history.events.append(Event(step, _describe(changes)))
        if overrule:
            self._overrule(new)
        if step in self.states:
            self._keep_state()

    def _overrule(self, changes: Settings) -> None:
        """Cancel the repetition of later changes to these settings."""
        keys = {*changes, ("lr",)} if ("optimizer",) in changes else set(changes)
        for step in [step for step in self._changes if step > self.trainer.step]:
            if rest := {k: v for k, v in self._changes.pop(step).items() if k not in keys}:
                self._changes[step] = rest


def _describe(changes: Settings) -> str:
    """Such as "rate 0.1" or "conv1 forward: fft"."""
    texts: list[str] = []
    for (name, *where), value in changes.items():
        if name == "algorithm":
            alike = all(changes.get((name, where[0], d)) == value for d in DIRECTIONS)
            texts.append(f"{where[0] if alike else ' '.join(where).replace('_', ' ')}: {value}")
        elif name == "optimizer":
            texts.append(type(value).__name__)
        elif name == "schedule":
            texts.append("no schedule" if value is None else "new schedule")
        else:
            label = {"lr": "rate ", "loss_scale": "loss scale "}.get(name, "")
            texts.append(label + (value if isinstance(value, str) else f"{value:g}"))
    return ", ".join(dict.fromkeys(texts))
