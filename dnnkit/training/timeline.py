"""Going back in a run: a bounded set of kept states, and the branches that forks leave behind."""

import copy
from collections import deque
from dataclasses import dataclass
from typing import Any

from dnnkit import backend
from dnnkit.ops.conv import DIRECTIONS
from dnnkit.training import state
from dnnkit.training.history import Event, History
from dnnkit.training.trainer import Trainer

_MOST_STATES, _MOST_BYTES, _MOST_BRANCHES = 32, 512 * 2**20, 4

Settings = dict[tuple[str, ...], Any]  # keyed by ("lr",), or ("algorithm", layer, direction)


@dataclass(frozen=True)
class Branch:
    """A run that a fork or a restart has left behind."""

    name: str
    history: History


class Timeline:
    """Trains like `Trainer.advance`, and keeps states along the way.

    At most 32 are kept, in at most 512 MiB: when there are too many, every other one goes. Changes
    of settings are noted in the history, and made again at the same steps if the run is repeated.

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
        self.branches: deque[Branch] = deque(maxlen=_MOST_BRANCHES)
        self._convolutions = state._convolutions(trainer)
        self._first = trainer.state()
        self._runs, self._difference = 1, ""
        self._begin(self._first)

    @property
    def name(self) -> str:
        """What tells the present run from its branches, such as "run 2: rate 0.5"."""
        return ": ".join(filter(None, (f"run {self._runs}", self._difference)))

    @property
    def steps(self) -> list[int]:
        """The steps that `rewind` can go to."""
        return sorted(self._states)

    @property
    def future(self) -> History | None:
        """After a rewind, the history of the whole run, until training or a change leaves it."""
        last = self._states[max(self._states)]
        return last.history if last.step > self.trainer.step else None

    def advance(self, steps: int = 1) -> int:
        """Take at most this many steps, and say how many."""
        trainer = self.trainer
        with backend.lock:
            self._note_changes()  # that another cell has made
            self._branch_off()
            stops = [step - trainer.step for step in self._script if step > trainer.step]
            to_next_state = self._interval - (trainer.step - self._first.step) % self._interval
            taken = trainer.advance(min(steps, to_next_state, *stops))
            if repeated := self._script.get(trainer.step):
                self._apply(repeated)
                self._note_changes(by_hand=False)
            if taken == to_next_state:
                self._keep()
            return taken

    def change(self, **settings: Any) -> None:
        """Set `lr`, `optimizer`, `precision`, `loss_scale` or `algorithm`, and note it.

        `algorithm` maps names of layers to what `Conv2d` takes. If a setting is refused, nothing
        has changed.
        """
        changes: Settings = {}
        for name, value in settings.items():
            if name == "algorithm":
                changes |= self._by_direction(value)
            elif (name,) in self._known:
                changes[name,] = value
            else:
                names = "lr, optimizer, precision, loss_scale or algorithm"
                raise TypeError(f"only {names} can be changed, not {name}")
        with backend.lock:
            if set(settings) in ({"lr"}, {"loss_scale"}):  # these are checked as they are set
                self._apply(changes)
            else:
                self._try(changes)
            self._note_changes()

    def rewind(self, step: int) -> None:
        """Go to the last kept state at or before this step. Later ones stay until a fork."""
        with backend.lock:
            if step < self.steps[0]:
                raise ValueError(f"the first kept state is at step {self.steps[0]:,}, not {step}")
            self._note_changes()
            if self.future is None:
                self._keep()
            self.trainer.load_state(self._states[max(s for s in self._states if s <= step)])
            self._known = self._settings()

    def fork(self, **settings: Any) -> None:
        """Leave the rest of the run behind as a branch, and go on from here with these changes."""
        with backend.lock:
            self.change(**settings)
            self._branch_off()

    def restart(self) -> None:
        """Go back to the first state, but keep the present settings."""
        trainer = self.trainer
        with backend.lock:
            self._note_changes()
            events = trainer.history.events[len(self._first.history.events) :]
            if len(history := self.future or trainer.history) > self._first.step:
                self._leave(history.copy())
                self._difference = events[-1].text if events else self._difference
            trainer.load_state(self._first, settings=False)
            self._begin(trainer.state())

    # ---- States and branches

    def _begin(self, first: state.State) -> None:
        self._states, self._interval = {first.step: first}, 5
        self._script: dict[int, Settings] = {}  # the changes that were made, by step
        self._known = self._settings()

    def _keep(self) -> None:
        present = self._states[self.trainer.step] = self.trainer.state()
        most = max(min(_MOST_STATES, _MOST_BYTES // present.nbytes), 2)
        while len(self._states) > most:
            self._interval *= 2
            self._states = {
                step: kept
                for step, kept in self._states.items()
                if (step - self._first.step) % self._interval == 0 or kept is present
            }

    def _branch_off(self) -> None:
        if future := self.future:
            self._leave(future)
            self._difference = f"from step {self.trainer.step:,}"
            self._states = {s: kept for s, kept in self._states.items() if s < self.trainer.step}
            self._keep()

    def _leave(self, history: History) -> None:
        self.branches.append(Branch(self.name, history))
        self._runs += 1

    # ---- Settings

    def _settings(self) -> Settings:
        trainer = self.trainer
        return {
            ("optimizer",): trainer.optimizer,
            ("lr",): trainer.optimizer.lr,
            ("precision",): trainer.precision,
            ("loss_scale",): trainer.loss_scale_setting,
            **self._by_direction({name: c.algorithm for name, c in self._convolutions.items()}),
        }

    def _by_direction(self, algorithms: dict[str, Any]) -> Settings:
        settings: Settings = {}
        for layer, chosen in algorithms.items():
            if layer not in self._convolutions:
                raise ValueError(f"the model has no convolution named {layer!r}")
            names = dict.fromkeys(DIRECTIONS, chosen) if isinstance(chosen, str) else chosen
            settings |= {("algorithm", layer, direction): names[direction] for direction in names}
        return settings

    def _apply(self, changes: Settings) -> None:
        for (name, *where), value in sorted(changes.items(), key=lambda c: c[0] != ("optimizer",)):
            if name == "algorithm":
                conv = self._convolutions[where[0]]
                names = {direction: conv._forced(direction) for direction in DIRECTIONS}
                names[where[1]] = value
                conv.algorithm = value if set(names.values()) == {value} else names
            elif name == "lr":
                self.trainer.optimizer.lr = value
            else:  # a copy of an optimiser remembers nothing
                setattr(self.trainer, name, copy.copy(value))

    def _try(self, changes: Settings) -> None:
        trainer = self.trainer
        before, optimizer = trainer.state(), trainer.optimizer
        try:
            self._apply(changes)
            _ = trainer.plan
        except Exception:
            trainer.optimizer = optimizer
            trainer.load_state(before)
            raise

    def _note_changes(self, by_hand: bool = True) -> None:
        now, step = self._settings(), self.trainer.step
        changes = {
            key: now.get(key, "auto")
            for key in now | self._known
            if now.get(key, "auto") != self._known.get(key, "auto")
        }
        self._known = now
        if not changes:
            return
        text, forks = _describe(changes), self.future is not None
        self.trainer.history.events.append(Event(step, text))
        if not by_hand:
            return
        self._branch_off()
        self._difference = text if forks else self._difference
        overruled = set(changes)
        if ("optimizer",) in changes:
            changes["optimizer",] = copy.copy(changes["optimizer",])
            overruled.add(("lr",))
        for later in [later for later in self._script if later > step]:
            self._script[later] = {
                k: v for k, v in self._script[later].items() if k not in overruled
            }
        self._script[step] = self._script.get(step, {}) | changes
        if step in self._states:
            self._keep()


def _describe(changes: Settings) -> str:
    """Such as "rate 0.1" or "conv1 forward: fft"."""
    texts: list[str] = []
    for (name, *where), value in changes.items():
        if name == "algorithm":
            alike = all(changes.get((name, where[0], d)) == value for d in DIRECTIONS)
            texts.append(f"{where[0] if alike else ' '.join(where).replace('_', ' ')}: {value}")
        elif name == "optimizer":
            texts.append(type(value).__name__)
        else:
            label = {"lr": "rate ", "loss_scale": "loss scale "}.get(name, "")
            texts.append(label + (value if isinstance(value, str) else f"{value:g}"))
    return ", ".join(dict.fromkeys(texts))
