"""What every reader returns: a training split, a test split and the names of the classes."""

from dataclasses import dataclass, field
from functools import cached_property

import numpy as np

from dnnkit.datasets.examples import Origin
from dnnkit.datasets.grid import labelled_grid


@dataclass(frozen=True, eq=False, repr=False)
class Split:
    """Images and their labels.

    Pixels stay bytes until a batch is drawn, which takes a quarter of the memory of floats.

    Attributes:
        images: uint8, (N, C, H, W), C-contiguous.
        labels: int64, (N,); each is an index into the data set's `classes`.
    """

    images: np.ndarray
    labels: np.ndarray
    _origin: Origin | None = field(default=None, kw_only=True)

    def __len__(self) -> int:
        return len(self.labels)

    def __repr__(self) -> str:
        return f"<Split: {len(self):,} images of shape {self.images.shape[1:]}>"


def locate(split: Split, index: int) -> str:
    """Say where example `index` of a split came from, such as "digits.csv, row 17"."""
    return f"index {index}" if split._origin is None else split._origin.describe(index)


@dataclass(frozen=True, eq=False, repr=False)
class Dataset:
    """Images to learn from, and others to be tested on. A notebook shows it as a labelled grid.

    Attributes:
        name: what messages and dashboards call it.
        train: the examples that a model learns from.
        test: the examples that it is judged on.
        classes: `classes[label]` is the name of a label.
    """

    name: str
    train: Split
    test: Split
    classes: tuple[str, ...]

    @property
    def mean(self) -> np.ndarray:
        """The mean of the training pixels on the 0..1 scale: float32, (C,)."""
        return self._moments[0]

    @property
    def std(self) -> np.ndarray:
        """Their standard deviation: float32, (C,).

        A channel that never varies gets 1, so that dividing by `std` is always safe.
        """
        return self._moments[1]

    @cached_property
    def _moments(self) -> tuple[np.ndarray, np.ndarray]:
        # A byte has 256 levels, so a histogram gives exact statistics without a copy in floats.
        counts = np.stack([_histogram(channel) for channel in self.train.images.swapaxes(0, 1)])
        shares = counts / counts.sum(axis=1, keepdims=True)  # (C, 256)
        levels = np.arange(256) / 255
        mean = (shares * levels).sum(axis=1)
        variance = (shares * (levels - mean[:, None]) ** 2).sum(axis=1)
        std = np.where(variance > 0, np.sqrt(variance), 1)
        return mean.astype(np.float32), std.astype(np.float32)

    def __str__(self) -> str:
        return (
            f"{self.name}: {len(self.train):,} training and {len(self.test):,} test images "
            f"of shape {self.train.images.shape[1:]}, {len(self.classes):,} classes"
        )

    def __repr__(self) -> str:
        return f"<Dataset {self}>"

    def _repr_html_(self) -> str:
        return labelled_grid(str(self), self.train.images, self.train.labels, self.classes)


def _histogram(channel: np.ndarray) -> np.ndarray:
    """Count the pixels of (N, H, W) at each level; in pieces, as `bincount` widens to int64."""
    pieces = np.array_split(channel, min(len(channel), channel.size // 2**17 + 1))
    return np.sum([np.bincount(piece.ravel(), minlength=256) for piece in pieces], axis=0)
