"""Batches, cut from a split that stays on the device as bytes.

An epoch's order and augmentation are a table, made from the seed and the epoch's number. So a batch
is a function of the step alone: there is no loader with a state to save, and a graph can replay it.
"""

import numpy as np

from dnnkit import backend
from dnnkit._util.units import ceil_div, format_bytes
from dnnkit.backend import Array, devices, random
from dnnkit.backend.cuda.loader import THREADS, TemplateKernel
from dnnkit.datasets.augment import Augment
from dnnkit.datasets.dataset import Dataset, Split

_gather = TemplateKernel(__file__, "batches.cu", "gather")

_ORDER, _AUGMENTATION = 1, 2  # keep the two uses of a seed apart


class Batches:
    """The examples in order, until `shuffle` is called."""

    def __init__(self, split: Split, data: Dataset, device: str) -> None:
        xp = backend.namespace(device)
        try:
            self.images, self.labels = xp.asarray(split.images), xp.asarray(split.labels)
        except MemoryError:
            free, total = map(format_bytes, devices.memory_left())
            needed = format_bytes(split.images.nbytes)
            raise MemoryError(
                f"the {len(split):,} images of {data.name} take {needed}, and the GPU has {free} "
                f'free of {total}; use fewer or smaller images, or device="cpu"'
            ) from None
        self.device, self.augment = device, Augment()
        self.table = xp.zeros((len(split), 6), np.int32)  # which example, and what Augment drew
        self.table[:, 0] = xp.arange(len(split))
        mean, std = data.mean.astype(np.float64), data.std.astype(np.float64)
        self.standardise = xp.asarray([1 / (255 * std), -mean / std])  # byte · first + second
        self.unit_range = xp.asarray([np.full_like(std, 1 / 255), np.zeros_like(std)])
        self._shuffled: tuple[int, int, Augment] | None = None

    def __len__(self) -> int:
        return len(self.table)

    def shuffle(self, seed: int, epoch: int, augment: Augment) -> None:
        if self._shuffled == (seed, epoch, augment):
            return
        xp, count = backend.namespace(self.device), len(self)
        # Within one call the hash never repeats itself, so every device sorts to the same order.
        self.table[:, 0] = xp.argsort(random.hashed(count, self.device, seed, epoch, _ORDER))
        if augment != Augment() or self.augment != Augment():
            keys = (seed, epoch, _AUGMENTATION)
            self.table[:, 1:] = augment._draw(count, self.images.shape[2:], self.device, *keys)
        self.augment, self._shuffled = augment, (seed, epoch, augment)

    def take(
        self,
        step: Array,
        batch_size: int,
        size: int,
        dtype: np.dtype,
        layout: str,
        raw: bool = False,
    ) -> tuple[Array, Array]:
        """The first `size` images and labels of a step's batch, wrapping round after the last.

        `step` is a device array of one number. The images are standardised; or if `raw`, they are
        between 0 and 1 and have nothing blanked, as the target of a reconstruction.
        """
        steps, line = (
            ceil_div(len(self), batch_size),
            self.unit_range if raw else self.standardise,
        )
        x = backend.empty((size, *self.images.shape[1:]), dtype, self.device, layout)
        if self.device == "cuda":
            labels = backend.empty((size,), self.labels.dtype, "cuda")
            cutout = 0 if raw else self.augment.cutout
            arrays = (self.images[:1], self.labels, self.table, line, step, x, labels)
            _gather(
                ceil_div(x.size, THREADS),
                *arrays,
                steps=steps,
                batch_size=batch_size,
                cutout=cutout,
            )
            return x, labels

        rows = self.table[(int(step[0]) % steps * batch_size + np.arange(size)) % len(self)]
        pixels = backend.convert(
            self.augment._move(self.images[rows[:, 0]], rows[:, 1:]), layout=layout
        )
        scale, shift = line.astype(backend.accumulator(dtype))[..., None, None]
        backend.assign(x, pixels * scale + shift)
        if not raw:
            self.augment._blank(x, rows[:, 1:])
        return x, self.labels[rows[:, 0]]
