"""Make a data set from your own arrays or files."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from dnnkit.datasets.conversion import pixels
from dnnkit.datasets.conversion.examples import Examples, Origin, pair
from dnnkit.datasets.conversion.labels import encode
from dnnkit.datasets.dataset import Dataset, Split
from dnnkit.datasets.readers import idx, npz, table
from dnnkit.datasets.readers.files import check_size


def from_arrays(
    images: ArrayLike,
    labels: ArrayLike,
    *,
    test: tuple[ArrayLike, ArrayLike] | None = None,
    classes: Sequence[str] | None = None,
    shape: tuple[int, ...] | None = None,
    layout: pixels.Layout | None = None,
    pixel_range: pixels.Range | None = None,
    test_fraction: float = 0.2,
    seed: int = 0,
    name: str = "arrays",
) -> Dataset:
    """Make a data set from arrays. If they can be read in two ways, the error says what to pass.

    Args:
        images: (N, C, H, W), (N, H, W, C), (N, H, W) or flat (N, pixels); in 0..255 or 0..1.
        labels: N whole numbers, N names, or one-hot rows (N, K).
        test: the test split as `(images, labels)`. Without it, one is chosen at random.
        classes: the names of the classes, in the order of their numbers.
        shape: (C, H, W) or (H, W) of an image, for flat images that are not square.
        layout: "NCHW" or "NHWC", if the shape does not show which axis holds the channels.
        pixel_range: the values of black and white, such as (-1, 1). Pixels are stored as bytes.
        test_fraction: the fraction of each class that is chosen for testing.
        seed: fixes that choice.
        name: the data set's name in messages and dashboards.
    """
    _check_arguments(shape, layout, pixel_range, test_fraction)
    found = [_examples(name, images, labels)]
    if test is not None:
        if not isinstance(test, tuple | list) or len(test) != 2:
            raise TypeError(f"test must be a pair (images, labels), not this {type(test).__name__}")
        found.append(_examples(f"{name} (test)", *test))
    return build(name, found, classes, shape, layout, pixel_range, test_fraction, seed)


def _examples(source: str, images: ArrayLike, labels: ArrayLike) -> Examples:
    if isinstance(images, list | tuple) and images:
        first = np.asarray(images[0])
        check_size(source, len(images) * first.size)  # before the list is copied into one array
        for index, image in enumerate(images):
            if np.shape(image) != first.shape:
                raise ValueError(
                    f"{source}, index {index}: this image has shape {np.shape(image)}, but the "
                    f"first has shape {first.shape}; resize them to one shape"
                )
    array = np.asarray(images)
    check_size(source, array.size)
    # As objects, a NaN in a list of names stays a NaN instead of becoming a class named "nan".
    return pair(source, array, np.asarray(labels, object if isinstance(labels, list) else None))


def load(
    path: str | os.PathLike[str],
    *,
    test: str | os.PathLike[str] | None = None,
    label: table.End | None = None,
    encoding: str = "utf-8-sig",
    classes: Sequence[str] | None = None,
    shape: tuple[int, ...] | None = None,
    layout: pixels.Layout | None = None,
    pixel_range: pixels.Range | None = None,
    test_fraction: float = 0.2,
    seed: int = 0,
) -> Dataset:
    """Read a CSV file, an `.npz` file, a folder of images for each class, or a folder of IDX files.

    Args:
        path: the file or folder. It may hold several splits, as `x_test` or a folder named test.
        test: a second file or folder of the same kind, with the test split.
        label: "first" or "last": the column of a CSV file that holds the labels.
        encoding: of a CSV file. The default is UTF-8, with or without a byte-order mark.
        shape: (C, H, W) or (H, W) of an image. Image files are resized to it.

    The other arguments are those of `from_arrays`.
    """
    _check_arguments(shape, layout, pixel_range, test_fraction)
    paths = [Path(given).expanduser() for given in (path, test) if given is not None]
    for given in paths:
        if not given.exists():
            raise FileNotFoundError(f"there is no file or folder at {given.absolute()}")
    if (label or encoding != "utf-8-sig") and not any(map(table.is_table, paths)):
        raise ValueError(f"label= and encoding= are only for CSV files, and {path} is not one")

    source_layout, column = layout, None
    if all(given.is_dir() and not idx.find(given) for given in paths):
        from dnnkit.datasets.readers import folder  # here, because Pillow is slow to import

        found, source_layout = folder.read(paths, shape, classes), "NCHW"
    else:
        found = []
        for given in paths:
            if table.is_table(given):
                examples, column = table.read(given, label, encoding, classes, column)
                found.append(examples)
            elif given.suffix.lower() == ".npz":
                found += npz.read(given)
            elif files := idx.find(given):
                found += idx.read(files)
            else:
                raise ValueError(
                    f"cannot read {given}: expected .npz, .csv, .tsv or .txt files, or else only "
                    "folders. Save a spreadsheet as CSV, unpack a zip file, give the folder of "
                    "IDX files, and read CIFAR with cifar10(root) or cifar100(root)"
                )
    if test is not None and len(found) > 2:
        raise ValueError(f"{path} and {test} hold {len(found)} splits, not two; leave out test=")
    name = paths[0].absolute().name
    data = build(name, found, classes, shape, source_layout, pixel_range, test_fraction, seed)
    return replace(data, layout=layout)


def build(
    name: str,
    found: Sequence[Examples],
    classes: Sequence[str] | None,
    shape: tuple[int, ...] | None = None,
    layout: pixels.Layout | None = None,
    pixel_range: pixels.Range | None = None,
    test_fraction: float = 0.2,
    seed: int = 0,
) -> Dataset:
    """Make a data set from raw training examples, and from test and validation examples if any."""
    images = [pixels.to_nchw(raw.images, raw.origin, shape, layout) for raw in found]
    if pixel_range is None and images[0].dtype == np.uint16 and pixels.brightest(images[0]) > 4095:
        pixel_range = (0, 65535)  # 10-bit and 12-bit images are also stored in 16 bits
    labels, names = encode(found, classes)
    splits = []
    for raw, x, y in zip(found, images, labels, strict=True):
        if x.shape[1:] != images[0].shape[1:]:
            raise ValueError(
                f"{raw.origin[0]}: this image has shape {x.shape[1:]}, but the training images "
                f"have shape {images[0].shape[1:]}"
            )
        splits.append(Split(pixels.to_bytes(x, raw.origin, pixel_range), y, raw.origin))

    if len(splits) == 1:
        x, y, origin = splits[0].images, labels[0], found[0].origin
        is_test = _choose_test_examples(y, test_fraction, seed)
        if not is_test.any():
            raise ValueError(
                f"{name}: no class has two examples, so none can be used for testing; check the "
                "labels, and give more examples or a test split through test="
            )
        masks = (~is_test, is_test)
        splits = [Split(x[m], y[m], Origin(origin.prefix, origin.places[m])) for m in masks]
    elif test_fraction != 0.2:
        raise ValueError(f"{name} already has a test split, so leave out test_fraction=")
    train, test, validation = splits[0], splits[1], splits[2] if len(splits) > 2 else None
    return Dataset(
        name, train, test, names, validation=validation, pixel_range=pixel_range, layout=layout
    )


def _choose_test_examples(labels: np.ndarray, fraction: float, seed: int) -> np.ndarray:
    """Return a mask, (N,), that selects the same fraction of every class (a stratified split).

    A class with two examples or more is in both splits. A single example is used for training.
    """
    shuffled = np.random.default_rng(seed).permutation(len(labels))
    by_class = shuffled[np.argsort(labels[shuffled], kind="stable")]
    _, starts, sizes = np.unique(labels[by_class], return_index=True, return_counts=True)
    is_test = np.zeros(len(labels), bool)
    for start, size in zip(starts, sizes, strict=True):
        count = min(max(1, round(fraction * size)), size - 1)
        is_test[by_class[start : start + count]] = True
    return is_test


def _check_arguments(shape: object, layout: object, pixel_range: object, fraction: float) -> None:
    sizes, ends = np.asarray(shape), np.asarray(pixel_range)
    is_shape = sizes.shape in ((2,), (3,)) and sizes.dtype.kind in "iu" and sizes.min() > 0
    if shape is not None and not is_shape:
        raise ValueError(f"shape must be (H, W) or (C, H, W), not {shape!r}")
    if layout not in (None, "NCHW", "NHWC"):
        raise ValueError(f'layout must be "NCHW" or "NHWC", not {layout!r}')
    if pixel_range is not None and not (ends.shape == (2,) and 0 < ends[1] - ends[0] < np.inf):
        raise ValueError(f"pixel_range must be (black, white), black < white, not {pixel_range!r}")
    if not 0 < fraction < 1:
        raise ValueError(f"test_fraction must be between 0 and 1, not {fraction!r}")
