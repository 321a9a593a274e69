"""The standard sets, read from wherever they already lie and downloaded only on request."""

import os
import shlex
from collections.abc import Callable
from pathlib import Path

from dnnkit.datasets import catalogue
from dnnkit.datasets.assembly import Options, assemble
from dnnkit.datasets.catalogue import StandardSet
from dnnkit.datasets.dataset import Dataset
from dnnkit.datasets.download import fetch
from dnnkit.datasets.examples import Examples
from dnnkit.datasets.idx import find_idx, read_idx
from dnnkit.datasets.npz import read_npz

Root = str | os.PathLike[str] | None


def mnist_sample() -> Dataset:
    """5,000 of MNIST's digits, (1, 28, 28), built in: 400 of each to train on and 100 to test.

    By LeCun, Cortes and Burges, under CC BY-SA 3.0; `sample/README.md` has the details.
    """
    found = read_npz(Path(__file__).parent / "sample" / "mnist_sample.npz")
    return assemble("MNIST sample", found, Options(classes=catalogue.MNIST.classes))


def mnist(root: Root = None, *, download: bool = False) -> Dataset:
    """Handwritten digits, (1, 28, 28): 60,000 to train on and 10,000 to test.

    Args:
        root: the folder to look in; by default `$DNNKIT_DATA`, or else the user's cache. The
            folders of torchvision and Keras work as they are, and so does a path to an archive.
        download: fetch the files into `root` if they are not there. Nothing else writes to it.
    """
    return _load(catalogue.MNIST, root, download)


def fashion_mnist(root: Root = None, *, download: bool = False) -> Dataset:
    """Ten kinds of clothing, with the sizes and the arguments of `mnist`."""
    return _load(catalogue.FASHION_MNIST, root, download)


def cifar10(root: Root = None, *, download: bool = False) -> Dataset:
    """Photographs in ten classes, (3, 32, 32): 50,000 and 10,000. Arguments as for `mnist`."""
    return _load(catalogue.CIFAR10, root, download)


def cifar100(root: Root = None, *, download: bool = False) -> Dataset:
    """Photographs in a hundred classes, with the sizes and the arguments of `cifar10`."""
    return _load(catalogue.CIFAR100, root, download)


# For the command line, which calls them all alike. The sample has nothing to find or fetch.
LOADERS: dict[str, Callable[..., Dataset]] = {
    "mnist_sample": lambda root=None, *, download=False: mnist_sample(),
    **{loader.__name__: loader for loader in (mnist, fashion_mnist, cifar10, cifar100)},
}


def default_root() -> Path:
    """Where the standard sets live unless a root is given."""
    import platformdirs

    return Path(os.environ.get("DNNKIT_DATA") or platformdirs.user_cache_dir("dnnkit")).expanduser()


def _load(wanted: StandardSet, root: Root, download: bool) -> Dataset:
    folder = default_root() if root is None else Path(root).expanduser()
    found = _search(wanted, folder)
    if found is None and download:
        fetch(wanted.title, wanted.mirrors, folder / wanted.name)
        found = _search(wanted, folder)
    if found is None:
        option = "" if root is None else f" --root {shlex.quote(str(folder))}"
        raise FileNotFoundError(
            f"{wanted.title} is not in {folder}, or not all of its files are. To download it, run\n"
            f"    dnnkit data {wanted.name}{option}\n"
            "or pass download=True. If you have it elsewhere, pass root= or set DNNKIT_DATA."
        )
    _check_identity(wanted, found[0])
    return assemble(wanted.title, found, Options(classes=wanted.classes))


def _search(wanted: StandardSet, root: Path) -> list[Examples] | None:
    """Read the first whole copy under `root`. Keras keeps its own in a folder named datasets."""
    bases = (root / wanted.name, root, root / "datasets")
    for place in [base / name for base in bases for name in (*wanted.places, ".")]:
        if place.is_file():
            return wanted.batches.read_archive(place) if wanted.batches else read_npz(place)
        if wanted.batches is None and (paths := find_idx(place)):
            return read_idx(paths)
        if wanted.batches is not None and (paths := wanted.batches.find(place)):
            return wanted.batches.read_files(paths)
    return None


def _check_identity(wanted: StandardSet, train: Examples) -> None:
    """MNIST and Fashion-MNIST share their file names and sizes; their first labels differ."""
    for other in (catalogue.MNIST, catalogue.FASHION_MNIST):
        start = train.labels[: len(other.first_labels)].tolist()
        if wanted.first_labels and other is not wanted and start == list(other.first_labels):
            raise ValueError(
                f"these files hold {other.title}, not {wanted.title} (the labels begin {start} at "
                f"{train.origin.describe(0)}); give each set a folder of its own"
            )
