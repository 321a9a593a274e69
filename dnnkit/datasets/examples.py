"""Examples as a reader finds them, each with its place, so that any error can point at it."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, Self

import numpy as np


@dataclass(frozen=True)
class Origin:
    """Where each of N examples came from. It is indexed and joined along with the examples."""

    sources: np.ndarray  # (N,) of str: "digits.csv, row", or the path of an image
    numbers: np.ndarray  # (N,) of int: the place within the source, or -1 if it is all of it

    @classmethod
    def rows(cls, source: object, numbers: Sequence[int]) -> Self:
        """Rows of a table, numbered as a spreadsheet shows them."""
        return cls(_repeat(f"{source}, row", len(numbers)), np.array(numbers))

    @classmethod
    def indices(cls, source: object, count: int) -> Self:
        """The entries of an array or a binary file, counted from 0."""
        return cls(_repeat(f"{source}, index", count), np.arange(count))

    @classmethod
    def files(cls, paths: Sequence[object]) -> Self:
        """Examples that have a file each."""
        return cls(np.array([str(path) for path in paths], object), np.full(len(paths), -1))

    @classmethod
    def join(cls, origins: Sequence[Self]) -> Self:
        return cls(
            np.concatenate([origin.sources for origin in origins]),
            np.concatenate([origin.numbers for origin in origins]),
        )

    def take(self, chosen: np.ndarray) -> Self:
        return type(self)(self.sources[chosen], self.numbers[chosen])

    def describe(self, index: int | np.integer) -> str:
        source, number = self.sources[index], self.numbers[index]
        return source if number < 0 else f"{source} {number}"


def _repeat(text: str, count: int) -> np.ndarray:
    return np.broadcast_to(np.array(text, object), count)


class Examples(NamedTuple):
    """N images and N labels, still in the layout and type that their source gave them."""

    images: np.ndarray
    labels: np.ndarray
    origin: Origin


def pair(source: object, images: np.ndarray, labels: np.ndarray) -> Examples:
    """Put two arrays side by side, provided that there is a label for every image."""
    if images.ndim == 0 or labels.ndim == 0 or len(images) != len(labels):
        raise ValueError(
            f"{source}: images of shape {images.shape} do not go with labels of shape "
            f"{labels.shape}; the first axis of both must count the examples"
        )
    if images.size == 0:
        raise ValueError(f"{source}: there are no pixels in images of shape {images.shape}")
    return Examples(images, labels, Origin.indices(source, len(images)))
