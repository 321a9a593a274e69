"""The one road from what a reader found to a `Dataset`: convert, check, and split if need be."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from dnnkit.datasets.dataset import Dataset, Split
from dnnkit.datasets.examples import Examples
from dnnkit.datasets.labels import encode
from dnnkit.datasets.pixels import Layout, to_bytes, to_nchw


@dataclass(frozen=True)
class Options:
    """What a user may say about their examples; `from_arrays` explains each."""

    classes: Sequence[str] | None = None
    shape: tuple[int, ...] | None = None
    layout: Layout | None = None
    pixel_range: tuple[float, float] | None = None
    test_fraction: float = 0.2
    seed: int = 0

    def __post_init__(self) -> None:
        shape, span = np.asarray(self.shape), np.asarray(self.pixel_range)
        if self.shape is not None and not (
            shape.shape in ((2,), (3,)) and shape.dtype.kind in "iu" and shape.min() > 0
        ):
            raise ValueError(
                f"shape must be (height, width) or (channels, height, width), not {self.shape!r}"
            )
        if self.layout not in (None, "NCHW", "NHWC"):
            raise ValueError(f'layout must be "NCHW" or "NHWC", not {self.layout!r}')
        if self.pixel_range is not None and not (
            span.shape == (2,) and -np.inf < span[0] < span[1] < np.inf
        ):
            raise ValueError(
                f"pixel_range must be (black, white) with black < white, not {self.pixel_range!r}"
            )
        if not 0 < self.test_fraction < 1:
            raise ValueError(f"test_fraction must lie between 0 and 1, not {self.test_fraction!r}")


def assemble(name: str, found: Sequence[Examples], options: Options) -> Dataset:
    """Make a data set of training and test examples, or of one lot that has yet to be divided."""
    labels, classes = encode(found, options.classes)
    splits = [
        Split(_images(name, examples, options), indices, _origin=examples.origin)
        for examples, indices in zip(found, labels, strict=True)
    ]
    if len(splits) == 1:
        (whole,), origin = splits, found[0].origin
        held_out = _hold_out(whole.labels, options.test_fraction, options.seed)
        if not held_out.any():
            raise ValueError(
                f"{name}: no class has two examples, so none can be set aside for testing; "
                "give more examples, or a test split through test="
            )
        splits = [
            Split(whole.images[chosen], whole.labels[chosen], _origin=origin.take(chosen))
            for chosen in (~held_out, held_out)
        ]
    train, test = splits
    if train.images.shape[1:] != test.images.shape[1:]:
        raise ValueError(
            f"{name}: the training images have shape {train.images.shape[1:]}, but the test "
            f"images have shape {test.images.shape[1:]} ({found[1].origin.describe(0)})"
        )
    return Dataset(name, train, test, classes)


def _images(name: str, examples: Examples, options: Options) -> np.ndarray:
    try:
        arranged = to_nchw(examples.images, options.shape, options.layout)
    except ValueError as error:
        raise ValueError(f"{name}: {error}") from None
    return to_bytes(arranged, examples.origin, options.pixel_range)


def _hold_out(labels: np.ndarray, fraction: float, seed: int) -> np.ndarray:
    """Mark the same fraction of every class for testing: bool, (N,).

    A draw that ignored the classes could leave a rare one out of either split. Here a class with
    two examples or more is in both, and a lone example goes to training.
    """
    shuffled = np.random.default_rng(seed).permutation(len(labels))
    by_class = shuffled[np.argsort(labels[shuffled], kind="stable")]
    _, starts, sizes = np.unique(labels[by_class], return_index=True, return_counts=True)
    held_out = np.zeros(len(labels), bool)
    for start, size in zip(starts, sizes, strict=True):
        count = min(max(1, round(fraction * size)), size - 1)
        held_out[by_class[start : start + count]] = True
    return held_out
