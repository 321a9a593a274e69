"""Words for the faults that are not in the catalogue: crashes, shapes, and plain wrong numbers."""

import traceback
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any

import numpy as np

from dnnkit.course.checker import ownership
from dnnkit.course.checker.trials import AGAIN, Misuse, Part
from dnnkit.course.checker.values import Value, exact, is_numeric, same_form

if TYPE_CHECKING:
    from dnnkit.course.checker.diagnosis import Trial


def modified(method: str, name: str) -> str:
    return (
        f"Your {method} changes {name} in place, but whoever passed it in still needs it. "
        "The numbers are right; put them in a new array."
    )


def describe(
    part: Part, result: str, failing: Sequence["Trial"], passing: Sequence["Trial"]
) -> str:
    """What can be said for certain about the smallest failure, and about which probes fail."""
    trial = failing[0]
    yours, expected = trial.outcome.results.get(result), trial.expected[result]
    if yours is None:
        method, error = next(iter(trial.outcome.errors.items()))
        what = _crash(method, error, trial.outcome.layer)
        if result.endswith(AGAIN):
            what += " That was on a second call of backward, which must work like the first."
    elif result.endswith(AGAIN):
        return (
            f"Your {part.title} is right, but changes when backward is called a second time. "
            "Backward must set gradients afresh, and leave alone what forward saved."
        )
    elif not same_form(yours, expected):
        what = f"Your {part.title} is {_form(yours)}, but should be {_form(expected)}."
    elif trial.same(yours, expected):
        what = (
            f"Your {part.title} has the right values, but in {yours.dtype}, not {expected.dtype}."
        )
    else:
        what = f"Your {part.title} is wrong, and the checker does not recognise the mistake."
        what += _pattern(result, failing)
    return what + _circumstances(failing, passing)


def _crash(method: str, error: Exception, layer: Any) -> str:
    if isinstance(error, Misuse):
        return f"Your {method} {error}{'' if str(error).endswith('?') else '.'}"
    text = f"Your {method} raised {type(error).__name__}: {str(error).strip().rstrip('.')[:300]}."
    lacks_attribute = isinstance(error, AttributeError) and error.obj is layer
    if lacks_attribute and method == "backward" and ownership.inherits(type(layer), "forward"):
        saved = [name for name in vars(layer) if name in getattr(layer, "_saves", vars(layer))]
        text += f" The inherited forward keeps {', '.join(f'self.{name}' for name in saved)}."
    # The student's deepest line, and none of the library's: that could give the answer away.
    for frame, line in reversed(list(traceback.walk_tb(error.__traceback__))):
        package = str(frame.f_globals.get("__name__")).partition(".")[0]
        if package not in ("dnnkit", "numpy", "cupy", "contextlib"):
            code = traceback.FrameSummary(frame.f_code.co_filename, line, "").line
            text += f" It was in this line: `{code}`" if code else ""
            break
    return text


def _form(value: Value) -> str:
    if isinstance(value, tuple):
        return f"a sequence of {len(value)} ({', '.join(map(_form, value))})"
    if not is_numeric(value):
        return f"a {type(value.item()).__name__}" if value.ndim == 0 else "not an array of numbers"
    return f"of shape {value.shape}" if value.ndim else "a single number"


def _pattern(result: str, failing: Sequence["Trial"]) -> str:
    """Something that all the wrong values have in common."""
    pairs = [(t.outcome.results.get(result), t.expected[result]) for t in failing]
    if not all(isinstance(a, np.ndarray) and same_form(a, e) and is_numeric(e) for a, e in pairs):
        return ""
    yours, expected = (
        np.concatenate([exact(v).ravel() for v in side]) for side in zip(*pairs, strict=True)
    )
    if not np.isfinite(yours[np.isfinite(expected)]).all():
        return " It contains NaN or infinity: look for an overflow, or a division by zero."
    if not yours.any():
        return " It is all zeros."
    if yours.size < 4 or not failing[0].exercise.show_expected or yours.dtype.kind == "c":
        return ""
    with np.errstate(all="ignore"):
        factor = yours @ expected / (expected @ expected)
        if np.isfinite(factor) and failing[0].same(yours, factor * expected):
            return f" It is {factor:.4g} times the expected value throughout."
    return ""


def _circumstances(failing: Sequence["Trial"], passing: Sequence["Trial"]) -> str:
    if not passing:
        return ""
    if all(getattr(trial.case, "used", False) for trial in failing):
        return " It fails only after an earlier batch of another size: is something kept from that?"
    common = set.intersection(*(trial.case.probe.features for trial in failing))
    common -= set.union(*(trial.case.probe.features for trial in passing))
    return f" Only the probes with {' and '.join(sorted(common))} fail." if common else ""
