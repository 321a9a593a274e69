"""What a trainer checks before it starts, and what it says when a step cannot be taken."""

import traceback
from typing import TYPE_CHECKING, Any

from dnnkit import nn, optim
from dnnkit._util.units import format_bytes
from dnnkit.backend import Shape, devices
from dnnkit.datasets import Augment, Dataset
from dnnkit.optim.optimizers import trained
from dnnkit.plan import Plan
from dnnkit.training.state import State

if TYPE_CHECKING:
    from dnnkit.training.trainer import Trainer

_KINDS: dict[str, tuple[Any, str]] = {
    "model": (nn.Layer, "dk.models.lenet()"),
    "data": (Dataset, "dk.datasets.from_arrays(images, labels)"),
    "optimizer": (optim.Optimizer, "dk.optim.SGD(lr=0.05)"),
    "augment": (Augment | None, "dk.datasets.Augment(flip=True)"),
    "saved": (State, "trainer.state()"),
}


def check_kinds(**arguments: object) -> None:
    for name, value in arguments.items():
        kind, example = _KINDS[name]
        if not isinstance(value, kind):
            raise TypeError(f"{name} must be something like {example}, not {type(value).__name__}")


def check_trainable(model: nn.Layer) -> None:
    if not trained(model):
        raise ValueError("the model has nothing to train: no parameters, or only frozen ones")


def output_shape(model: nn.Layer, data: Dataset) -> Shape:
    """What the model makes of one image."""
    image = data.train.images.shape[1:]
    try:
        return Plan(model, (2, *image)).output_shape[1:]
    except ValueError as error:
        message = f"the images of {data.name}, of shape {image}, do not fit the model: {error}"
        raise ValueError(message) from error


def check_last_batch(trainer: "Trainer") -> None:
    """Batch norm may be unable to train on a single image. Better to hear so now than later."""
    count, *image = trainer.data.train.images.shape
    if (count % trainer.batch_size or trainer.batch_size) == 1:
        try:
            Plan(trainer.model, (1, *image), training=True).validate()
        except ValueError as error:
            raise ValueError(
                f"{count:,} images in batches of {trainer.batch_size} leave a batch of one, so "
                f"choose another batch_size: {error}"
            ) from None


def not_finite(trainer: "Trainer") -> FloatingPointError:
    return FloatingPointError(
        f"step {trainer.step + 1:,} gave a loss or a gradient that is not finite, and was not "
        "taken; try a lower learning rate, or call trainer.probe() to see where it begins"
    )


def out_of_memory(trainer: "Trainer", error: MemoryError) -> MemoryError:
    """Let go of all that can be built again, and estimate the batch that would fit."""
    traceback.clear_frames(error.__traceback__)  # they hold the arrays of the failed step
    trainer.release()
    shape = (trainer.batch_size, *trainer.data.train.images.shape[1:])
    steps = Plan(trainer.model, shape, training=True).fuse().steps
    forward = [step.memory for step in steps if step.direction == "forward"]
    needed = sum(forward) + 2 * max(forward)  # what is saved for backward, and two gradients
    message = f"a batch of {trainer.batch_size} needs about {format_bytes(needed)} for activations"
    size = trainer.batch_size // 2
    if trainer.device == "cuda":
        free, total = devices.memory_left()
        message += f", and the GPU has {format_bytes(free)} free of {format_bytes(total)}"
        size = min(size, int(trainer.batch_size * free / needed / 4))  # Find needs room too
    advice = f"try batch_size={1 << size.bit_length() - 1}" if size else "try a smaller model"
    return MemoryError(f"out of memory: {message}; {advice} ({error})")
