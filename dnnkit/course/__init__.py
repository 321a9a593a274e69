"""The course: the checker, its catalogue of mistakes, and copies of the lessons."""

from dnnkit.course.checker.catalogue import Exercise, exercise
from dnnkit.course.checker.check import check
from dnnkit.course.checker.probes import Probe, numbers
from dnnkit.course.checker.report import Report
from dnnkit.course.lessons import clinic
from dnnkit.course.listing import source

__all__ = ["Exercise", "Probe", "Report", "check", "clinic", "exercise", "numbers", "source"]
