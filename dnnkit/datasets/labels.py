"""From labels as numbers, names or one-hot rows to class indices and a list of class names."""

import re
import unicodedata
from collections import Counter
from collections.abc import Sequence

import numpy as np

from dnnkit.datasets.examples import Examples, Origin

MOST_CLASSES = 100_000

_MISSING = "stands for a missing value"


def encode(
    splits: Sequence[Examples], classes: Sequence[str] | None
) -> tuple[list[np.ndarray], tuple[str, ...]]:
    """Give the int64 labels of each split, (N,), and the class names that they index.

    Numbers keep their values, so that the digit 7 is class 7 even where there are no sixes.
    Names are numbered in the order of `classes`, or else in natural order.
    """
    columns = [_column(split.labels, split.origin) for split in splits]
    labels, origin = np.concatenate(columns), Origin.join([split.origin for split in splits])
    if len({column.dtype.kind == "U" for column in columns}) > 1:
        raise ValueError(
            f"one split has names for labels and the other numbers: {columns[0][0].item()!r} at "
            f"{origin.describe(0)}, {columns[1][0].item()!r} at {origin.describe(len(columns[0]))}"
        )
    names = None if classes is None else _distinct(classes)
    if labels.dtype.kind == "U":
        indices, names = _from_names(labels, origin, names)
    else:
        width = max(split.labels[:1].size for split in splits)  # One-hot rows count the classes.
        indices, names = _from_numbers(labels, origin, names, at_least=width)
    return np.split(indices, np.cumsum([len(column) for column in columns[:-1]], dtype=int)), names


def _column(labels: np.ndarray, origin: Origin) -> np.ndarray:
    """(N,), (N, 1) or one-hot (N, K) -> (N,) of numbers or of str."""
    if labels.dtype.kind in "OT":  # Python objects, as pandas holds text
        missing = [label is None or label != label for label in labels.flat]
        _refuse(np.reshape(missing, labels.shape), labels, origin, _MISSING)
        labels = np.array(labels.tolist())
    if labels.dtype.kind == "S":
        labels = np.char.decode(labels, "utf-8")
    if labels.dtype.kind not in "biufU":
        raise ValueError(f"labels must be numbers or strings, not {labels.dtype}")
    if labels.shape[1:] in ((), (1,)):
        return labels.ravel()
    if labels.ndim > 2 or labels.dtype.kind == "U":
        raise ValueError(f"got labels of shape {labels.shape}; expected (N,) or one-hot (N, K)")
    one_hot = ((labels == 1).sum(axis=1) == 1) & ((labels != 0).sum(axis=1) == 1)
    _refuse(~one_hot, labels, origin, "is not one-hot: a single 1 among zeros")
    return labels.argmax(axis=1)


def _from_numbers(
    labels: np.ndarray, origin: Origin, names: tuple[str, ...] | None, at_least: int
) -> tuple[np.ndarray, tuple[str, ...]]:
    numbers = labels.astype(np.float64)
    advice = "; to use it as a name, give it as a string (for a CSV file, list it in classes=)"
    _refuse(np.isnan(numbers), labels, origin, _MISSING)
    whole = (numbers >= 0) & (numbers == np.floor(numbers))
    _refuse(~whole, labels, origin, f"is not one of 0, 1, 2, …{advice}")
    if names is None:
        over = f"is over the limit of {MOST_CLASSES:,} classes{advice}"
        _refuse(numbers >= MOST_CLASSES, labels, origin, over)
        names = tuple(map(str, range(max(at_least, int(numbers.max()) + 1))))
    beyond = f"is not among the {len(names)} classes, 0 to {len(names) - 1}"
    _refuse(numbers >= len(names), labels, origin, beyond)
    return labels.astype(np.int64), names


def _from_names(
    labels: np.ndarray, origin: Origin, names: tuple[str, ...] | None
) -> tuple[np.ndarray, tuple[str, ...]]:
    _refuse(labels == "", labels, origin, _MISSING)
    texts = [composed(label) for label in labels.tolist()]
    if names is None:
        names = tuple(sorted(set(texts), key=natural_order))
        _refuse_lookalikes(names, texts, origin)
    index_of = {name: index for index, name in enumerate(names)}
    indices = np.array([index_of.get(text, -1) for text in texts], np.int64)
    _refuse(indices < 0, labels, origin, f"is not in classes={list(names)}")
    return indices, names


def _refuse_lookalikes(names: tuple[str, ...], texts: list[str], origin: Origin) -> None:
    """A "Cat" among "cat"s is more likely a slip than a class; "A" and "a" are two letters."""
    seen: dict[str, str] = {}
    for name in names:
        plain = unicodedata.normalize("NFKC", name).casefold().strip(" .")
        if len(plain) > 1 and (twin := seen.setdefault(plain, name)) != name:
            raise ValueError(
                f"the labels {twin!r} ({origin.describe(texts.index(twin))}) and {name!r} "
                f"({origin.describe(texts.index(name))}) look like one class; spell them alike, "
                "or keep them apart by listing every class in classes="
            )


def composed(name: str) -> str:
    """One spelling for names that look alike: macOS may write "é" as an "e" and an accent."""
    return unicodedata.normalize("NFC", name)


def natural_order(name: str) -> tuple[list[str | int], str]:
    """A key for sorting that puts "class2" before "class10"."""
    parts = re.split(r"(\d+)", name)  # text, number, text, …
    return [int(part) if i % 2 else part for i, part in enumerate(parts)], name


def _distinct(classes: Sequence[str]) -> tuple[str, ...]:
    if isinstance(classes, str | int):
        raise TypeError(f"classes must be a list of names, not {classes!r}")
    names = tuple(composed(str(name)) for name in classes)
    if repeated := [name for name, count in Counter(names).items() if count > 1]:
        raise ValueError(f"classes names {repeated[0]!r} more than once")
    return names


def _refuse(wrong: np.ndarray, labels: np.ndarray, origin: Origin, reason: str) -> None:
    """Raise for the first label that is marked wrong."""
    if wrong.any():
        row = np.argwhere(wrong)[0, 0]
        label = labels[row : row + 1].tolist()[0]
        shown = f"{label:.15g}" if isinstance(label, float) else repr(label)
        raise ValueError(f"{origin.describe(row)}: the label {shown} {reason}")
