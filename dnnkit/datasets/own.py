"""A user's own data, from arrays in memory or from files."""

from collections.abc import Sequence

import numpy as np
from numpy.typing import ArrayLike

from dnnkit.datasets.assembly import Options, assemble
from dnnkit.datasets.dataset import Dataset
from dnnkit.datasets.examples import Examples, pair
from dnnkit.datasets.files import check_size
from dnnkit.datasets.pixels import Layout


def from_arrays(
    images: ArrayLike,
    labels: ArrayLike,
    *,
    test: tuple[ArrayLike, ArrayLike] | None = None,
    classes: Sequence[str] | None = None,
    shape: tuple[int, ...] | None = None,
    layout: Layout | None = None,
    pixel_range: tuple[float, float] | None = None,
    test_fraction: float = 0.2,
    seed: int = 0,
    name: str = "arrays",
) -> Dataset:
    """Make a data set of arrays. Where they could be read in two ways, the error says what to pass.

    Args:
        images: (N, C, H, W), (N, H, W, C), (N, H, W) or flat (N, pixels); in 0..255 or 0..1.
        labels: N whole numbers, N names, or one-hot rows (N, K).
        test: the test split as `(images, labels)`. Without it, one is drawn from every class.
        classes: the names of the classes, in the order of their numbers.
        shape: (C, H, W) or (H, W) of an image, for flat images that are not square.
        layout: "NCHW" or "NHWC", where the shape does not show which axis holds the channels.
        pixel_range: the values of black and white, such as (-1, 1). Pixels are stored as bytes.
        test_fraction: the share of each class that is drawn for testing.
        seed: fixes that draw.
        name: what messages and dashboards call the data set.
    """
    options = Options(
        classes=classes,
        shape=shape,
        layout=layout,
        pixel_range=pixel_range,
        test_fraction=test_fraction,
        seed=seed,
    )
    found = [_examples(name, images, labels)]
    if test is not None:
        if not isinstance(test, tuple | list) or len(test) != 2:
            raise TypeError(f"test must be a pair (images, labels), not this {type(test).__name__}")
        found.append(_examples(f"{name} (test)", *test))
    return assemble(name, found, options)


def _examples(source: str, images: ArrayLike, labels: ArrayLike) -> Examples:
    if isinstance(images, list | tuple):
        for index, image in enumerate(images):
            if np.shape(image) != np.shape(images[0]):
                raise ValueError(
                    f"{source}, index {index}: this image has shape {np.shape(image)}, but the "
                    f"first has shape {np.shape(images[0])}; resize them to one shape"
                )
    pixels = np.asarray(images)
    check_size(source, pixels.size)
    # As objects, a NaN in a list of names stays a NaN instead of becoming a class named "nan".
    return pair(source, pixels, np.asarray(labels, object if isinstance(labels, list) else None))
