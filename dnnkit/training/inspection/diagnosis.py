"""Say in plain words what is wrong with a run. Each check is one function, with its threshold.

The thresholds are rules of thumb, set so that no check fires on a healthy run of a built-in model.
"""

import html
import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from dnnkit import nn
from dnnkit.training.history import History
from dnnkit.training.inspection.statistics import Exponents, Statistics

_WINDOW = 20  # the number of steps over which a noisy loss is averaged


@dataclass(frozen=True)
class Measurements:
    """What the checks read: the run so far, and one forward and backward pass on the next batch."""

    history: History
    steps_per_epoch: int
    base_lr: float  # the optimiser's rate, before the schedule multiplies it
    lr: float  # the rate of the next step
    precision: str
    loss_scale: float
    skips_overflow: bool  # whether a step whose gradients overflow is skipped, with no error
    loss_function: nn.Loss
    last_layer: nn.Layer
    class_sizes: Mapping[str, int]  # training examples by class; empty unless the model classifies
    inputs: Mapping[str, Sequence[str]]  # the names of each layer's inputs, in the order of forward

    # The rest comes from the pass. `Snapshot` describes the values of the same names.
    loss: float
    outputs: np.ndarray  # the model's, (examples, ...)
    activations: Mapping[str, Statistics]
    gradients: Mapping[str, Statistics]
    weight_gradients: Mapping[str, Statistics]
    flow: Mapping[str, float]
    updates: Mapping[str, float]
    dead: Mapping[str, float]
    saturated: Mapping[str, float]
    exponents: Mapping[str, Exponents]  # read only if the precision is float16


@dataclass(frozen=True)
class Finding:
    """One problem. `name` is for programs, such as "rate_too_high". `layer` is where it appears."""

    name: str
    title: str
    evidence: str
    advice: str
    layer: str | None = None

    def __str__(self) -> str:
        return f"{self.title}. {self.evidence} Try this: {self.advice}"


class Diagnosis(Sequence[Finding]):
    """A sequence of findings, with the most serious first."""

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


def diagnose(run: Measurements) -> Diagnosis:
    """Run every check, and return the findings that are not just a symptom of another finding."""
    found = {finding.name: finding for check in _CHECKS for finding in check(run)}
    symptoms = {symptom for cause in found for symptom in _SYMPTOMS.get(cause, ())}
    return Diagnosis([finding for name, finding in found.items() if name not in symptoms])


def check_finite(run: Measurements) -> Iterator[Finding]:
    def finding(layer: str | None, source: str, evidence: str, advice: str) -> Finding:
        title = f"The first NaN or infinity comes from {source}"
        return Finding("not_finite", title, evidence, advice, layer)

    for name, output in run.activations.items():
        if output.not_finite:
            inputs = [run.activations[source] for source in run.inputs[name]]
            largest = max((max(-x.low, x.high) for x in inputs), default=0)
            yield finding(
                name,
                f"the forward pass of layer {name}",
                f"{output.not_finite:,} of its {output.count:,} outputs are not finite. All its "
                f"inputs are finite, and the largest has size {largest:.3g}.",
                "if those inputs or the layer's weights are huge, lower the learning rate. If not, "
                "look in its forward for a log, root, exp or division.",
            )
            return
    norms = (g.rms * math.sqrt(g.count) for g in run.weight_gradients.values())
    norm = run.loss_scale * math.hypot(*norms)
    if not math.isfinite(run.loss):
        yield finding(
            None,
            "the loss",
            f"Every layer's output is finite, but the loss is {run.loss}.",
            "check that the outputs are in the range that the loss expects, and lower the rate.",
        )
    elif not run.skips_overflow and (layer := _first_non_finite_backward(run)):
        yield finding(
            layer,
            f"the backward pass of layer {layer}",
            "The loss and the gradient that the layer receives are finite, but a gradient that it "
            "computes is not.",
            "look in its backward for a division by zero; or, if the gradients are huge, lower "
            "the learning rate or the loss scale.",
        )
    elif norm > 1.8e19 and run.precision != "float64":
        yield finding(
            None,
            "the gradient norm",
            f"Every gradient is finite, but their norm is {norm:.3g}, and its square is too large "
            "for float32.",
            "lower the learning rate or the loss scale.",
        )


