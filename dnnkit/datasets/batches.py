"""Batches of a split, which is the training or the test set. It stays on the device as bytes.

An epoch's order and augmentation are a table, which is made from the seed and the epoch's number.
So a batch depends only on the step's number, and there is no data loader with a state to save.
"""

import math

import numpy as np

from dnnkit import backend
from dnnkit._util.units import format_bytes
from dnnkit.backend import Array, devices, random
from dnnkit.datasets.augment import Augment
from dnnkit.datasets.dataset import Dataset, Split

_ORDER, _AUGMENTATION = 1, 2  # so that the two uses of a seed get different random numbers


class Batches:
    """The examples of a split. They are in their original order until `shuffle` is called."""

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
        self.data, self.device, self.count = data, device, len(split)
        self.augment: Augment | None = None
        # A row for each place in the epoch: which example goes there, and how it is augmented
        # (shift down, shift right, flip, and the top and left of the square that is cut out).
        self.table = xp.zeros((self.count, 6), np.int32)
        self.table[:, 0] = xp.arange(self.count)
        mean, std = data.mean.astype(np.float64), data.std.astype(np.float64)
        self.standardise = xp.asarray([1 / (255 * std), -mean / std])  # a scale and a shift
        self.unit_range = xp.asarray([np.full_like(std, 1 / 255), np.zeros_like(std)])
        self._shuffled_for: object = None

    def shuffle(self, seed: int, epoch: int, augment: Augment | None) -> None:
        if self._shuffled_for != (seed, epoch, augment):
            self._shuffled_for = None  # in case of an interrupt
            # These numbers are all different, so every device sorts them into the same order.
            order = random.hashed(self.count, self.device, seed, epoch, _ORDER).argsort()
            self.table[:, 0], self.table[:, 1:] = order, 0
            if augment:
                image_size, keys = self.images.shape[2:], (seed, epoch, _AUGMENTATION)
                self.table[:, 1:] = augment.draw(self.count, image_size, self.device, *keys)
            self.augment, self._shuffled_for = augment, (seed, epoch, augment)

    def take(
        self,
        step: int,
        batch_size: int,
        size: int,
        dtype: np.dtype,
        layout: str,
        as_target: bool = False,
    ) -> tuple[Array, Array]:
        """The images and labels of a step's batch, in batches of `batch_size` images.

        `size` says how many to return. If the split ends before that, it goes on from its start.
        The images are standardised. `as_target` gives what a reconstruction is compared with:
        pixels from 0 to 1, with no square cut out.
        """
        xp, steps_per_epoch = backend.namespace(self.device), math.ceil(self.count / batch_size)
        start = (step % steps_per_epoch) * batch_size
        rows = self.table[(start + xp.arange(size)) % self.count]
        pixels = self.images[rows[:, 0]]  # (N, C, H, W), as bytes
        if self.augment:
            pixels = self.augment.shift_and_flip(pixels, rows[:, 1:])
        wide = np.float64 if dtype == np.float64 else np.float32
        scale, shift = (self.unit_range if as_target else self.standardise).astype(wide)[
            ..., None, None
        ]
        x = backend.convert(pixels, layout=layout) * scale + shift
        if self.augment and not as_target:
            self.augment.cut_out(x, rows[:, 1:])
        return backend.convert(x, dtype, layout), self.labels[rows[:, 0]]
