"""Look inside a network between two steps, without changing it."""

from typing import Any


class Snapshot:
    """What a trainer's network holds at one step."""

    def __init__(self, trainer: Any) -> None:
        self.step = trainer.step


def take_snapshot(trainer: Any) -> Snapshot:
    return Snapshot(trainer)
