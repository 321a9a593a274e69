"""Compiling: the same graph, rewritten to run fast. Read plan.py, then fusion.py."""

from dnnkit.plan.plan import Plan, compile
from dnnkit.plan.profile import Profile, Timing
from dnnkit.plan.steps import Step
from dnnkit.plan.verification import Verification

__all__ = ["Plan", "Profile", "Step", "Timing", "Verification", "compile"]
