"""The trainer: a model, its data and its settings, and the loop that joins them."""

import contextlib
import math
import sys
import time
from collections.abc import Iterator
from typing import Any

import numpy as np
from tqdm import tqdm

from dnnkit import backend, nn, optim
from dnnkit._util.checks import checked, whole
from dnnkit._util.files import File
from dnnkit._util.units import ceil_div
from dnnkit.backend import Array, devices, dtypes
from dnnkit.datasets import Augment, Dataset, Split
from dnnkit.datasets.batches import Batches
from dnnkit.kernels import threads, workspace
from dnnkit.optim.fused import LONGEST_BURST
from dnnkit.optim.scaling import LossScale
from dnnkit.optim.schedules import Schedule
from dnnkit.plan import Plan
from dnnkit.training import evaluation, failures, state
from dnnkit.training.checkpoints import checkpoint
from dnnkit.training.checkpoints.autosave import Autosave
from dnnkit.training.history import History, Score
from dnnkit.training.inspection.snapshot import Snapshot, example
from dnnkit.training.objective import Objective
from dnnkit.training.state import State
from dnnkit.training.step import Stepper, settings_of


class Trainer:
    """Trains a model in place. Settings may be changed between steps, and take effect at the next.

    >>> import dnnkit as dk
    >>> trainer = dk.Trainer(dk.models.lenet(), dk.datasets.mnist_sample(), deterministic=True)
    >>> len(trainer.fit(steps=3, progress=False).loss)
    3

    Args:
        optimizer: by default, SGD at rate 0.05 with momentum 0.9.
        loss: by default cross-entropy; or mean squared error, if the output is an image's size.
        target: what the loss compares the output with: "labels", "one_hot", or "images" (pixels
            from 0 to 1). "auto" goes by the loss and the output's shape.
        schedule: a function from the epoch to a multiple of the optimiser's rate.
        precision: the format of activations. With a half format, weights stay in float32.
        loss_scale: a number, "dynamic", or "auto": dynamic for float16, and otherwise 1.
        seed: fixes shuffling, augmentation and dropout. `dk.seed` fixes the initial weights.
        deterministic: choose algorithms by rule, and use one CPU thread, so runs repeat exactly.
        compile: False runs the plain layers one by one, in the model's own layout.
    """

    def __init__(
        self,
        model: nn.Layer,
        data: Dataset,
        optimizer: optim.Optimizer | None = None,
        *,
        loss: nn.Loss | None = None,
        target: str = "auto",
        schedule: Schedule | None = None,
        augment: Augment | None = None,
        batch_size: int = 128,
        device: str = "auto",
        precision: Any = "float32",
        loss_scale: float | str = "auto",
        seed: int = 0,
        deterministic: bool = False,
        compile: bool = True,
    ) -> None:
        optimizer = optim.SGD(lr=0.05, momentum=0.9) if optimizer is None else optimizer
        failures.check_kinds(model=model, optimizer=optimizer, augment=augment)
        self.model, self.data, self.history = model, data, History()
        self.optimizer = optimizer
        self.schedule, self.augment = schedule, augment
        self.seed, self.deterministic, self.compile = whole("seed", seed, 0), deterministic, compile
        self._batch_size: int
        self._step_seconds, self._autosave = math.inf, Autosave()

        model.to(devices.resolve(device), precision)
        self.loss_scale = loss_scale
        self.batch_size = batch_size
        self._objective = Objective(loss, target, failures.output_shape(model, data), data)
        failures.check_trainable(model)
        self._check_settings()

    # ---- Settings

    @property
    def data(self) -> Dataset:
        return self._data

    @data.setter
    def data(self, value: Dataset) -> None:
        failures.check_kinds(data=value)
        with backend.lock:  # the compiled step and the batches on the device are of the old data
            self._data = value
            self._stepper: Stepper | None = None
            self._resident: dict[tuple[Split, str], Batches] = {}

    @property
    def device(self) -> str:
        """Where training runs, "cpu" or "cuda". It follows the model."""
        return self.model.device

    @property
    def precision(self) -> str:
        return self.model.dtype.name

    @precision.setter
    def precision(self, value: Any) -> None:
        with backend.lock:
            self.model.to(dtype=dtypes.resolve(value))
            self._follow_precision()

    def _follow_precision(self) -> None:
        """A new precision, whether set here or on the model, starts the loss scale afresh."""
        if self._scaled_for != self.precision:
            self.loss_scale = self._scale_setting

    @property
    def lr(self) -> float:
        """The optimiser's learning rate, before the schedule multiplies it."""
        return self.optimizer.lr

    @lr.setter
    def lr(self, value: float) -> None:
        self.optimizer.lr = value

    @property
    def loss_scale(self) -> float:
        """What the loss is multiplied by at present."""
        return self._scale.value

    @loss_scale.setter
    def loss_scale(self, setting: float | str) -> None:
        with backend.lock:
            self._scale = LossScale.of(setting, self.precision == "float16")
            self._scale_setting, self._scaled_for = setting, self.precision

    @property
    def loss_scale_setting(self) -> float | str:
        """What `loss_scale` was set to: a number, "dynamic" or "auto"."""
        return self._scale_setting

    @property
    def batch_size(self) -> int:
        """At most the number of training images. An epoch's last batch takes what is left."""
        return self._batch_size

    @batch_size.setter
    def batch_size(self, value: int) -> None:
        size = min(whole("batch_size", value), len(self.data.train))
        if self.step and size != self._batch_size:
            raise ValueError("batch_size is fixed after the first step; make a new Trainer")
        self._batch_size = size

    @property
    def loss(self) -> nn.Loss:
        return self._objective.loss

    @property
    def classifies(self) -> bool:
        """Whether the model's outputs are scores for classes, so that it has an accuracy."""
        return self._objective.classifies

    # ---- Training

    @property
    def step(self) -> int:
        """How many steps have been taken."""
        return len(self.history)

    @property
    def steps_per_epoch(self) -> int:
        return ceil_div(len(self.data.train), self.batch_size)

    @property
    def epoch(self) -> float:
        """How many epochs have been trained, with the fraction of this one."""
        return self.step / self.steps_per_epoch

    def fit(
        self,
        epochs: float | None = None,
        *,
        steps: int | None = None,
        evaluate: bool | None = None,
        progress: bool = True,
    ) -> History:
        """Train for this many more epochs (one, by default) or steps.

        With `evaluate`, each epoch ends with a test; that is the default unless `steps` are given.
        """
        goal = self.step + self.steps_for(epochs, steps)
        bar = tqdm(
            desc=devices.describe(self.device),
            total=goal - self.step,
            unit="step",
            file=sys.stdout,
            disable=not progress,
        )
        with bar:
            while self.step < goal:
                bar.update(self._burst(goal - self.step, seconds=0.1))
                epoch_is_over = self.step % self.steps_per_epoch == 0
                if epoch_is_over and (steps is None if evaluate is None else evaluate):
                    self.evaluate()
                if progress:
                    bar.set_postfix_str(self._status(), refresh=False)
        self._autosave.after_steps(self, finished=True)
        return self.history

    def advance(self, steps: int = 1) -> int:
        """Take at most this many steps, for about 20 ms, and say how many. For your own loops."""
        return self._burst(whole("steps", steps), seconds=0.02)

    def _burst(self, most: int, seconds: float) -> int:
        """Steps of one batch size within one epoch, between which the host has nothing to say."""
        with self._working() as stepper:
            if not stepper.sizes_run:  # freezing a layer makes a new stepper
                failures.check_trainable(self.model)
            first, (epoch, place) = self.step, divmod(self.step, self.steps_per_epoch)
            left = len(self.data.train) - place * self.batch_size
            size = min(left, self.batch_size)
            count = min(most, left // size, LONGEST_BURST, 1 + int(seconds / self._step_seconds))
            rates = [self.lr_at(step) for step in range(first, first + count)]
            stepper.batches.shuffle(self.seed, epoch, self.augment or Augment())

            steady, began = size in stepper.sizes_run, time.perf_counter()
            stepper.run(size, rates, self._scale, self.history)
            if self.step < first + count:
                raise failures.not_finite(self)
            if steady and size == self.batch_size:
                self._step_seconds = (time.perf_counter() - began) / count
        self._autosave.after_steps(self)
        return count

    def lr_at(self, step: int) -> float:
        """The learning rate after this many steps: `lr` times the schedule's value."""
        if self.schedule is None:
            return self.optimizer.lr
        factor = self.schedule(step / self.steps_per_epoch)
        return self.optimizer.lr * checked("the schedule's value", factor)

    def steps_for(self, epochs: float | None, steps: int | None) -> int:
        """The number of steps that `fit` takes for these arguments."""
        if steps is None:
            return round(checked("epochs", 1 if epochs is None else epochs) * self.steps_per_epoch)
        if epochs is not None:
            raise ValueError(f"give epochs or steps, not both: {epochs=}, {steps=}")
        return whole("steps", steps, least=0)

    def _status(self) -> str:
        text = f"epoch {self.epoch:.1f}, loss {self.history.loss[-20:].mean():.3f}"
        for score in self.history.evaluations[-1:]:
            classifies = self._objective.classifies
            text += f", test {score.accuracy:.2%}" if classifies else f", test {score.loss:.3f}"
        return text

    # ---- Looking at the model

    def evaluate(self) -> evaluation.Evaluation:
        """Test the model on `data.test`, and note the result in the history."""
        with self._working() as stepper:
            result = evaluation.evaluate(stepper, self._batches(self.data.test))
            self.history._score(Score(self.step, result.loss, result.accuracy))
        return result

    def predict(self, images: Array | Split) -> np.ndarray:
        """The model's outputs for raw images, scaled as in training. `argmax(1)` gives classes."""
        batch = self.data.convert(images if isinstance(images, Split) else backend.to_numpy(images))
        with self._working() as stepper:
            split = Split(batch, np.zeros(len(batch), np.int64))
            outputs = evaluation.outputs_for(stepper, Batches(split, self.data, self.device))
            return backend.to_numpy(outputs)

    def probe(self, *, examples: int | None = None, image: int | None = None) -> Snapshot:
        """Rehearse the next step, changing nothing: activations, gradients and a diagnosis.

        It takes the whole batch, or its first `examples`. Test image number `image` goes first.
        """
        guest = None if image is None else example(self.data.test, image)
        with self._working():
            return Snapshot(self, examples, guest)._settle()

    @property
    def plan(self) -> Plan:
        """The compiled plan that trains on a full batch."""
        with self._working() as stepper:
            return stepper.plan(self.batch_size, True)

    def __repr__(self) -> str:
        where = f"{self.device} ({devices.describe(self.device)})"
        return (
            f"<Trainer at step {self.step:,} of {self.data.name}: {self.optimizer!r}, batch "
            f"{self.batch_size}, {self.precision} on {where}>"
        )

    # ---- Going back

    def state(self) -> State:
        """A copy of everything that the rest of the run depends on."""
        with backend.lock:
            return state.capture(self)

    def load_state(self, saved: State, *, settings: bool = True) -> None:
        """Return to a state. `settings=False` keeps the present rate, precision and so on."""
        failures.check_kinds(saved=saved)
        with backend.lock:
            state.load(self, saved, settings)

    def save(self, path: File) -> None:
        """Write the state as a safetensors file. An earlier one is replaced whole or not at all."""
        with backend.lock:
            checkpoint.save(self, path)
            self._autosave.claim(path)

    def restore(self, path: File, *, settings: bool = True) -> None:
        """`load_state` from a file of the same model and data. If it cannot be, nothing changes."""
        with backend.lock:
            checkpoint.restore(self, path, settings)
            self._autosave.claim(path)

    def autosave(self, path: File | None, *, seconds: float = 30) -> None:
        """Save this often while training, and at the end of each `fit`. None switches it off."""
        self._autosave.start(path, seconds)

    def autosave_now(self) -> None:
        """Save to the autosave file, if autosave is on. A failure sets `autosave_error`."""
        self._autosave.after_steps(self, finished=True)

    @property
    def autosave_error(self) -> Exception | None:
        """Why the last autosave failed, or None if it worked."""
        return self._autosave.error

    def __getstate__(self) -> dict[str, Any]:
        """A copy compiles afresh and has no autosave, but keeps what the optimiser remembers."""
        fresh: dict[str, Any] = {"_stepper": None, "_resident": {}, "_autosave": Autosave()}
        return vars(self) | fresh | {"memory": self.optimizer._memory(self.model)}

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        memory = attributes.pop("memory")
        vars(self).update(attributes)
        vars(self.optimizer._memory(self.model)).update(vars(memory))

    # ---- Memory

    def release(self) -> None:
        """Give back the memory of the plans and of the data's copy. Both return when needed."""
        with backend.lock:
            self._stepper, self._resident = None, {}
            workspace.release()
            devices.release_memory(self.device)

    def __del__(self) -> None:
        """A dropped trainer frees its GPU memory too, unless that could disturb another's step."""
        on_gpu = any(device == "cuda" for _, device in getattr(self, "_resident", ()))
        if on_gpu and not (sys.is_finalizing() or backend.lock.is_wanted):
            self.release()

    def _batches(self, split: Split) -> Batches:
        if (split, self.device) not in self._resident:
            self._resident[split, self.device] = Batches(split, self.data, self.device)
        return self._resident[split, self.device]

    def _check_settings(self) -> None:
        failures.check_kinds(optimizer=self.optimizer, augment=self.augment)
        if self.schedule is not None and not callable(self.schedule):
            raise TypeError(f"schedule must be a function of the epoch, not {self.schedule!r}")
        whole("seed", self.seed, 0)
        (self.augment or Augment())._check(self.data.train.images.shape[2:])
        failures.check_last_batch(self)

    @contextlib.contextmanager
    def _working(self) -> Iterator[Stepper]:
        """The lock, a stepper for the present settings, and a clear word if memory runs out."""
        # Sums round differently with each number of threads, so a deterministic run has one.
        alone = self.deterministic and self.device == "cpu"
        with threads.at_most(1) if alone else backend.lock:
            batches = self._batches(self.data.train)
            try:
                if self._stepper is None or self._stepper.built_from != settings_of(self):
                    self._check_settings()
                    self._follow_precision()
                    self._stepper, self._step_seconds = None, math.inf
                    self._stepper = Stepper(self, batches)
                yield self._stepper
            except MemoryError as error:
                raise failures.out_of_memory(self, error) from None
