"""Training: the loop, its record, and the ways of looking in on it. Read trainer.py, then step.py."""

from dnnkit.training.evaluation import Evaluation
from dnnkit.training.history import Event, History
from dnnkit.training.state import State
from dnnkit.training.trainer import Trainer

__all__ = ["Evaluation", "Event", "History", "State", "Trainer"]
