"""What a model is trained towards: which target its output is held against, and by which loss."""

import math

import numpy as np

from dnnkit import backend, nn
from dnnkit.backend import Array, Shape
from dnnkit.datasets import Dataset
from dnnkit.datasets.batches import Batches
from dnnkit.datasets.dataset import locate
from dnnkit.kernels.loss import cross_entropy_cuda
from dnnkit.nn.layer import is_built_in

TARGETS = ("labels", "one_hot", "images")


class Objective:
    """Settles `loss=None` and `target="auto"` from the shape of one example's output."""

    def __init__(self, loss: nn.Loss | None, target: str, output: Shape, data: Dataset) -> None:
        if target not in ("auto", *TARGETS):
            raise ValueError(f'target must be "auto" or one of {TARGETS}, not {target!r}')
        if loss is not None and not isinstance(loss, nn.Loss):
            raise TypeError(f"loss must be a loss such as nn.CrossEntropyLoss(), not {loss!r}")
        image = data.train.images.shape[1:]
        image_like = math.prod(output) == math.prod(image) and output != (len(data.classes),)
        if target == "auto" and image_like and not isinstance(loss, nn.CrossEntropyLoss):
            target = "images"
        elif target == "auto":
            elementwise = isinstance(loss, nn.MSELoss | nn.BCELoss | nn.BCEWithLogitsLoss)
            target = "one_hot" if elementwise else "labels"
        self.loss = loss or (nn.CrossEntropyLoss() if target == "labels" else nn.MSELoss())
        self.target, self.output = target, output
        self.capturable = is_built_in(type(self.loss))

        self.check(output, data)

    def check(self, output: Shape, data: Dataset) -> None:
        """Refuse a model whose output for one example cannot be held against the target."""
        image = data.train.images.shape[1:]
        if self.classifies:
            _check_labels(output, data)
        elif math.prod(output) != math.prod(image):
            raise ValueError(f"the model's output {output} cannot reconstruct images of {image}")

    @property
    def classifies(self) -> bool:
        return self.target != "images"

    def batch(
        self,
        batches: Batches,
        step: Array,
        batch_size: int,
        size: int,
        dtype: np.dtype,
        layout: str,
    ) -> tuple[Array, Array, Array]:
        """The first `size` inputs, labels and targets of a step's batch."""
        x, labels = batches.take(step, batch_size, size, dtype, layout)
        return x, labels, self.targets(batches, step, batch_size, labels, dtype)

    def targets(
        self, batches: Batches, step: Array, batch_size: int, labels: Array, dtype: np.dtype
    ) -> Array:
        wide = backend.accumulator(dtype)
        if self.target == "images":
            pixels, _ = batches.take(step, batch_size, len(labels), wide, "NCHW", raw=True)
            return pixels.reshape(len(labels), *self.output)
        if self.target == "one_hot":
            return (labels[:, None] == backend.namespace(labels).arange(*self.output)).astype(wide)
        return labels

    def __call__(
        self, output: Array, labels: Array, targets: Array, scale: Array, layout: str
    ) -> tuple[Array, Array | None, Array]:
        """Losses to average, which examples were right, and the gradient of `scale` · the loss."""
        xp = backend.namespace(output)
        if xp is not np and type(self.loss) is nn.CrossEntropyLoss:
            return cross_entropy_cuda(output, labels, scale, self.loss.label_smoothing, layout)
        wide = backend.widen(output)
        loss = xp.asarray(self.loss.forward(wide, targets), wide.dtype).reshape(-1)
        gradient = self.loss.backward()
        if getattr(gradient, "shape", None) != output.shape:
            raise ValueError(f"{self.loss!r}.backward must return an array of shape {output.shape}")
        gradient = backend.convert(gradient * scale.astype(wide.dtype), output.dtype, layout)
        hits = (wide.argmax(axis=1) == labels).astype(wide.dtype) if self.classifies else None
        return loss, hits, gradient


def _check_labels(output: Shape, data: Dataset) -> None:
    if len(output) != 1:
        raise ValueError(
            f"to classify, the model must give a score for each of {len(data.classes)} classes, "
            f"but each example's output has shape {output}; is a Flatten or a Linear missing?"
        )
    for split in (data.train, data.test):
        if len(beyond := np.flatnonzero(split.labels >= output[0])):
            label = split.labels[beyond[0]]
            raise ValueError(
                f"the model has {output[0]} outputs, but {data.name} has {len(data.classes)} "
                f"classes: {locate(split, beyond[0])} has label {label}, {data.classes[label]!r}"
            )
