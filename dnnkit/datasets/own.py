"""A user's own data, from arrays in memory or from files."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

import numpy as np
from numpy.typing import ArrayLike

from dnnkit.datasets.assembly import Options, assemble
from dnnkit.datasets.dataset import Dataset
from dnnkit.datasets.examples import Examples, pair
from dnnkit.datasets.files import check_size
from dnnkit.datasets.idx import find_idx, read_idx
from dnnkit.datasets.npz import read_npz
from dnnkit.datasets.pixels import Layout
from dnnkit.datasets.table import End, read_table

_TABLES = tuple(f".{kind}{zipped}" for kind in ("csv", "tsv", "txt") for zipped in ("", ".gz"))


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
    options = Options(classes, shape, layout, pixel_range, test_fraction, seed)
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


def load(
    path: str | os.PathLike[str],
    *,
    test: str | os.PathLike[str] | None = None,
    label: End | None = None,
    encoding: str = "utf-8-sig",
    classes: Sequence[str] | None = None,
    shape: tuple[int, ...] | None = None,
    layout: Layout | None = None,
    pixel_range: tuple[float, float] | None = None,
    test_fraction: float = 0.2,
    seed: int = 0,
) -> Dataset:
    """Read a CSV file, an `.npz` file, a folder of images for each class, or a folder of IDX files.

    Args:
        path: the file or folder. It may hold both splits, as `x_test` or a folder named test.
        test: a second file or folder of the same kind, with the test split.
        label: "first" or "last": the column of a CSV file that holds the labels, where neither
            a heading nor the values show it.
        encoding: of a CSV file. The default is UTF-8, with or without a byte-order mark.
        shape: (C, H, W) or (H, W) of an image. Image files are resized to it.

    The other arguments are those of `from_arrays`.
    """
    options = Options(classes, shape, layout, pixel_range, test_fraction, seed)
    if label not in (None, "first", "last"):
        raise ValueError(f'label must be "first" or "last", not {label!r}')
    paths = [Path(given).expanduser() for given in (path, test) if given is not None]
    for given in paths:
        if not given.exists():
            raise FileNotFoundError(f"there is no file or folder at {given.absolute()}")

    if all(given.is_dir() and not find_idx(given) for given in paths):
        from dnnkit.datasets.folder import read_folders, split_folders  # Pillow is slow to import.

        folders = [folder for given in paths for folder in split_folders(given)]
        _check_splits(paths, len(folders))
        found = read_folders(folders, shape)
        options = replace(options, layout="NCHW")
    else:
        found = [split for given in paths for split in _read(given, label, encoding, classes)]
        _check_splits(paths, len(found))
    return assemble(paths[0].absolute().name, found, options)


def _read(
    path: Path, label: End | None, encoding: str, classes: Sequence[str] | None
) -> list[Examples]:
    if path.is_dir():
        if files := find_idx(path):
            return read_idx(files)
        raise ValueError(f"{path} is a folder of images, so both splits must be")
    if path.name.lower().endswith(".npz"):
        return read_npz(path)
    if path.name.lower().endswith(_TABLES):
        return [read_table(path, label, encoding, classes)]
    raise ValueError(
        f"cannot read {path}: expected a name ending in .npz, {', '.join(_TABLES)}, or a folder. "
        "Save a spreadsheet as CSV, unpack a zip file, give the folder of a set's four IDX files, "
        "and read CIFAR with cifar10(root) or cifar100(root)"
    )


def _check_splits(paths: list[Path], count: int) -> None:
    if count > 2:
        raise ValueError(
            f"{paths[0]} and {paths[1]} hold {count} splits between them, where one for training "
            "and one for testing are needed; leave out test="
        )
