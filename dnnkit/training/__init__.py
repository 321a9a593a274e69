"""Training: the loop, its record, and ways to look in on it. Read trainer.py, then step.py."""

from dnnkit.training.evaluation import Evaluation
from dnnkit.training.history import Event, History
from dnnkit.training.inspection.diagnosis import Diagnosis, Finding
from dnnkit.training.inspection.snapshot import Snapshot
from dnnkit.training.inspection.timeline import Timeline
from dnnkit.training.state import State
from dnnkit.training.trainer import Trainer

__all__ = [
    "Diagnosis",
    "Evaluation",
    "Event",
    "Finding",
    "History",
    "Snapshot",
    "State",
    "Timeline",
    "Trainer",
]
