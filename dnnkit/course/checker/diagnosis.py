"""From what a solution did on the probes to what is wrong with it.

A mistake is named only if its wrong implementation gives the student's very numbers on several
probes, and the others do not contradict it. Anything else is described, and not guessed at.
"""

import copy
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any, Literal

import numpy as np

from dnnkit.course.checker import explanations
from dnnkit.course.checker.catalogue import Exercise, Mistake, UnknownName, call_by_name
from dnnkit.course.checker.trials import AGAIN, Case, Outcome, Part, prepare, split
from dnnkit.course.checker.values import Value, agree, same_form, snapshot

EVIDENCE = 2  # the probes on which a known mistake must give the student's wrong answer
FLAWED = 0.5  # the credit for right numbers from code that would still break a network


class Trial:
    """A case beside what the solution did on it."""

    def __init__(self, case: Case, outcome: Outcome) -> None:
        self.case, self.outcome, self.exercise = case, outcome, case.exercise
        self.expected: dict[str, Value] = {}
        for name, right in case.right.results.items():
            self.expected[name] = self.expected.get(name.removesuffix(AGAIN), right)
            nearest, yours = self.exercise.allowances.get(name), outcome.results.get(name)
            if nearest and yours is not None and same_form(yours, right):
                self.expected[name] = snapshot(self._ask(nearest, name))

    def fails(self, result: str) -> bool:
        if result not in self.expected:
            return False
        yours, expected = self.outcome.results.get(result), self.expected[result]
        if yours is None or not self.same(yours, expected):
            return True
        is_array = not isinstance(expected, tuple)
        return self.exercise.same_dtype and is_array and yours.dtype != expected.dtype

    def would_fail(self, result: str, value: Value) -> bool:
        return Trial(self.case, Outcome(self.outcome.results | {result: value})).fails(result)

    def same(self, a: Value, b: Value) -> bool:
        return agree(a, b, self.exercise.tolerance)

    def predict(self, mistake: Mistake, result: str) -> Value | None:
        """What a student who made this mistake would get here; None, if their code would crash."""
        try:
            returned = self._ask(mistake.compute, result)
        except UnknownName:
            raise
        except Exception:
            return None
        if returned is None or mistake.result or len(self.exercise.results) == 1:
            return None if returned is None else snapshot(returned)
        return split(returned, self.exercise.results).get(result)

    def _ask(self, function: Any, result: str) -> Any:
        values = self.expected | self.case.given | {"yours": self.outcome.results.get(result)}
        values = copy.deepcopy(values)
        if (layer := self.case.right.layer) is not None:
            values |= {"layer": layer, "inputs": self.case.probe.inputs}
        with np.errstate(all="ignore"):
            return call_by_name(function, values)


@dataclass(frozen=True)
class Finding:
    """The verdict on one part. `trial` is the smallest that shows what is wrong with `result`."""

    part: Part
    status: Literal["passed", "failed", "to do", "waiting"]
    message: str = ""
    credit: float = 0
    mistake: str | None = None
    trial: Trial | None = None
    result: str | None = None


def diagnose(trials: Sequence[Trial], methods: Sequence[str]) -> list[Finding]:
    """A finding for each part that these methods compute, and for a wrong output in any case."""
    first, *others = (_judge(part, trials) for part in _parts(trials))
    wanted = [finding for finding in others if finding.part.method in methods]
    if first.part.method == "forward" and any(trial.fails(first.part.result) for trial in trials):
        return [first, *map(_put_off, wanted)]
    return [first, *wanted] if first.part.method in methods else wanted


def _parts(trials: Sequence[Trial]) -> list[Part]:
    parts = dict.fromkeys(part for trial in trials for part in trial.case.parts)
    return sorted(parts, key=lambda part: part.method == "backward")


def _put_off(finding: Finding) -> Finding:
    """Backward builds on forward, so a fault in it means nothing while the output is wrong."""
    in_doubt = finding.part.method == "backward" and finding.status != "passed"
    return Finding(finding.part, "waiting") if in_doubt else finding


def _judge(part: Part, trials: Sequence[Trial]) -> Finding:
    if any(trial.fails(part.result) for trial in trials):
        return _explain(part, part.result, trials)
    for trial in trials:
        if name := trial.outcome.modified.get(part.method):
            message = explanations.modified(part.method, name)
            return Finding(part, "failed", message, FLAWED, trial=trial)
    if any(trial.fails(part.result + AGAIN) for trial in trials):
        return _explain(part, part.result + AGAIN, trials)
    return Finding(part, "passed", credit=1)


