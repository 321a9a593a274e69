"""Raw examples, and where each came from, so that an error message can name the place."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np


@dataclass(frozen=True)
class Origin:
    """Example `i` came from `prefix` followed by `places[i]`, such as "digits.csv, row " and 17."""

    prefix: str
    places: np.ndarray

    def __getitem__(self, index: int | np.integer) -> str:
        return f"{self.prefix}{self.places[index]}"


class Examples(NamedTuple):
    """N images and N labels, in the layout and number type of their source."""

    images: np.ndarray
    labels: np.ndarray
    origin: Origin


def pair(source: object, images: np.ndarray, labels: np.ndarray) -> Examples:
    """Make examples of two arrays, after checking that there is one label for each image."""
    if images.ndim == 0 or labels.ndim == 0 or len(images) != len(labels):
        raise ValueError(
            f"{source}: the images have shape {images.shape} and the labels have shape "
            f"{labels.shape}; the first axis of both must count the examples"
        )
    if images.size == 0:
        raise ValueError(f"{source}: there are no pixels in images of shape {images.shape}")
    return Examples(images, labels, Origin(f"{source}, index ", np.arange(len(images))))
