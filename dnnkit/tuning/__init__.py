"""Find: no algorithm is best for every problem, so check them all, time them, and remember."""

from dnnkit.tuning.choice import Choice, check_support, choose, find, fixed_rule
from dnnkit.tuning.race import Entry, Race
from dnnkit.tuning.registry import algorithm, algorithms, remove_algorithm

__all__ = ["Choice", "Entry", "Race", "algorithm", "algorithms", "find", "remove_algorithm"]