def _explain(part: Part, result: str, trials: Sequence[Trial]) -> Finding:
    failing = [trial for trial in trials if trial.fails(result) and not _unwritten(trial, result)]
    if not failing:
        return Finding(part, "to do")
    for excused, rest in _subsets(trials):
        for mistake in _candidates(trials[0].case, result):
            if evidence := _evidence(mistake, result, rest):
                message, credit = mistake.sentence, mistake.credit
                if excused:
                    message += f" With {excused}, something else is wrong as well."
                    credit /= 2
                return Finding(
                    part, "failed", message, credit, mistake.sentence, evidence[0], result
                )
    passing = [trial for trial in trials if result in trial.expected and not trial.fails(result)]
    message = explanations.describe(part, result, failing, passing)
    credit = FLAWED if result.endswith(AGAIN) else 0
    return Finding(part, "failed", message, credit, None, failing[0], result)


def _subsets(trials: Sequence[Trial]) -> Iterator[tuple[str, Sequence[Trial]]]:
    """All the trials; then all but those with one setting, which may have a fault of its own."""
    yield "", trials
    for feature in sorted(set.union(*(trial.case.probe.features for trial in trials))):
        rest = [trial for trial in trials if feature not in trial.case.probe.features]
        if 3 * len(rest) >= 2 * len(trials):
            yield feature, rest


def _unwritten(trial: Trial, result: str) -> bool:
    blank = any(type(error) is NotImplementedError for error in trial.outcome.errors.values())
    return blank and result not in trial.outcome.results


def _candidates(case: Case, result: str) -> list[Mistake]:
    """A mistake that names no result is about the first, or about all that a function returns."""
    unnamed = result in (case.parts[0].result, *case.exercise.results)
    return [m for m in case.exercise.mistakes if (m.result == result if m.result else unnamed)]


def _evidence(mistake: Mistake, result: str, trials: Sequence[Trial]) -> list[Trial]:
    """The failures that the mistake accounts for; none, if they are too few or it is refuted."""
    answered = [t for t in trials if result in t.outcome.results and result in t.expected]
    # Two forms of one mistake may break ties differently, or only one of them may overflow.
    if any(trial.fails(result) and not trial.case.probe.edge for trial in answered):
        answered = [trial for trial in answered if not trial.case.probe.edge]
    evidence = []
    for trial in answered:
        predicted, failed = trial.predict(mistake, result), trial.fails(result)
        if predicted is None:
            if not failed:
                return []
        elif trial.same(trial.outcome.results[result], predicted):
            evidence += [trial] * failed
        elif failed or trial.would_fail(result, predicted):
            return []
    return evidence if len(evidence) >= EVIDENCE else []


def verify(exercise: Exercise, rng: np.random.Generator) -> None:
    """Play each known mistake as a student, and see that it is caught and named."""
    cases = [c for c in prepare(exercise, rng) if not c.probe.features & {*exercise.optional}]
    right = [Trial(case, case.right) for case in cases]
    parts = _parts(right)
    names = [name for part in parts for name in (part.result, part.result + AGAIN)]
    for mistake in exercise.mistakes:
        results = [name for name in names if mistake in _candidates(cases[0], name)]
        if not results:
            known = ", ".join(part.result for part in parts)
            raise ValueError(f"{exercise.name} has no result {mistake.result!r}; it has {known}")
        trials = [Trial(trial.case, _acted_out(mistake, results, trial)) for trial in right]
        findings = [_judge(part, trials) for part in parts]
        if mistake.sentence not in (named := [finding.mistake for finding in findings]):
            other = next(filter(None, named), None)
            why = f"is taken for {other!r}" if other else f"shows on fewer than {EVIDENCE} probes"
            raise ValueError(f"in the exercise {exercise.name!r}, {mistake.sentence!r} {why}")


def _acted_out(mistake: Mistake, results: Sequence[str], right: Trial) -> Outcome:
    values = dict(right.expected)
    for name in values.keys() & results:
        values[name] = right.predict(mistake, name)
    return Outcome({name: value for name, value in values.items() if value is not None})
