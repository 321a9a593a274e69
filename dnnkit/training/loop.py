"""The training loop: it repeats the step of step.py, epoch after epoch.

Steps are taken in short series. During a series, other threads wait for `backend.lock`. Between
two series, the dashboard and a notebook's other cells can use the model.
trainer.py adds the constructor, checks, probes and checkpoints.
"""

import contextlib
import math
import sys
import time
import warnings
from collections.abc import Callable, Iterator
from typing import Any

from tqdm import tqdm

from dnnkit import backend, nn, optim
from dnnkit._util.checks import non_negative, whole
from dnnkit._util.progress import listener
from dnnkit._util.symbols import spelled_out
from dnnkit.backend import devices, random
from dnnkit.backend.locking import uninterrupted
from dnnkit.datasets import Augment, Dataset, Split
from dnnkit.datasets.batches import Batches
from dnnkit.nn.parameter import in_backward
from dnnkit.optim.scaling import LossScale
from dnnkit.optim.schedules import Schedule
from dnnkit.training import evaluation
from dnnkit.training.checkpoints.best import Best
from dnnkit.training.history import History, Score
from dnnkit.training.metrics import MAIN_METRIC, format_metric
from dnnkit.training.objective import Objective
from dnnkit.training.step import PlainStep


class Loop:
    """The part of `Trainer` that trains."""

    model: nn.Layer
    data: Dataset
    optimizer: optim.Optimizer
    schedule: Schedule | None
    augment: Augment | None
    batch_size: int  # at most the size of the training set; an epoch's last batch is what is left
    seed: int
    deterministic: bool
    compile: bool
    keep_best: bool
    patience: int | None
    history: History
    best: Best | None

    _objective: Objective
    _scale: LossScale
    _batch_offset: int = 0  # see `epoch`
    _offset_fraction: float = 0.0

    # trainer.py provides these.
    _cache: Any
    _autosave: Any
    autosave_now: Callable[..., None]
    _new_batches: Callable[..., Batches]
    _out_of_memory: Callable[..., MemoryError]

    # ---- Training

    def fit(
        self,
        epochs: float | None = None,
        *,
        steps: int | None = None,
        evaluate: bool | None = None,
        progress: bool = True,
    ) -> History:
        """Train for this many more epochs (one, by default) or steps.

        With `evaluate`, each epoch ends with an evaluation on the validation split, or on the test
        split if there is none. That is the default unless `steps` is given.
        """
        steps_left = self.steps_for(epochs, steps)
        if evaluate is None:
            evaluate = steps is None
        if self.patience and self.should_stop:
            advice = "to train further, set trainer.patience to a larger number or to None"
            warnings.warn(f"this run has stopped early; {advice}", stacklevel=2)
        device = devices.describe(self.model.device) if progress else ""
        bar = tqdm(
            desc=device, total=steps_left, unit="step", file=sys.stdout, disable=not progress
        )
        shown = listener.set(bar.set_postfix_str if progress else listener.get())
        try:
            while steps_left > 0 and not (self.patience and self.should_stop):
                taken = self._train(steps_left, seconds=0.2)
                steps_left -= taken
                if evaluate and self.batch_in_epoch == 0:  # an epoch has just ended
                    self.monitor()
                if progress:
                    bar.set_postfix_str(self._status(), refresh=False)
                    bar.update(taken)
            if self.keep_best:
                self.load_best()
            if progress:
                bar.set_postfix_str(self._status() + ", stopped early" * (steps_left > 0))
        finally:  # after an interrupt too
            listener.reset(shown)
            bar.close()
            if self._autosave:
                self.autosave_now()
        return self.history

    def advance(self, steps: int = 1) -> int:
        """Take at most this many steps, for about 30 ms. Returns how many were taken."""
        return self._train(whole("steps", steps), seconds=0.03)

    def _train(self, max_steps: int, seconds: float) -> int:
        """Take a series of steps, within one epoch and of one batch size. Returns how many."""
        with self._runner() as runner:
            if self.best and self.best.last:
                with uninterrupted():
                    self.best = self.best.unload(self.model)
            steps_done = len(self.history)
            first_batch = steps_done + self._batch_offset
            epoch, batch_in_epoch = divmod(first_batch, self.steps_per_epoch)
            runner.batches.shuffle(self.seed, epoch, self.augment)

            examples_left = runner.batches.count - batch_in_epoch * self.batch_size
            size = min(examples_left, self.batch_size)  # an epoch's last batch can be smaller
            steps_in_time = 1 + int(seconds / self._cache.seconds_per_step)
            count = min(max_steps, examples_left // size, steps_in_time, runner.most_steps)
            steps = range(steps_done, steps_done + count)
            lr_factors = [*map(self._schedule_at, steps)] if self.schedule else [1.0] * count

            began = time.perf_counter()
            runner.train(first_batch, size, lr_factors, self._scale, self.history)
            if len(self.history) < steps_done + count:
                raise FloatingPointError(
                    f"step {self.step + 1:,} gave a loss or a gradient that is not finite, and was "
                    "not taken; try a lower learning rate, or call trainer.probe() to see where it "
                    "begins"
                )
            if size == self.batch_size:
                self._cache.seconds_per_step = (time.perf_counter() - began) / count + 1e-9
        if (self.keep_best or self.patience) and self.batch_in_epoch == 0:
            self._compare_with_best()
        if self._autosave and self._autosave.is_due:
            self.autosave_now()
        return count

    # ---- Evaluating

    def evaluate(self, split: str = "test", *, tta: bool = False) -> evaluation.Evaluation:
        """Score the model on the "test", "validation" or "train" split.

        The history keeps the scores on the validation split, or on the test split if there is none.
        `tta` averages the outputs for shifted and mirrored images; that score is not kept.
        """
        examples = self.data.split(split)
        with self._runner() as step:
            is_shuffled = examples is self.data.train
            batches = self._new_batches(examples) if is_shuffled else self._batches(examples)
            result = evaluation.evaluate(step, batches, split, tta)
            if split == self.data.monitored and not tta and not (self.best and self.best.last):
                scores = (result.loss, result.accuracy, result.metric)
                self.history.add_score(Score(self.step, *scores, split))
        return result

    def monitor(self) -> Score:
        """The present step's point on the curves. It is computed if the history lacks it."""
        known = [(score.step, score.split) for score in self.history.evaluations[-1:]]
        if known != [(self.step, self.data.monitored)]:
            self.evaluate(self.data.monitored)
        return self.history.evaluations[-1]

    def _compare_with_best(self) -> None:
        with backend.lock:
            loss, weights = self.evaluate("validation").loss, self.model.state_dict()
            if self.best and not self.best.fits(weights):
                self.best = None
            if loss < (self.best.loss if self.best else math.inf):
                self.best = Best(self.step, loss, weights)

    def load_best(self) -> None:
        """Give the model the weights with the lowest validation loss, as `fit` does at its end."""
        if not self.keep_best:
            raise ValueError("no best weights are kept; make the trainer with keep_best=True")
        with backend.lock:
            if not (self.best and self.best.last):
                self._compare_with_best()  # the run may have ended in the middle of an epoch
                with uninterrupted():
                    self.best = self.best and self.best.load(self.model)

    @property
    def should_stop(self) -> bool:
        """Whether `patience` epochs have ended since the validation loss was lowest."""
        if not (self.patience and self.best):
            return False
        waited = self.step - self.batch_in_epoch - self.best.step
        return waited >= self.patience * self.steps_per_epoch

    @property
    def metric_name(self) -> str:
        """What the run is scored by: "accuracy", "mean IoU" or "R²". Higher is better."""
        return MAIN_METRIC[self._objective.task]

    # ---- Parts of the loop

    @contextlib.contextmanager
    def _runner(self) -> Iterator[PlainStep]:
        """Take the lock, and give the plain or the compiled step for the present settings."""
        # Sums round differently with each number of threads, so a deterministic run uses one.
        one_thread = self.deterministic and self.model.device == "cpu"
        with (
            backend.lock,
            devices.BLAS.limit(limits=1) if one_thread else contextlib.nullcontext(),
        ):
            if self._scale.precision != self.model.dtype.name:  # the model was moved
                self._scale = LossScale.of(self._scale.setting, self.model.dtype.name)
            batches = self._batches(self.data.train)
            settings = (self.batch_size, self.augment, self.seed)
            step = PlainStep(self.model, self.optimizer, self._objective, batches, *settings)
            token = random.deterministic.set(self.deterministic)
            no_accumulation = in_backward.set(True)
            try:
                yield self._cache.compiled(step) if self.compile else step
            except MemoryError as error:
                raise self._out_of_memory(error) from None
            finally:
                random.deterministic.reset(token)
                in_backward.reset(no_accumulation)

    def _batches(self, split: Split) -> Batches:
        """The split on the model's device. It is copied there only once."""
        key, kept = (split, self.model.device, self.compile), self._cache.batches
        if key not in kept:
            kept[key] = self._new_batches(split)
        return kept[key]

    def _status(self) -> str:
        text = f"epoch {self.epoch:.1f}"
        if self.step:
            text += f", loss {self.history.loss[-20:].mean():.3f}"
        for score in self.history.evaluations[-1:]:
            name = self.metric_name
            text += f", {score.split} {name} {format_metric(name, score.metric)}"
        if self.best and self.best.last:
            text += f", kept epoch {self._epoch_at(self.best.step):.3g}"
        return spelled_out(text)

    # ---- Where the run is

    @property
    def step(self) -> int:
        """How many steps have been taken."""
        return len(self.history)

    @property
    def steps_per_epoch(self) -> int:
        return math.ceil(len(self.data.train.targets) / self.batch_size)

    @property
    def epoch(self) -> float:
        """How many epochs have been trained, with the fraction of this one.

        New data has another number of steps in an epoch. So when the data is replaced, an offset is
        added to the step's number, and the epoch and the schedule go on from where they were.
        """
        return self._epoch_at(self.step)

    def _epoch_at(self, step: int) -> float:
        return (step + self._batch_offset + self._offset_fraction) / self.steps_per_epoch

    def _set_epoch(self, epoch: float) -> None:
        offset = round(epoch * self.steps_per_epoch - self.step, 6)
        self._batch_offset, self._offset_fraction = math.floor(offset), offset % 1

    @property
    def batch_in_epoch(self) -> int:
        """Which batch of the epoch comes next, counted from 0."""
        return (self.step + self._batch_offset) % self.steps_per_epoch

    def steps_for(self, epochs: float | None, steps: int | None) -> int:
        """The number of steps that `fit` takes for these arguments."""
        if steps is None:
            epochs = non_negative("epochs", 1 if epochs is None else epochs)
            return round(epochs * self.steps_per_epoch)
        if epochs is not None:
            raise ValueError(f"give epochs or steps, not both: {epochs=}, {steps=}")
        return whole("steps", steps, least=0)

    def lr_at(self, step: int) -> float:
        """The learning rate after this many steps: `lr` times the schedule's value."""
        return self.optimizer.lr * (self._schedule_at(step) if self.schedule else 1)

    def _schedule_at(self, step: int) -> float:
        assert self.schedule
        return non_negative("the schedule's value", self.schedule(self._epoch_at(step)))
