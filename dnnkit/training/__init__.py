"""Training: the loop, its history, checkpoints, and ways to look inside. Read step.py first."""

from dnnkit.training.evaluation import Evaluation
from dnnkit.training.history import Event, History
from dnnkit.training.inspection.diagnosis import Diagnosis, Finding
from dnnkit.training.inspection.snapshot import Snapshot
from dnnkit.training.inspection.timeline import Timeline
from dnnkit.training.state import State
from dnnkit.training.trainer import Trainer

__all__ = ["Event", "History", "Timeline", "Trainer"]
