"""Checkpoints that write themselves, so that a dead kernel costs little."""

import itertools
import time
import warnings
from pathlib import Path
from typing import TYPE_CHECKING

from dnnkit._util.checks import checked
from dnnkit._util.files import File, check_destination

if TYPE_CHECKING:
    from dnnkit.training.trainer import Trainer


class Autosave:
    """Where and how often a trainer saves itself. It starts switched off."""

    def __init__(self) -> None:
        self.path: Path | None = None
        self.error: Exception | None = None  # of the last save
        self.own: set[Path] = set()  # the files that this trainer has saved or restored

    def start(self, path: File | None, seconds: float) -> None:
        self.seconds, self.last = checked("seconds", seconds), time.monotonic()
        self.path = None if path is None else check_destination(path)
        self.error = None

    def claim(self, path: File) -> None:
        self.own.add(Path(path).expanduser().resolve())

    def after_steps(self, trainer: "Trainer", finished: bool = False) -> None:
        if self.path is None or not (finished or time.monotonic() - self.last >= self.seconds):
            return
        try:
            self.save(trainer, self.path)
            self.error = None
        except OSError as error:  # a full disk is no reason to lose the run as well
            self.error = error
            warnings.warn(f"training goes on, but autosave failed: {error}", stacklevel=1)
        self.last = time.monotonic()

    def save(self, trainer: "Trainer", file: File) -> None:
        path = check_destination(file)
        if path not in self.own and path.exists():
            _set_aside(path)
        trainer.save(path)


def _set_aside(path: Path) -> None:
    """Whoever runs all cells again after a crash must not lose the run they meant to restore."""
    names = (path.with_stem(f"{path.stem}.{number}") for number in itertools.count(1))
    path.rename(next(name for name in names if not name.exists()))
