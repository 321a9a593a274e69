"""Find: no algorithm is best for every problem, so check them all, time them, and remember."""

from dnnkit.tuning.archive import Recording, recorded
from dnnkit.tuning.choice import Choice, check_support, choose, find, fixed_rule
from dnnkit.tuning.race import Entry, Race
from dnnkit.tuning.registry import algorithm, algorithms, remove_algorithm
from dnnkit.tuning.setups import Setup

__all__ = [
    "Choice",
    "Entry",
    "Race",
    "Recording",
    "Setup",
    "algorithm",
    "algorithms",
    "find",
    "recorded",
    "remove_algorithm",
]
