"""NumPy's `.npz` archives, whose arrays are told apart by the names that people give them."""

import math
import re
import tokenize
import zipfile
from pathlib import Path
from typing import IO

import numpy as np

from dnnkit.datasets.examples import Examples, pair
from dnnkit.datasets.files import check_size, opened, read_rest

_ROLES = {
    "images": {"x", "image", "images", "imgs", "data", "arr_0"},
    "labels": {"y", "label", "labels", "target", "targets", "arr_1"},
}
_SPLITS = "train|test|validation|valid|val"


def read_npz(path: Path) -> list[Examples]:
    """Read training examples and, if the archive has them, test examples."""
    with opened(path) as stream:
        try:
            with zipfile.ZipFile(stream) as archive:
                if any(member.comment for member in archive.infolist()):
                    # NumPy writes none: a garbled length has swallowed the entries after this one.
                    raise zipfile.BadZipFile("part of its list of arrays has become a comment")
                check_size(path, sum(member.file_size for member in archive.infolist()))
                return [
                    pair(f"{path} ({', '.join(names)})", *_read_arrays(path, archive, names))
                    for names in _choose(path, archive.namelist())
                ]
        except (OSError, RuntimeError, KeyError, UnicodeError) as error:  # a garbled directory
            raise zipfile.BadZipFile(error) from error


def _choose(path: Path, members: list[str]) -> list[list[str]]:
    """Name the images and labels of training, then those of testing (or else of validation)."""
    names = [member.removesuffix(".npy") for member in members]
    splits: dict[str, dict[str, list[str]]] = {}
    for name in names:
        split = re.search(_SPLITS, name.lower())
        word = re.sub(_SPLITS, "", name.lower()).strip("_- ")
        for role in (role for role, words in _ROLES.items() if word in words):
            roles = splits.setdefault(split[0] if split else "train", {r: [] for r in _ROLES})
            roles[role].append(name)

    chosen = [splits[split] for split in _SPLITS.split("|") if split in splits][:2]
    one_each = all(len(found) == 1 for roles in chosen for found in roles.values())
    if "train" not in splits or not one_each or "arr_2" in names:
        raise ValueError(
            f"{path}: cannot tell images from labels among the arrays {names}; name them images "
            "and labels (or x_train, y_train, x_test and y_test), or pass them to from_arrays"
        )
    return [roles["images"] + roles["labels"] for roles in chosen]


def _read_arrays(path: Path, archive: zipfile.ZipFile, names: list[str]) -> list[np.ndarray]:
    arrays = []
    for name in names:
        with archive.open(f"{name}.npy") as stream:
            arrays.append(_read_npy(f"{path} ({name})", stream))
    return arrays


def _read_npy(source: str, stream: IO[bytes]) -> np.ndarray:
    """Do what `np.load` does, without reserving whatever memory the header asks for."""
    npy = np.lib.format
    try:
        version = npy.read_magic(stream)
        read_header = npy.read_array_header_1_0 if version == (1, 0) else npy.read_array_header_2_0
        shape, fortran_order, dtype = read_header(stream)
    except (ValueError, SyntaxError, TypeError, tokenize.TokenError) as error:
        raise ValueError(f"{source} has a damaged header: {error}") from error
    if dtype.hasobject:
        raise ValueError(
            f"{source} holds Python objects, and loading those could run code; save images as "
            "one array of numbers, and names as labels.astype(str)"
        )
    data = read_rest(source, stream, math.prod(shape) * dtype.itemsize)
    return np.ndarray(shape, dtype, data, order="F" if fortran_order else "C")
