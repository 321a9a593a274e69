"""The course: the checker, its catalogue of mistakes, and copies of the lessons."""

from dnnkit.course.catalogue import Exercise, exercise
from dnnkit.course.checker import check
from dnnkit.course.listing import source
from dnnkit.course.probes import Probe, numbers
from dnnkit.course.report import Report

__all__ = ["Exercise", "Probe", "Report", "check", "exercise", "numbers", "source"]