def _first_non_finite_backward(run: Measurements) -> str | None:
    """The layer nearest to the loss that computes a gradient that is not finite."""
    model_input, *layers = run.inputs
    for layer in reversed(layers):
        results = [g for name, g in run.weight_gradients.items() if name.startswith(f"{layer}.")]
        results += [run.gradients[name] for name in run.inputs[layer] if name != model_input]
        if any(result.not_finite for result in results):
            return layer
    return None


def check_loss_input(run: Measurements) -> Iterator[Finding]:
    """These losses apply a softmax or a sigmoid themselves, so they need unbounded scores."""
    if not isinstance(run.loss_function, nn.CrossEntropyLoss | nn.BCEWithLogitsLoss):
        return
    y = run.outputs
    own_softmax = 0 <= y.min() < y.max() <= 1 and np.allclose(y.sum(axis=1), 1, atol=0.01)
    if own_softmax or isinstance(run.last_layer, nn.Softmax | nn.Sigmoid | nn.Tanh):
        applied = "softmax" if own_softmax else type(run.last_layer).__name__.lower()
        included = "softmax" if isinstance(run.loss_function, nn.CrossEntropyLoss) else "sigmoid"
        yield Finding(
            "activation_before_loss",
            f"The {applied} is applied twice"
            if applied == included
            else f"A {applied} is applied before the {included} of the loss",
            f"The model ends with a {applied}, and {type(run.loss_function).__name__} applies its "
            f"own {included}. Its inputs are then never larger than 1, so the loss cannot come "
            "near 0, and learning is slow.",
            f"remove the {applied} from the end of the model.",
            list(run.inputs)[-1],
        )


