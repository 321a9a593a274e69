"""CIFAR's batches, binary or pickled, from a folder or straight out of the archive."""

import tarfile
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath

import numpy as np

from dnnkit.datasets.examples import Examples, Origin, pair
from dnnkit.datasets.files import check_size, opened
from dnnkit.datasets.pickles import read_batch

_SHAPE = (3, 32, 32)
_PIXELS = 3 * 32 * 32


@dataclass(frozen=True)
class Cifar:
    """How one of the two sets names its files and stores its labels."""

    train: tuple[str, ...]  # the names of the pickles; a binary file adds ".bin"
    test: str
    label_key: str  # in a pickle
    label_bytes: int  # before each image in a binary file; the last is the one to learn

    @property
    def names(self) -> tuple[str, ...]:
        return (*self.train, self.test)

    def find(self, folder: Path) -> list[Path] | None:
        """The batches in a folder, if all of them are there."""
        for suffix in (".bin", ""):
            paths = [folder / f"{name}{suffix}" for name in self.names]
            if all(path.is_file() for path in paths):
                return paths
        return None

    def read_files(self, paths: list[Path]) -> list[Examples]:
        """Read the batches that `find` names as training and test examples."""
        check_size(paths[0].parent, sum(path.stat().st_size for path in paths))
        batches = {
            path.stem: self._parse(str(path), path.read_bytes(), binary=path.suffix == ".bin")
            for path in paths
        }
        return self._join(paths[0].parent, batches)

    def read_archive(self, path: Path) -> list[Examples]:
        """Read a tar archive in memory. Nothing is unpacked, so nothing is written anywhere."""
        batches = {
            name.stem: self._parse(f"{path} ({name})", data, binary=name.suffix == ".bin")
            for name, data in self._members(path)
        }
        if missing := [name for name in self.names if name not in batches]:
            raise ValueError(f"{path} lacks the batches {', '.join(missing)}")
        return self._join(path, batches)

    def _members(self, path: Path) -> Iterator[tuple[PurePosixPath, bytes]]:
        with opened(path) as stream, tarfile.open(fileobj=stream) as archive:
            for member in archive:
                check_size(path, member.offset_data + member.size)
                name = PurePosixPath(member.name)
                wanted = member.isfile() and name.name.removesuffix(".bin") in self.names
                if wanted and (batch := archive.extractfile(member)):
                    yield name, batch.read()
            archive.fileobj.read(2**20)  # past the padding: gzip checks its sum only at the end

    def _parse(self, source: str, data: bytes, *, binary: bool) -> Examples:
        if binary:
            size = self.label_bytes + _PIXELS
            if len(data) % size:
                raise ValueError(
                    f"{source} is cut short or damaged: the record at index {len(data) // size} "
                    f"has {len(data) % size:,} of its {size:,} bytes"
                )
            records = np.frombuffer(data, np.uint8).reshape(-1, size)
            pixels, labels = records[:, self.label_bytes :], records[:, self.label_bytes - 1]
        else:
            pixels, labels = read_batch(source, data, self.label_key)
            if pixels.shape[1:] != (_PIXELS,):
                raise ValueError(f"{source} holds pixels of shape {pixels.shape}, not (N, 3072)")
        return pair(source, pixels.reshape(-1, *_SHAPE), labels)

    def _join(self, source: Path, batches: dict[str, Examples]) -> list[Examples]:
        # Binary batches have no header, so a cut between two records shows only by comparison.
        sizes = {name: len(batches[name].labels) for name in self.train}
        if len(set(sizes.values())) > 1:
            raise ValueError(f"{source}: a batch is cut short; the numbers of images are {sizes}")
        splits = []
        for names in (self.train, [self.test]):
            images, labels, origins = zip(*(batches.pop(name) for name in names), strict=True)
            splits.append(
                Examples(np.concatenate(images), np.concatenate(labels), Origin.join(origins))
            )
        return splits


CIFAR10 = Cifar(tuple(f"data_batch_{i}" for i in range(1, 6)), "test_batch", "labels", 1)
CIFAR100 = Cifar(("train",), "test", "fine_labels", 2)
