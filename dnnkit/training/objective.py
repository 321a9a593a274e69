"""What a model is trained to do: which target its output is compared with, and by which loss."""

import math

import numpy as np

from dnnkit import backend, nn
from dnnkit.backend import Array, Shape
from dnnkit.datasets import Dataset
from dnnkit.datasets.dataset import locate

TARGETS = ("labels", "one_hot", "images")


class Objective:
    """`loss=None` and `target="auto"` are decided from the shape of one example's `output`."""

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
        self.target, self.classifies = target, target != "images"
        self.check(output, data)

    def __call__(
        self, output: Array, labels: Array, pixels: Array | None, scale: Array
    ) -> tuple[Array, Array | None, Array]:
        """Losses to average, which examples were correct, and the gradient of `scale` · the loss.

        Here the losses are an array of one number. A GPU kernel gives one for each example.
        """
        xp, wide = backend.namespace(output), backend.widen(output)
        loss = self.loss.forward(wide, self.targets(wide, labels, pixels))
        gradient = self.loss.backward()
        if getattr(gradient, "shape", None) != output.shape:
            raise ValueError(f"{self.loss!r}.backward must return an array of shape {output.shape}")
        gradient = backend.convert(xp.asarray(gradient) * scale, output.dtype)
        correct = (wide.argmax(axis=1) == labels).astype(wide.dtype) if self.classifies else None
        return xp.asarray(loss, wide.dtype).reshape(-1), correct, gradient

    def targets(self, output: Array, labels: Array, pixels: Array) -> Array:
        """What the loss compares this output with."""
        if self.checked_shape != output.shape[1:]:  # a layer or the data has been replaced
            self.check(output.shape[1:], self.data)
        if self.target == "images":
            return pixels.reshape(output.shape)
        if self.target == "one_hot":
            classes = backend.namespace(labels).arange(output.shape[1])
            return (labels[:, None] == classes).astype(output.dtype)
        return labels

    def check(self, output: Shape, data: Dataset) -> None:
        """Refuse a model whose output for one example cannot be compared with the target."""
        image = data.train.images.shape[1:]
        if self.classifies:
            _check_labels(output, data)
        elif math.prod(output) != math.prod(image):
            raise ValueError(f"the model's output {output} cannot reconstruct images of {image}")
        self.data = data
        self.checked_shape: Shape | None = output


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
