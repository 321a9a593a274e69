"""A data set: training examples, test examples and the names of the classes."""

from dataclasses import KW_ONLY, dataclass
from functools import cached_property

import numpy as np
from numpy.typing import ArrayLike

from dnnkit.datasets.conversion import pixels
from dnnkit.datasets.conversion.examples import Origin
from dnnkit.datasets.preview import labelled_grid


@dataclass(frozen=True, eq=False, repr=False)
class Split:
    """Images and their labels. Pixels are stored as bytes, in a quarter of the memory of floats."""

    images: np.ndarray  # uint8, (N, C, H, W), C-contiguous
    labels: np.ndarray  # int64, (N,): indices into the data set's `classes`
    origin: Origin | None = None

    def __len__(self) -> int:
        return len(self.labels)

    def __repr__(self) -> str:
        return f"<Split: {len(self):,} images of shape {self.images.shape[1:]}>"


def locate(split: Split, index: int) -> str:
    """Say where example `index` of a split came from, such as "digits.csv, row 17"."""
    return f"index {index}" if split.origin is None else split.origin[index]


@dataclass(frozen=True, eq=False, repr=False)
class Dataset:
    """Examples to train on and examples to test on. A notebook shows it as a grid of images."""

    name: str  # used in messages and dashboards
    train: Split
    test: Split
    classes: tuple[str, ...]  # `classes[label]` is the name of a label
    _: KW_ONLY
    validation: Split | None = None  # a third split, if the files had one
    pixel_range: pixels.Range | None = None  # of the raw images; None for the usual 0..1 or 0..255
    layout: pixels.Layout | None = None  # of the raw images, if it was given

    @property
    def mean(self) -> np.ndarray:
        """The mean of the training pixels on the 0..1 scale: float32, (C,)."""
        return self._moments[0]

    @property
    def std(self) -> np.ndarray:
        """Their standard deviation, (C,). A constant channel gets 1, so it is safe to divide by."""
        return self._moments[1]

    @cached_property
    def _moments(self) -> tuple[np.ndarray, np.ndarray]:
        # A byte has 256 levels, so a histogram gives exact statistics without a copy in floats.
        counts = np.stack([_histogram(channel) for channel in self.train.images.swapaxes(0, 1)])
        weights = counts / counts.sum(axis=1, keepdims=True)  # (C, 256)
        levels = np.arange(256) / 255
        mean = (weights * levels).sum(axis=1)
        variance = (weights * (levels - mean[:, None]) ** 2).sum(axis=1)
        std = np.where(variance > 0, np.sqrt(variance), 1)
        return mean.astype(np.float32), std.astype(np.float32)

    def convert(self, images: ArrayLike | Split) -> np.ndarray:
        """Convert one or more raw images as the training images were, to uint8 (N, C, H, W).

        A `Split`, or a slice of this data set's own images, is already converted.
        """
        raw = np.asarray(images.images if isinstance(images, Split) else images)
        splits = filter(None, (self.train, self.test, self.validation))
        stored = isinstance(images, Split) or any(
            np.may_share_memory(raw, s.images) for s in splits
        )
        layout, pixel_range = (None, None) if stored else (self.layout, self.pixel_range)
        batch = pixels.as_batch(raw, self.train.images.shape[1:], layout)
        if pixel_range and batch.dtype == np.uint8:
            black, white = pixel_range
            if black < 0 or not pixels.brightest(batch) <= white <= 255:
                pixel_range = None  # these bytes cannot be raw values, so they are on 0..255
        origin = Origin("images, index ", np.arange(len(batch)))
        return pixels.to_bytes(batch, origin, pixel_range, "use the scale of the training images")

    def __str__(self) -> str:
        validation = f", {len(self.validation):,} validation" if self.validation else ""
        return (
            f"{self.name}: {len(self.train):,} training{validation} and {len(self.test):,} test "
            f"images of shape {self.train.images.shape[1:]}, {len(self.classes):,} classes"
        )

    def __repr__(self) -> str:
        return f"<Dataset {self}>"

    def _repr_html_(self) -> str:
        return labelled_grid(str(self), self.train.images, self.train.labels, self.classes)


def _histogram(channel: np.ndarray) -> np.ndarray:
    """Count the pixels of (N, H, W) at each level. It works in pieces, as `bincount` copies."""
    pieces = np.array_split(channel, min(len(channel), channel.size // 2**17 + 1))
    return np.sum([np.bincount(piece.ravel(), minlength=256) for piece in pieces], axis=0)