def check_rate_too_high(run: Measurements) -> Iterator[Finding]:
    rates, norms = run.history.lr, run.history.gradient_norm
    if not len(rates) or run.history.loss[0] <= 0:  # the thresholds are multiples of the first loss
        return
    loss = np.append(run.history.loss, run.loss) if math.isfinite(run.loss) else run.history.loss
    first = max(loss[0], _chance_loss(run) or 0)  # a pretrained model begins with a tiny loss
    recent, peak = np.median(loss[-_WINDOW:]), int(loss.argmax())
    best = loss[: len(loss) // _WINDOW * _WINDOW].reshape(-1, _WINDOW).mean(1).min(initial=first)
    rate_at_peak = rates[max(peak - _WINDOW, 0) : peak + 1].max()
    limit = 2 if len(loss) - peak > 3 * _WINDOW else 10  # a run may recover from a small spike
    untrained = recent > 0.9 * first
    stuck = untrained and loss[peak] > limit * first and run.lr >= 0.5 * rate_at_peak
    sizes = np.where(np.isfinite(norms), rates * norms, 0)  # initial weights have a norm of 1 to 10

    if stuck or loss[-1] > 10 * first:
        rate = rate_at_peak
        evidence = f"The loss began at {loss[0]:.3g} and reached {loss[peak]:.3g} at step "
        evidence += f"{peak + 1:,}. On the next batch it is {run.loss:.3g}."
    elif not math.isfinite(run.loss) and sizes[-1] > 100:
        rate = rates[-1]
        evidence = f"Rate times gradient norm was {sizes[-1]:.3g} in the last step."
    elif untrained and sizes.max() > 2 and any(check_dead_relus(run)):
        rate = rates[sizes.argmax()]
        evidence = f"Rate times gradient norm reached {sizes.max():.3g} at step "
        evidence += f"{sizes.argmax() + 1:,}, and most units of a ReLU are now dead."
    elif recent > best + 0.4 * first and len(loss) >= 2 * _WINDOW:
        rate = rates[-_WINDOW:].max()
        evidence = f"The loss had fallen to {best:.3g}, but its median over the last {_WINDOW} "
        evidence += f"steps is {recent:.3g}."
    else:
        return
    yield Finding(
        "rate_too_high",
        "The learning rate is too high",
        f"{evidence} Steps at rate {rate:.3g} are too large.",
        "reset, and train at a tenth of that rate.",
    )


def check_rate_zero(run: Measurements) -> Iterator[Finding]:
    # A schedule may begin or end at 0. That is a problem only if training goes on at that rate.
    if run.lr == 0 and (run.base_lr == 0 or (run.history.lr[-1:] == 0).any()):
        source = "The schedule multiplies the rate by 0, so a" if run.base_lr else "A"
        yield Finding(
            "rate_zero",
            "The learning rate is 0",
            f"{source} step does not change the weights.",
            "remove the schedule, or use a longer one." if run.base_lr else "set a rate above 0.",
        )


def check_rate_too_low(run: Measurements) -> Iterator[Finding]:
    loss, ratios = run.history.loss, run.updates.values()
    if len(loss) < 2 * _WINDOW or not ratios:
        return
    first, recent = loss[:_WINDOW].mean(), loss[-_WINDOW:].mean()
    untrained = not (chance := _chance_loss(run)) or recent > chance / 2
    if untrained and recent > 0.95 * first and max(ratios) < 2e-4:
        yield Finding(
            "rate_too_low",
            "The learning rate is too low",
            f"In {len(loss):,} steps the mean loss has gone from {first:.3g} to {recent:.3g}. A "
            f"step changes no layer's weights by more than {max(ratios):.1e} of their size; about "
            "1e-3 is usual.",
            "multiply the rate by 10, and repeat until the loss falls quickly.",
        )


def _chance_loss(run: Measurements) -> float | None:
    """The cross-entropy of giving every class the same probability. None for another loss."""
    if isinstance(run.loss_function, nn.CrossEntropyLoss):
        return math.log(run.outputs.shape[1])
    return None


def check_initial_loss(run: Measurements) -> Iterator[Finding]:
    first = run.history.loss[0] if len(run.history) else run.loss
    if (chance := _chance_loss(run)) and 1.5 * chance + 0.5 < first < math.inf:
        yield Finding(
            "wrong_initial_loss",
            "The loss starts too high",
            f"It began at {first:.3g}, but equal probabilities give ln {math.exp(chance):.0f} = "
            f"{chance:.3g}. The untrained network gives high probabilities to wrong classes.",
            "make the initial weights smaller, especially in the last layer.",
        )


def check_dead_relus(run: Measurements) -> Iterator[Finding]:
    dead = [name for name, fraction in run.dead.items() if fraction >= 0.8]
    if dead and len(run.outputs) >= 16:  # a working unit may be zero for a few examples
        yield Finding(
            "dead_relus",
            f"The ReLUs of layer {dead[0]} are dead",
            f"{run.dead[dead[0]]:.0%} of its units gave zero for all {len(run.outputs)} examples. "
            "No gradient passes through such a unit, so it cannot recover.",
            "reset with a lower rate, look for a large negative bias, or use nn.LeakyReLU.",
            dead[0],
        )


def check_saturation(run: Measurements) -> Iterator[Finding]:
    loss, hidden = run.history.loss, list(run.inputs)[:-1]
    if len(loss) and loss[-_WINDOW:].mean() < 0.5 * min(loss[0], _chance_loss(run) or loss[0]):
        return  # saturation is normal in a network that has learnt
    if flat := [name for name in hidden if run.saturated.get(name, 0) >= 0.8]:
        yield Finding(
            "saturated_units",
            f"Layer {flat[0]} is saturated",
            f"{run.saturated[flat[0]]:.0%} of its outputs lie where the function is nearly flat, "
            "so almost no gradient passes.",
            "make the weights before it smaller, or put a batch norm before it.",
            flat[0],
        )


def check_gradient_flow(run: Measurements) -> Iterator[Finding]:
    layers = list(run.flow)
    first, last = layers[0], layers[-1]
    early, late = run.flow[first], run.flow[last]
    evidence = f"The gradient has norm {late:.2g} at layer {last}, but {early:.2g} at {first}."
    if early < 1e-3 * late:
        yield Finding(
            "vanishing_gradients",
            "Gradients vanish in the backward pass",
            evidence,
            "use ReLU in place of sigmoids, larger initial weights, batch norm or residual paths.",
            first,
        )
    elif early > 300 * late > 0:
        yield Finding(
            "exploding_gradients",
            "Gradients explode in the backward pass",
            evidence,
            "use smaller initial weights or batch norm, or set the optimiser's max_grad_norm.",
            first,
        )


def check_float16_range(run: Measurements) -> Iterator[Finding]:
    if run.precision != "float16":
        return
    lost = {name: run.exponents[name].underflow("float16", by_size=True) for name in run.flow}
    name = max(lost, key=lost.__getitem__)
    if lost[name] > 0.25:
        yield Finding(
            "underflow",
            "Gradients underflow in float16",
            f"At layer {name}, {run.exponents[name].underflow('float16'):.0%} of the gradients "
            f"are below 3e-8 at a loss scale of {run.loss_scale:g}, and become zero.",
            'raise the loss scale, set loss_scale="dynamic", or train in bfloat16.',
            name,
        )
    skipped = run.history.skipped[-2 * _WINDOW :]
    if len(skipped) >= _WINDOW and skipped[-_WINDOW // 2 :].all():
        yield Finding(
            "overflow",
            "Gradients overflow in float16",
            f"{skipped.sum():.0f} of the last {len(skipped)} steps were skipped: at a loss scale "
            f"of {run.loss_scale:g}, some gradients are above 65,504.",
            'lower the loss scale, or set loss_scale="dynamic".',
        )


def check_baseline(run: Measurements) -> Iterator[Finding]:
    """Compare the accuracy with that of always answering the most common class."""
    sizes, steps = np.array(list(run.class_sizes.values())), len(run.history)
    if np.count_nonzero(sizes) < 2 or steps < 2 * _WINDOW:
        return
    common, baseline = sizes.argmax(), sizes.max() / sizes.sum()
    accuracy = run.history.accuracy[-_WINDOW:].mean()
    noise = math.sqrt(baseline * (1 - baseline) * run.steps_per_epoch / sizes.sum() / _WINDOW)
    if accuracy > baseline + 3 * noise or accuracy == 1:
        return
    evidence = (
        f"Its accuracy over the last {_WINDOW} steps is {accuracy:.1%}. Always answering "
        f"{list(run.class_sizes)[common]!r} gives {baseline:.1%}."
    )
    unbalanced = sizes.max() > 1.5 * sizes[sizes > 0].min()
    if unbalanced and len(run.outputs) >= 16 and (run.outputs.argmax(axis=1) == common).all():
        yield Finding(
            "majority_class",
            "The network answers only the most common class",
            f"It did so for all {len(run.outputs)} examples of the next batch. {evidence}",
            "train for longer, and use about the same number of examples of each class.",
        )
    elif steps >= 10 * _WINDOW:  # a healthy run may be slow to start
        yield Finding(
            "not_learning",
            "The network is no better than a constant answer",
            evidence,
            "check that each image has the right label, check your own layers with dk.check, "
            "and try a tenth of the rate and ten times the rate.",
        )


def check_overfitting(run: Measurements) -> Iterator[Finding]:
    if not run.history.evaluations:
        return
    test = run.history.evaluations[-1]
    if test.step < max(3 * run.steps_per_epoch, 2 * _WINDOW):
        return  # it is too early for the network to have memorised the training set
    window = slice(test.step - _WINDOW, test.step)
    loss, accuracy = run.history.loss[window].mean(), run.history.accuracy[window].mean()
    if test.loss > 3 * loss and not accuracy - test.accuracy < 0.12:
        scores = f" The accuracies were {accuracy:.0%} and {test.accuracy:.0%}."
        yield Finding(
            "overfitting",
            "The network is overfitting",
            f"At step {test.step:,}, the loss was {loss:.3g} on the training images but "
            f"{test.loss:.3g} on the test images.{scores if run.class_sizes else ''}",
            "use more images, augmentation, weight decay or dropout; or stop earlier.",
        )


_CHECKS = (
    check_finite,
    check_rate_too_high,
    check_rate_zero,
    check_loss_input,
    check_float16_range,
    check_dead_relus,
    check_saturation,
    check_gradient_flow,
    check_initial_loss,
    check_rate_too_low,
    check_baseline,
    check_overfitting,
)

# The findings that each cause also produces. They are left out, because their advice would mislead.
_NO_PROGRESS = ("majority_class", "not_learning")
_SLOW = ("rate_too_low", *_NO_PROGRESS)
_SYMPTOMS = {
    "not_finite": (*_SLOW, "vanishing_gradients", "exploding_gradients", "dead_relus", "underflow"),
    "rate_too_high": (*_SLOW, "vanishing_gradients", "exploding_gradients"),
    "overflow": (*_SLOW, "vanishing_gradients", "exploding_gradients"),
    "underflow": (*_SLOW, "vanishing_gradients"),
    "dead_relus": (*_SLOW, "vanishing_gradients"),
    "rate_zero": _SLOW,
    "activation_before_loss": _SLOW,
    "saturated_units": _SLOW,
    "vanishing_gradients": _SLOW,
    "exploding_gradients": _SLOW,
    "rate_too_low": _NO_PROGRESS,
}
