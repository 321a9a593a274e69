"""Whatever happens to a file, reading it ends in an error that names it, or in a correct read.

A format with a checksum must give back the original. One without cannot know that a pixel was
changed, so there the read must be what the damaged bytes say, as a second, naive reader has it.
"""

import csv
import gzip
import io
import random

import numpy as np
import pytest
from dataset_files import (
    assert_holds,
    cifar_files,
    csv_text,
    idx_files,
    keras_npz,
    made_up,
    tar_gz,
    write,
)

from dnnkit import datasets

TRIALS = 150
DIGITS = made_up(9), made_up(6, seed=1)
PHOTOS = made_up(10, (3, 32, 32)), made_up(3, (3, 32, 32), seed=1)
TABLE = csv_text(*DIGITS[0]).encode()


def damage(content, rng):
    """Cut a file short, or change, add or drop one byte: often at an end, where headers are."""
    size = len(content)
    near = rng.randrange(min(size, 200))
    at = rng.choice([rng.randrange(size), near, size - 1 - near])
    byte = bytes([rng.choice([rng.randrange(256), rng.choice(b'0123456789,;."\n\0\xff')])])
    before, after = content[:at], content[at + 1 :]
    changed = before + byte + after
    return rng.choice([before, changed, changed, before + byte + content[at:], before + after])


def surviving_reads(folder, files, read):
    """Damage one file at a time, and list (files, data set) for each read that succeeds."""
    rng, reads = random.Random(0), []
    for _ in range(TRIALS):
        name = rng.choice(list(files))
        damaged = files | {name: damage(files[name], rng)}
        write(folder, damaged)
        try:
            reads.append((damaged, read(folder)))
        except ValueError as error:
            assert name in str(error)
    assert len(reads) < TRIALS
    return reads


def read_table(name):
    return lambda folder: datasets.load(folder / name, test=folder.parent / "test.csv")


@pytest.fixture
def folder(tmp_path):
    return write(tmp_path, {"test.csv": TABLE}) / "data"


CHECKSUMMED = {
    "idx.gz": (idx_files(*DIGITS, zipped=True), datasets.mnist, DIGITS),
    "npz": ({"mnist.npz": keras_npz(*DIGITS)}, datasets.mnist, DIGITS),
    "tar.gz": (
        {"cifar-10-python.tar.gz": tar_gz(cifar_files(*PHOTOS, form="python2"))},
        datasets.cifar10,
        PHOTOS,
    ),
    "csv.gz": (
        {"mine.csv.gz": gzip.compress(TABLE, mtime=0)},
        read_table("mine.csv.gz"),
        (DIGITS[0], DIGITS[0]),
    ),
}


@pytest.mark.parametrize("form", CHECKSUMMED)
def test_files_with_checksums(folder, form):
    files, read, (train, test) = CHECKSUMMED[form]
    for _, data in surviving_reads(folder, files, read):
        assert_holds(data.train, *train)
        assert_holds(data.test, *test)


def test_an_npz_does_not_lose_its_test_split_to_one_wrong_byte(folder):
    content = bytearray(keras_npz(*DIGITS))
    content[content.rindex(b"y_train.npy") - 13] = 1  # the high byte of its comment's length
    with pytest.raises(ValueError, match=r"mnist\.npz is cut short or damaged"):
        datasets.mnist(write(folder, {"mnist.npz": content}))


def test_idx(folder):
    for files, data in surviving_reads(folder, idx_files(*DIGITS), datasets.mnist):
        for prefix, split in {"train": data.train, "t10k": data.test}.items():
            images = np.frombuffer(files[f"{prefix}-images-idx3-ubyte"][16:], np.uint8)
            labels = list(files[f"{prefix}-labels-idx1-ubyte"][8:])
            assert_holds(split, images.reshape(-1, 1, 6, 6), labels)


def test_cifar_binary(folder):
    clean = cifar_files(*PHOTOS, form="binary")
    for files, data in surviving_reads(folder, clean, datasets.cifar10):
        records = np.frombuffer(b"".join(files.values()), np.uint8).reshape(-1, 3073)
        images, labels = records[:, 1:].reshape(-1, 3, 32, 32), records[:, 0]
        assert_holds(data.train, images[:10], labels[:10])
        assert_holds(data.test, images[10:], labels[10:])


@pytest.mark.parametrize("form", ["python2", 4])
def test_cifar_pickles(folder, form):
    def numbers(*splits):
        return np.concatenate([array.ravel() for split in splits for array in split])

    for _, data in surviving_reads(folder, cifar_files(*PHOTOS, form=form), datasets.cifar10):
        read = numbers(*[(split.images, split.labels) for split in (data.train, data.test)])
        assert (read != numbers(*PHOTOS)).sum() <= 1  # the one byte that was changed


def test_csv(folder):
    for files, data in surviving_reads(folder, {"mine.csv": TABLE}, read_table("mine.csv")):
        rows = list(csv.reader(io.StringIO(files["mine.csv"].decode(), newline=None)))
        body = [row for row in rows if row and "pixel" not in "".join(row)]
        table = np.rint([[float(cell) for cell in row[:37]] for row in body if len(row) > 2])
        assert_holds(data.train, table[:, 1:].reshape(-1, 1, 6, 6), table[:, 0])
