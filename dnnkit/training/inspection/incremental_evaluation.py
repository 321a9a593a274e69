"""Which test images a network gets wrong, kept up to date a batch at a time while it trains."""

import math

import numpy as np

from dnnkit.datasets import Split
from dnnkit.nn.activations import log_softmax
from dnnkit.training.trainer import Trainer

_MOST_IMAGES = 2000


def probabilities(trainer: Trainer, images: np.ndarray) -> np.ndarray:
    """The softmax of the model's outputs: (images, classes)."""
    with np.errstate(all="ignore"):
        outputs = trainer.predict(Split(images, np.zeros(len(images), np.int64)))
        return np.exp(log_softmax(outputs, axis=1))


class IncrementalEvaluation:
    """The predictions for up to 2,000 test images, evenly spread over the split."""

    def __init__(self, trainer: Trainer) -> None:
        self.trainer, test = trainer, trainer.data.test
        self.indices = np.arange(0, len(test), math.ceil(len(test) / _MOST_IMAGES))
        self.labels = test.labels[self.indices]
        self.guesses = np.full(len(self.indices), -1)  # until the image has been evaluated
        self.confidence = np.zeros(len(self.indices))
        self.classes = len(trainer.data.classes)  # or the number of outputs, once that is known
        self._next = 0

    @property
    def batches(self) -> int:
        """How many calls of `advance` go once through all the images."""
        return math.ceil(len(self.indices) / self.trainer.batch_size)

    def advance(self) -> None:
        """Evaluate again the batch of images whose results are oldest."""
        turn, size = self._next % self.batches, self.trainer.batch_size
        part = slice(turn * size, (turn + 1) * size)
        chances = probabilities(self.trainer, self.trainer.data.test.images[self.indices[part]])
        self.guesses[part], self.confidence[part] = chances.argmax(axis=1), chances.max(axis=1)
        self.classes, self._next = chances.shape[1], turn + 1

    def mistakes(self) -> np.ndarray:
        """Positions in `indices` of the wrong answers, the most confident first."""
        wrong = np.flatnonzero((self.guesses >= 0) & (self.guesses != self.labels))
        return wrong[np.argsort(-self.confidence[wrong], kind="stable")]

    def confusion(self, most_classes: int) -> tuple[np.ndarray, np.ndarray]:
        """The most confused classes, and their counts by true and by guessed class."""
        count, wrong = self.classes, self.mistakes()
        trouble = np.bincount(np.append(self.labels[wrong], self.guesses[wrong]), minlength=count)
        kept = np.sort(np.argsort(-trouble, kind="stable")[:most_classes])
        truth, guess = (values[:, None] == kept for values in (self.labels, self.guesses))
        return kept, truth.T.astype(int) @ guess
