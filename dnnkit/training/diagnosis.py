"""Say in plain words what is wrong with a run. Each rule is one function, with its threshold in it.

The thresholds are rules of thumb, set so that the course's networks raise none when all is well.
"""

import html
import math
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

import numpy as np

from dnnkit import nn

if TYPE_CHECKING:
    from dnnkit.training.snapshot import Snapshot

_WINDOW = 20  # steps over which a noisy loss is judged


@dataclass(frozen=True)
class Finding:
    """`name` is for programs, such as "rate_too_high". `layer` is where it shows, if in one."""

    name: str
    title: str
    evidence: str
    advice: str
    layer: str | None = None

    def __str__(self) -> str:
        return f"{self.title}. {self.evidence} Try this: {self.advice}"


class Diagnosis(Sequence[Finding]):
    """Findings, the gravest first."""

    HEALTHY = "Nothing looks wrong"

    def __init__(self, findings: Sequence[Finding]) -> None:
        self._findings = tuple(findings)

    def __getitem__(self, index: Any) -> Any:
        return self._findings[index]

    def __len__(self) -> int:
        return len(self._findings)

    @property
    def names(self) -> list[str]:
        return [finding.name for finding in self]

    def __repr__(self) -> str:
        return f"<Diagnosis: {', '.join(self.names) or 'healthy'}>"

    def __str__(self) -> str:
        return "\n".join(map(str, self)) or f"{self.HEALTHY}."

    def _repr_html_(self) -> str:
        template = "<p><b>{}.</b> {}<br><i>Try this:</i> {}</p>"
        texts = (map(html.escape, (f.title, f.evidence, f.advice)) for f in self)
        body = "".join(template.format(*text) for text in texts) or f"<p>{self.HEALTHY}.</p>"
        return f'<div class="tex2jax_ignore mathjax_ignore">{body}</div>'


def diagnose(snapshot: "Snapshot") -> Diagnosis:
    found = {finding.name: finding for rule in _RULES for finding in rule(snapshot)}
    explained = {symptom for cause in found for symptom in _EXPLAINS.get(cause, ())}
    return Diagnosis([finding for name, finding in found.items() if name not in explained])


def _not_finite(snapshot: "Snapshot") -> Iterator[Finding]:
    def finding(layer: str | None, where: str, evidence: str, advice: str) -> Finding:
        return Finding("not_finite", f"The first NaN or infinity {where}", evidence, advice, layer)

    for name, output in snapshot.activations.statistics.items():
        if output.not_finite:
            inputs = next(place.inputs for place in snapshot._places if place.name == name)
            seen = [snapshot.activations.statistics[source] for source in inputs]
            reach = max((max(-s.low, s.high) for s in seen), default=0)
            yield finding(
                name,
                f"comes from layer {name}, going forward",
                f"{output.not_finite:,} of its {output.count:,} outputs are not finite, though all "
                f"its inputs are: they reach {reach:.3g}.",
                "if those inputs or the layer's weights are huge, lower the learning rate. If not, "
                "look in its forward for a log, root, exp or division.",
            )
            return
    if not math.isfinite(snapshot.loss):
        yield finding(
            None,
            "comes from the loss",
            f"Every layer's output is finite, but the loss is {snapshot.loss}.",
            "check that the outputs are in the range that the loss expects, and lower the rate.",
        )
    elif culprit := _first_bad_backward(snapshot):
        yield finding(
            culprit,
            f"comes from layer {culprit}, going backward",
            "The loss and the gradient that reaches the layer are finite; what it makes of "
            "that gradient is not.",
            "look in its backward for a division by zero; or, if the gradients are huge, lower "
            "the learning rate or the loss scale.",
        )
    elif (length := _gradient_length(snapshot)) > 1.8e19 and snapshot.precision != "float64":
        yield finding(
            None,
            "comes from the length of the gradient",
            f"Every gradient is finite, but together they have length {length:.3g}, whose square "
            "is too large for float32.",
            "lower the learning rate or the loss scale.",
        )


def _gradient_length(snapshot: "Snapshot") -> float:
    parts = snapshot.weight_gradients.statistics.values()
    return snapshot.loss_scale * math.hypot(*(part.rms * part.count**0.5 for part in parts))


def _first_bad_backward(snapshot: "Snapshot") -> str | None:
    """The layer nearest the loss that spoils the gradient of an input or of a parameter."""
    if snapshot._trainer._scale.forgives(snapshot.precision == "float16"):
        return None  # such a step is skipped; if all are, that is an overflow
    for place in reversed(snapshot._places[1:]):
        own = {f"{place.name}.{name}" for name in place.layer.parameters()}
        results = [s for n, s in snapshot.weight_gradients.statistics.items() if n in own]
        inputs = set(place.inputs) - {snapshot._places[0].name}  # training has no use for that one
        results += [snapshot.gradients.statistics[source] for source in inputs]
        if any(result.not_finite for result in results):
            return place.name
    return None


