"""What a network holds at one step: the arrays of a probe, and what can be read from them."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any, Self

import numpy as np

from dnnkit import backend, nn, tuning
from dnnkit._util.checks import whole
from dnnkit._util.tables import ShownAsTable, Table
from dnnkit._util.units import ceil_div, format_shape
from dnnkit.backend import Array, Shape
from dnnkit.backend.dtypes import FLOAT32
from dnnkit.datasets import Split
from dnnkit.nn.layer import trainable
from dnnkit.optim import Optimizer
from dnnkit.optim.scaling import LossScale
from dnnkit.training.history import History
from dnnkit.training.inspection import statistics
from dnnkit.training.inspection.diagnosis import Diagnosis, Measurements, diagnose
from dnnkit.training.inspection.probe import Probes
from dnnkit.training.inspection.statistics import Exponents, Histogram, Statistics
from dnnkit.training.state import copy_of

_FLAT = 0.975  # beyond this |tanh|, its slope is under 5% of the greatest; likewise a sigmoid's


class Arrays(Mapping[str, np.ndarray]):
    """Arrays by name. They stay on their device, and only what is asked for comes to the host."""

    def __init__(self, arrays: dict[str, Array], factor: float = 1.0) -> None:
        self._arrays, self._factor = arrays, factor

    def __getitem__(self, name: str) -> np.ndarray:
        return self.part(name, ...)

    def __contains__(self, name: object) -> bool:
        return name in self._arrays

    def __iter__(self) -> Iterator[str]:
        return iter(self._arrays)

    def __len__(self) -> int:
        return len(self._arrays)

    def __repr__(self) -> str:
        return f"<Arrays: {', '.join(self)}>"

    def shape(self, name: str) -> Shape:
        return self._arrays[name].shape

    def part(self, name: str, index: Any) -> np.ndarray:
        """`self[name][index]`, without fetching the rest."""
        with backend.lock:
            values = backend.to_numpy(self._arrays[name][index])
        return np.array(self._scaled(backend.widen(values)), order="C")

    @cached_property
    def statistics(self) -> dict[str, Statistics]:
        with backend.lock:
            return statistics.summarise({n: self._scaled(a) for n, a in self._arrays.items()})

    def histogram(self, name: str, bins: int = 40) -> Histogram:
        with backend.lock:
            return statistics.histogram(self._scaled(self._arrays[name]), bins)

    def exponents(self, name: str) -> Exponents:
        with backend.lock:
            return statistics.count_exponents({name: self._scaled(self._arrays[name])})[name]

    def _scaled(self, array: Array) -> Array:
        return array if self._factor == 1 else array * self._factor

    def _own(self) -> None:
        self._arrays = {name: array.copy() for name, array in self._arrays.items()}


@dataclass(frozen=True, eq=False)
class NormStatistics:
    """A batch norm's statistics by channel: this batch's, and the running averages, if any."""

    mean: np.ndarray
    variance: np.ndarray
    running_mean: np.ndarray | None
    running_var: np.ndarray | None


class Snapshot(ShownAsTable):
    """The next step's forward and backward pass, run on a copy. `Trainer.probe` makes one.

    Attributes:
        activations: each layer's output, after the "input".
        gradients: the gradient of each of those, as the step would hold it: that of the whole
            batch's mean loss, times `loss_scale`.
        weights, weight_gradients: by the names of `state_dict`, without the loss scale.
        choices: for each convolution and direction, what runs in training, once that has begun.
    """

    def __init__(
        self,
        probes: Probes,
        batch_number: int,
        history: History,
        loss_scale: LossScale,
        lr: float,
        choices: dict[str, dict[str, tuning.Choice]],
        examples: int | None,
        first: Split | None,
    ) -> None:
        """Much is computed only when it is read. Hold the lock until then, or until `complete`."""
        step = probes.step
        self._probes, self._step, self._batch = probes, step, (batch_number, first)
        self.step, self.history, self.choices, self.lr = len(history), history.copy(), choices, lr
        self.precision, self.loss_scale = step.model.dtype.name, loss_scale.value
        self._may_overflow = loss_scale.may_overflow
        self._steps_per_epoch = ceil_div(step.batches.count, step.batch_size)
        taken = batch_number % self._steps_per_epoch * step.batch_size
        batch = min(step.batch_size, step.batches.count - taken)
        self.examples = batch if examples is None else whole("examples", examples)
        self.examples = min(self.examples, step.batch_size)
        self._is_whole_batch = self.examples == batch
        self._scale = (
            self.loss_scale * self.examples / batch
        )  # as if it were part of the whole batch

        probe = probes.get(self.examples, step.model.dtype)
        self.places = probe.places
        self._result = probe.run(batch_number, first, self._scale)
        self.activations = Arrays(self._result.activations)
        self.gradients = Arrays(self._result.gradients)
        self.weights = Arrays({name: p.data for name, p in probe.parameters.items()})
        learning = {name: p.grad for name, p in probe.parameters.items() if not p.frozen}
        self.weight_gradients = Arrays(learning, 1 / self._scale)

    @cached_property
    def loss(self) -> float:
        return float(self._result.losses.mean())

    @cached_property
    def labels(self) -> np.ndarray:
        return backend.to_numpy(self._result.labels)

    @cached_property
    def flow(self) -> dict[str, float]:
        """For each layer with weights, the length of the gradient that reaches its output."""
        return {n: s.rms * math.sqrt(s.count) / self.loss_scale for n, s in self._arriving.items()}

    @cached_property
    def _arriving(self) -> dict[str, Statistics]:
        names = [place.name for place in self.places if place.layer and place.layer.parameters()]
        return statistics.summarise({name: self._result.gradients[name] for name in names})

    @cached_property
    def updates(self) -> dict[str, float]:
        """‖change‖ / ‖weights‖ in the next step, for each trained matrix or bank of filters.

        Part of a batch has too noisy a gradient, so then the last step's gradient is used.
        """
        parameters, optimizer = trainable(self._step.model), self._step.optimizer
        gradients, scale = self.weight_gradients._arrays, self._scale
        if self.step and not self._is_whole_batch:
            gradients, scale = {name: parameter.grad for name, parameter in parameters.items()}, 1
        names = [name for name, parameter in parameters.items() if len(parameter.shape) > 1]
        if not names or type(optimizer).step is not Optimizer.step:  # only `update` can be tried
            return {}
        trial, squares = copy_of(optimizer, self._step.model), []  # yours may count its calls
        with np.errstate(all="ignore"):
            factor = 1 / scale
            if optimizer.max_grad_norm:
                norm = math.sqrt(sum((g * g).sum() for g in gradients.values())) / scale
                factor *= optimizer.clip_factor(norm)
            for name in names:
                before, state = parameters[name].data, optimizer.state_of(parameters[name])
                after, slots = before.copy(), [slot.copy() for slot in state.slots]
                trial.update(after, gradients[name] * factor, self.lr, state.updates + 1, *slots)
                squares += [((after - before) ** 2).sum(), (before * before).sum()]
            change, size = statistics.fetch(squares).reshape(-1, 2).T
            return dict(zip(names, np.sqrt(change / size).tolist(), strict=True))

    @cached_property
    def dead(self) -> dict[str, float]:
        """For each ReLU, the fraction of its units or channels that no example switched on."""
        arrays = self._outputs_of(nn.ReLU)
        peaks = [y.max(axis=(0, *range(2, y.ndim))) for y in arrays.values()]
        return dict(zip(arrays, _fractions([peak <= 0 for peak in peaks]), strict=True))

    @cached_property
    def saturated(self) -> dict[str, float]:
        """For each sigmoid and tanh, the fraction of its outputs where it is nearly flat."""
        centred = {name: 2 * y - 1 for name, y in self._outputs_of(nn.Sigmoid).items()}
        centred |= self._outputs_of(nn.Tanh)
        return dict(
            zip(centred, _fractions([abs(y) > _FLAT for y in centred.values()]), strict=True)
        )

    @cached_property
    def batch_norms(self) -> dict[str, NormStatistics]:
        return {name: self._batch_norm(name) for name in self._result.batch_statistics}

    @cached_property
    def exponents(self) -> dict[str, Exponents]:
        """The sizes of each layer's gradients before rounding: float16 would hide what it loses."""
        result = self._result
        if self.precision == "float16":
            result = self._probes.get(self.examples, FLOAT32).run(*self._batch, self._scale)
        return statistics.count_exponents(dict(list(result.gradients.items())[1:]))

    @cached_property
    def saliency(self) -> np.ndarray:
        """(H, W): how much the first example's loss depends on each of its pixels."""
        return abs(self.gradients.part(self.places[0].name, 0)).max(axis=0) / self.loss_scale

    @cached_property
    def diagnosis(self) -> Diagnosis:
        """What is wrong with the run, in plain words. Empty if nothing is."""
        objective, data = self._step.objective, self._step.batches.data
        sizes = np.bincount(data.train.labels, minlength=len(data.classes)).tolist()
        class_sizes = dict(zip(data.classes, sizes, strict=True))
        measurements = Measurements(
            history=self.history,
            steps_per_epoch=self._steps_per_epoch,
            base_lr=self._step.optimizer.lr,
            lr=self.lr,
            precision=self.precision,
            loss_scale=self.loss_scale,
            skips_overflow=self._may_overflow,
            loss_function=objective.loss,
            last_layer=self.places[-1].layer,
            class_sizes=class_sizes if objective.classifies else {},
            inputs={place.name: place.inputs for place in self.places},
            loss=self.loss,
            outputs=self.activations[self.places[-1].name],
            activations=self.activations.statistics,
            gradients=self.gradients.statistics,
            weight_gradients=self.weight_gradients.statistics,
            flow=self.flow,
            updates=self.updates,
            dead=self.dead,
            saturated=self.saturated,
            exponents=self.exponents if self.precision == "float16" else {},
        )
        return diagnose(measurements)

    def _outputs_of(self, kind: type) -> dict[str, Array]:
        names = (place.name for place in self.places if isinstance(place.layer, kind))
        return {name: backend.widen(self._result.activations[name]) for name in names}

    def _batch_norm(self, name: str) -> NormStatistics:
        layer = next(place.layer for place in self.places if place.name == name)
        tracked = [layer.running_mean, layer.running_var] if layer.track_running_stats else []
        arrays = [*self._result.batch_statistics[name], *(buffer.data for buffer in tracked)]
        mean, invstd, *running = statistics.fetch([array.reshape(-1) for array in arrays])
        with np.errstate(all="ignore"):
            return NormStatistics(mean, invstd**-2 - layer.eps, *(running or (None, None)))

    def complete(self) -> Self:
        """Compute everything now, so that the snapshot is plain data and training can go on."""
        for name in ("loss", "labels", "flow", "updates", "dead", "saturated", "batch_norms"):
            getattr(self, name)
        _ = self.exponents, self.diagnosis
        self.weights._own()
        self.weight_gradients._own()
        del self._probes, self._step
        return self

    def _table(self) -> Table:
        header = ("layer", "output", "mean", "std", "gradient rms", "update ÷ weights", "idle")
        idle, rows = self.dead | self.saturated, []
        for place in self.places:
            name, output = place.name, self.activations.statistics[place.name]
            update = self.updates.get(f"{name}.weight")
            rows.append(
                (
                    *(name, format_shape(place.shape), f"{output.mean:.3g}", f"{output.std:.3g}"),
                    f"{self.gradients.statistics[name].rms / self.loss_scale:.1e}",
                    "" if update is None else f"{update:.1e}",
                    f"{idle[name]:.0%}" if name in idle else "",
                )
            )
        title = f"After {self.step:,} steps, on {self.examples} examples: loss {self.loss:.4g}"
        notes = [str(finding) for finding in self.diagnosis]
        return Table(title, header, rows, right=header[2:], notes=notes)


def _fractions(masks: list[Array]) -> list[float]:
    return statistics.fetch([mask.mean() for mask in masks]).tolist()


def example(split: Split, index: int) -> Split:
    """One example, as a split of its own."""
    if whole("image", index, least=0) >= len(split):
        raise ValueError(f"image must be below {len(split):,}, the number of them, not {index}")
    return Split(split.images[index : index + 1], split.labels[index : index + 1])
