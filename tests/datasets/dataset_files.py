"""Small made-up data, and writers of the formats that the readers take."""

import gzip
import io
import pickle
import struct
import tarfile

import numpy as np


def made_up(count, shape=(1, 6, 6), classes=3, seed=0):
    """Noise in a black frame, as digits have, and labels that take turns."""
    images = np.zeros((count, *shape), np.uint8)
    inside = images[:, :, 1:-1, 1:-1]
    inside[:] = np.random.default_rng(seed).integers(0, 256, inside.shape)
    return images, np.arange(count) % classes


def assert_holds(split, images, labels):
    assert split.images.dtype == np.uint8
    assert split.images.flags.c_contiguous
    assert split.labels.dtype == np.int64
    assert split.images.shape == images.shape
    np.testing.assert_array_equal(split.images, images)
    np.testing.assert_array_equal(split.labels, labels)


def assert_same(data, expected):
    assert_holds(data.train, expected.train.images, expected.train.labels)
    assert_holds(data.test, expected.test.images, expected.test.labels)
    assert data.classes == expected.classes


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content)
    return folder


def idx_bytes(array):
    header = struct.pack(f">4B{array.ndim}I", 0, 0, 8, array.ndim, *array.shape)
    return header + array.astype(np.uint8).tobytes()


def idx_files(train, test, *, zipped=False, mark="-"):
    files = {}
    for split, (images, labels) in {"train": train, "t10k": test}.items():
        files[f"{split}-images{mark}idx3-ubyte"] = idx_bytes(images[:, 0])
        files[f"{split}-labels{mark}idx1-ubyte"] = idx_bytes(labels)
    if zipped:
        return {f"{name}.gz": gzip.compress(content, mtime=0) for name, content in files.items()}
    return files


def keras_npz(train, test):
    stream = io.BytesIO()
    np.savez_compressed(
        stream, x_train=train[0][:, 0], y_train=train[1], x_test=test[0][:, 0], y_test=test[1]
    )
    return stream.getvalue()


def python2_pickle(pixels, labels, key):
    """A batch in the very opcodes of the published files, which Python 3 cannot write."""

    def text(value):
        return b"T" + struct.pack("<i", len(value)) + value

    def number(value):
        return b"J" + struct.pack("<i", value)

    dtype = b"cnumpy\ndtype\n" + text(b"u1") + b"K\x00K\x01\x87R"
    dtype += b"(K\x03" + text(b"|") + b"NNN" + number(-1) * 2 + b"K\x00tb"
    array = b"cnumpy.core.multiarray\n_reconstruct\nq\x03cnumpy\nndarray\nK\x00\x85U\x01b\x87R"
    array += b"(K\x01" + b"".join(map(number, pixels.shape)) + b"\x86" + dtype
    array += b"\x89" + text(pixels.tobytes()) + b"tb"
    listed = b"](" + b"".join(map(number, labels)) + b"e"
    return b"\x80\x02}q\x01(" + text(b"data") + array + text(key.encode()) + listed + b"u."


def cifar_files(train, test, *, form, hundred=False):
    """`form` is "binary", "python2" or the number of a pickle protocol."""
    names = ["train"] if hundred else [f"data_batch_{i}" for i in range(1, 6)]
    parts = zip(*(np.split(array, len(names)) for array in train), strict=True)
    batches = dict(zip(names, parts, strict=True)) | {"test" if hundred else "test_batch": test}
    key = "fine_labels" if hundred else "labels"
    files = {}
    for name, (images, labels) in batches.items():
        pixels = images.reshape(len(images), -1)
        if form == "binary":
            columns = [labels // 5, labels, pixels] if hundred else [labels, pixels]
            files[f"{name}.bin"] = np.column_stack(columns).astype(np.uint8).tobytes()
        elif form == "python2":
            files[name] = python2_pickle(pixels, labels, key)
        else:
            files[name] = pickle.dumps({"data": pixels, key: labels.tolist()}, form)
    return files


def tar_gz(files, folder="batches/"):
    stream = io.BytesIO()
    with tarfile.open(fileobj=stream, mode="w") as archive:
        for name, content in files.items():
            member = tarfile.TarInfo(folder + name)
            member.size = len(content)
            archive.addfile(member, io.BytesIO(content))
    return gzip.compress(stream.getvalue(), mtime=0)


def csv_text(images, labels, *, label="first", header=True, delimiter=",", number=str):
    rows = [
        [str(name), *map(number, image.ravel().tolist())]
        for image, name in zip(images, labels, strict=True)
    ]
    if header:
        rows.insert(0, ["label", *(f"pixel{i}" for i in range(images[0].size))])
    if label == "last":
        rows = [row[1:] + row[:1] for row in rows]
    return "".join(delimiter.join(row) + "\n" for row in rows)
