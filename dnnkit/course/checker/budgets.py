"""Budgets: limits on the simulator's counts for a solution's kernels."""

from collections.abc import Sequence

from dnnkit.course.checker.cases.base import Part
from dnnkit.course.checker.cases.functions import FUNCTION
from dnnkit.course.checker.definition import call_by_name
from dnnkit.course.checker.diagnosis import Finding
from dnnkit.course.checker.explanations import source_line
from dnnkit.course.checker.trials import Trial

ADVICE = {
    "sectors": "Let neighbouring threads use neighbouring elements, and read each element once.",
    "bank_conflicts": "Let the threads of a warp use different banks: pad each row of the array.",
    "divergent_branches": "Let all the threads of a warp take the same branch.",
}


def check_budget(count: str, trials: Sequence[Trial], is_right: bool) -> Finding:
    """Return the finding for one of the counts. A wrong kernel gets no credit for a low count."""
    part = Part(count, FUNCTION, count.replace("_", " "))
    if not is_right:
        return Finding(part, "waiting")
    if not any(trial.outcome.traces for trial in trials):
        return Finding(part, "failed", "Your function must launch a dk.Kernel, and does not.")
    for trial in trials:
        limit = trial.exercise.budget[count]
        limit = call_by_name(limit, trial.case.given) if callable(limit) else limit
        traces = trial.outcome.traces
        if (total := sum(getattr(trace, count) for trace in traces)) > limit:
            lines = [(n, line, t) for t in traces for line, n in t.by_line[count].items()]
            most, line, trace = max(lines, key=lambda item: item[0])
            message = (
                f"Your result is right, but takes {total:,} {part.title}; the budget is "
                f"{limit:,.0f}. {ADVICE[count]} Line {line} has {most:,} of them: "
                f"{source_line(trace, line)}"
            )
            return Finding(part, "failed", message, trial=trial)
    return Finding(part, "passed", credit=1)