def _rate_too_high(snapshot: "Snapshot") -> Iterator[Finding]:
    loss, rates, norms = snapshot.history.loss, snapshot.history.lr, snapshot.history.gradient_norm
    if not len(loss):
        return
    first, recent, evidence = loss[0], np.median(loss[-_WINDOW:]), ""
    peak = int(loss.argmax())
    windows = loss[: len(loss) // _WINDOW * _WINDOW].reshape(-1, _WINDOW).mean(axis=1)
    best, unlearnt = windows.min(initial=first), recent > 0.9 * first
    still_as_high = snapshot._trainer._rate(snapshot.step) >= 0.5 * rates[peak]
    too_high = 2 if len(loss) - peak > 3 * _WINDOW else 10  # a run may recover from a small leap
    moves = np.where(np.isfinite(norms), rates * norms, 0)  # fresh weights have a length of a few
    if still_as_high and unlearnt and loss[peak] > too_high * first:
        evidence = f"The loss began at {first:.3g}, leapt to {loss[peak]:.3g} at step {peak + 1:,}"
        evidence += f", and is now about {recent:.3g}."
    elif not math.isfinite(snapshot.loss) and (move := moves[-1]) > 100:
        evidence = f"Rate times gradient was {move:.3g} in the last step, far more than any weight."
    elif unlearnt and moves.max() > 2 and any(_dead_relus(snapshot)):
        evidence = f"Rate times gradient reached {moves.max():.3g} at step {moves.argmax() + 1:,}"
        evidence += ", enough to throw the weights so far that ReLUs die."
    elif recent > best + 0.4 * first and len(loss) >= 2 * _WINDOW:
        evidence = f"The loss had come down to {best:.3g}, and has gone back up to {recent:.3g}."
    if evidence:
        yield Finding(
            "rate_too_high",
            "The learning rate is too high",
            f"{evidence} Steps at rate {rates[-1]:.3g} overshoot.",
            "reset, and train at a tenth of the rate.",
        )


def _rate_too_low(snapshot: "Snapshot") -> Iterator[Finding]:
    loss, ratios = snapshot.history.loss, snapshot.updates.values()
    if len(loss) < 2 * _WINDOW or not ratios:
        return
    first, recent = loss[:_WINDOW].mean(), loss[-_WINDOW:].mean()
    untrained = not (chance := _chance(snapshot)) or recent > chance / 2
    if untrained and recent > 0.95 * first and max(ratios) < 2e-4:
        yield Finding(
            "rate_too_low",
            "The learning rate is too low",
            f"In {len(loss):,} steps the loss has gone from {first:.3g} to {recent:.3g}. A step "
            f"changes no layer's weights by more than {max(ratios):.1e} of their size; about 1e-3 "
            "is usual.",
            "raise the rate tenfold, and again until the loss falls briskly.",
        )


def _chance(snapshot: "Snapshot") -> float | None:
    """The cross-entropy of an even guess."""
    if isinstance(snapshot._trainer.loss, nn.CrossEntropyLoss):
        return math.log(snapshot._places[-1].shape[0])
    return None


def _initial_loss(snapshot: "Snapshot") -> Iterator[Finding]:
    first = snapshot.history.loss[0] if snapshot.step else snapshot.loss
    if (chance := _chance(snapshot)) and 1.5 * chance + 0.5 < first < math.inf:
        yield Finding(
            "wrong_initial_loss",
            "The loss starts too high",
            f"It began at {first:.3g}, where an even guess scores ln {math.exp(chance):.0f} = "
            f"{chance:.3g}: the untrained network is sure of itself, and wrong.",
            "make the initial weights smaller, above all in the last layer.",
        )


def _dead_relus(snapshot: "Snapshot") -> Iterator[Finding]:
    dead = {name: share for name, share in snapshot.dead.items() if share >= 0.8}
    if dead and snapshot.examples >= 16:  # a few examples may leave a living unit off
        name = next(iter(dead))
        yield Finding(
            "dead_relus",
            f"The ReLUs of layer {name} are dead",
            f"{dead[name]:.0%} of its units gave zero for all {snapshot.examples} examples. No "
            "gradient passes through such a unit, so it cannot recover.",
            "reset with a lower rate, look for a large negative bias, or use nn.LeakyReLU.",
            name,
        )


def _saturated(snapshot: "Snapshot") -> Iterator[Finding]:
    for name, share in snapshot.saturated.items():
        if share >= 0.8 and name != snapshot._places[-1].name and not _has_learnt(snapshot):
            yield Finding(
                "saturated_units",
                f"Layer {name} is saturated",
                f"{share:.0%} of its outputs lie where the function is nearly flat, and so pass "
                "almost no gradient.",
                "make the weights before it smaller, or put a batch norm in front of it.",
                name,
            )
            return


def _has_learnt(snapshot: "Snapshot") -> bool:
    loss = snapshot.history.loss
    return len(loss) > 0 and loss[-_WINDOW:].mean() < 0.5 * min(
        loss[0], _chance(snapshot) or loss[0]
    )


def _gradient_flow(snapshot: "Snapshot") -> Iterator[Finding]:
    (name, early), (last, late) = (list(snapshot.flow.items())[end] for end in (0, -1))
    evidence = (
        f"The gradient has length {late:.2g} at layer {last}, and {early:.2g} by the time that it "
        f"is back at layer {name}."
    )
    if early < 1e-3 * late:
        yield Finding(
            "vanishing_gradients",
            "Gradients vanish on the way back",
            evidence,
            "use ReLU in place of sigmoids, larger initial weights, batch norm or residual paths.",
            name,
        )
    elif early > 300 * late > 0:
        yield Finding(
            "exploding_gradients",
            "Gradients explode on the way back",
            evidence,
            "use smaller initial weights or batch norm, or set the optimiser's max_grad_norm.",
            name,
        )


def _float16_range(snapshot: "Snapshot") -> Iterator[Finding]:
    if snapshot.precision != "float16":
        return
    lost = {n: snapshot.exponents[n].underflow("float16", by_size=True) for n in snapshot.flow}
    name = max(lost, key=lost.__getitem__)
    if lost[name] > 0.25:
        yield Finding(
            "underflow",
            "Gradients underflow in float16",
            f"At layer {name}, {snapshot.exponents[name].underflow('float16'):.0%} of the "
            f"gradients are below 3e-8 at a loss scale of {snapshot.loss_scale:g}, and "
            "become zero.",
            'raise the loss scale, set loss_scale="dynamic", or train in bfloat16.',
            name,
        )
    skipped = snapshot.history.skipped[-2 * _WINDOW :]
    if len(skipped) >= _WINDOW and skipped[-_WINDOW // 2 :].all():
        yield Finding(
            "overflow",
            "Gradients overflow in float16",
            f"{skipped.sum():.0f} of the last {len(skipped)} steps were skipped: at a loss scale "
            f"of {snapshot.loss_scale:g}, gradients pass 65,504.",
            'lower the loss scale, or set loss_scale="dynamic".',
        )


def _overfitting(snapshot: "Snapshot") -> Iterator[Finding]:
    history = snapshot.history
    if not history.evaluations:
        return
    test = history.evaluations[-1]
    if test.step < max(3 * snapshot._trainer.steps_per_epoch, 2 * _WINDOW):
        return  # it cannot have learnt by heart what it has hardly seen
    window = slice(test.step - _WINDOW, test.step)
    loss, accuracy = history.loss[window].mean(), history.accuracy[window].mean()
    if test.loss > 3 * loss and not accuracy - test.accuracy < 0.12:
        evidence = f"The loss is {loss:.3g} on the training images but {test.loss:.3g} on the test"
        scores = f": it gets {accuracy:.0%} and {test.accuracy:.0%} of them right"
        yield Finding(
            "overfitting",
            "The network is overfitting",
            f"{evidence} images{scores * math.isfinite(accuracy)}.",
            "use more images, augmentation, weight decay or dropout; or stop earlier.",
        )


_RULES: tuple[Callable[["Snapshot"], Iterator[Finding]], ...] = (
    _not_finite,
    _rate_too_high,
    _float16_range,
    _dead_relus,
    _saturated,
    _gradient_flow,
    _initial_loss,
    _rate_too_low,
    _overfitting,
)

# What a cause makes look wrong besides. Naming that too would send the reader the wrong way.
_SLOW = ("vanishing_gradients", "rate_too_low")
_EXPLAINS = {
    "not_finite": (*_SLOW, "exploding_gradients", "dead_relus", "underflow"),
    "rate_too_high": (*_SLOW, "exploding_gradients"),
    "underflow": _SLOW,
    "overflow": (*_SLOW, "exploding_gradients"),
    "dead_relus": _SLOW,
    "saturated_units": ("rate_too_low",),
    "vanishing_gradients": ("rate_too_low",),
    "exploding_gradients": ("rate_too_low",),
}
