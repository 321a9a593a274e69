"""`from_arrays`, `.npz` files, and images handed to a trained model."""

import io
import zipfile

import numpy as np
import pytest
from dataset_files import assert_holds, assert_same, made_up
from hypothesis import given, settings
from hypothesis import strategies as st

import dnnkit as dk
from dnnkit.datasets import from_arrays, load

GREY, LABELS = made_up(12)
COLOUR, _ = made_up(12, (3, 6, 6))
NHWC = COLOUR.transpose(0, 2, 3, 1)
WIDE, _ = made_up(12, (1, 5, 7))
TINY, _ = made_up(12, (3, 3, 3))


def changed(array, index, value):
    array = array.astype(type(value) if isinstance(value, float) else object)
    array[index] = value
    return array


@pytest.mark.parametrize(
    ("images", "options", "expected"),
    [
        (GREY[:, 0], {}, GREY),
        (GREY.transpose(0, 2, 3, 1), {}, GREY),
        (GREY.reshape(12, -1), {}, GREY),
        (GREY.tolist(), {}, GREY),
        (NHWC, {}, COLOUR),
        (np.asfortranarray(COLOUR), {}, COLOUR),
        (COLOUR.reshape(12, -1), {"layout": "NCHW"}, COLOUR),
        (NHWC.reshape(12, -1), {"layout": "NHWC"}, COLOUR),
        (WIDE.reshape(12, -1), {"shape": (5, 7)}, WIDE),
        (TINY.transpose(0, 2, 3, 1), {"layout": "NHWC"}, TINY),
        (GREY / 255, {}, GREY),
        ((GREY / 255).astype(np.float16), {}, GREY),
        (GREY.astype(np.float32), {}, GREY),
        (GREY * 0.999, {}, GREY),
        (GREY > 99, {}, (GREY > 99) * 255),
        (GREY / 127.5 - 1, {"pixel_range": (-1, 1)}, GREY),
        (GREY.astype(np.uint16) * 257, {"pixel_range": (0, 65535)}, GREY),
        (GREY.astype(np.uint16) * 257, {}, GREY),
        (GREY.astype(np.uint16), {}, GREY),
    ],
)
def test_every_form_of_images_gives_the_same_bytes(images, options, expected):
    data = from_arrays(images, LABELS, test=(images, LABELS), **options)
    assert_holds(data.train, expected, LABELS)
    assert_holds(data.test, expected, LABELS)


NAMES = np.array(["size2", "size10", "é"])


@pytest.mark.parametrize(
    ("labels", "classes"),
    [
        (LABELS.tolist(), ("0", "1", "2")),
        (LABELS[:, None].astype(float), ("0", "1", "2")),
        (np.eye(4)[LABELS], ("0", "1", "2", "3")),
        (np.eye(3, dtype=int)[LABELS].tolist(), ("0", "1", "2")),
        (NAMES[LABELS], tuple(NAMES)),
        (NAMES[LABELS].astype(object), tuple(NAMES)),
        (NAMES[LABELS].astype("T"), tuple(NAMES)),
        (np.char.encode(NAMES[LABELS], "utf-8"), tuple(NAMES)),
        (changed(NAMES[LABELS], 2, "e\N{COMBINING ACUTE ACCENT}"), tuple(NAMES)),
    ],
)
def test_every_form_of_labels_gives_the_same_indices(labels, classes):
    data = from_arrays(GREY, labels, test=(GREY, labels))
    assert_holds(data.train, GREY, LABELS)
    assert data.classes == classes


def test_names_that_look_alike_are_asked_about():
    labels = ["cat", "cat", "Cat.", "a", "A"]
    with pytest.raises(ValueError, match=r"'Cat.' \(arrays, index 2\) and 'cat'.*classes="):
        from_arrays(GREY[:5], labels)
    assert len(from_arrays(GREY[:5], labels, classes=labels[1:]).classes) == 4
    assert from_arrays(GREY[:3], ["a", "A", "a"]).classes == ("A", "a")


def test_classes_set_the_order_of_names_in_both_splits():
    data = from_arrays(GREY[:2], ["a", "b"], test=(GREY[:1], ["a"]), classes=["b", "c", "a"])
    assert (data.train.labels.tolist(), data.test.labels.tolist()) == ([2, 0], [2])


@pytest.mark.parametrize(
    ("images", "labels", "options", "message"),
    [
        (TINY, LABELS, {}, r"\(12, 3, 3, 3\).*layout="),
        (COLOUR.reshape(12, -1), LABELS, {}, "two ways.*layout="),
        (WIDE.reshape(12, -1), LABELS, {}, "35 pixels.*shape="),
        (GREY, LABELS, {"shape": (5, 5)}, r"shape=\(5, 5\) does not describe"),
        (GREY / 127.5 - 1, LABELS, {}, "-1 is outside 0..1; .* pixel_range="),
        (GREY / 200, LABELS, {}, "almost black on the scale 0..255.*pixel_range="),
        (changed(GREY, (7, 0, 1, 1), 256.0), LABELS, {}, "index 7: the pixel 256 is outside"),
        (changed(GREY, (7, 0, 1, 1), np.nan), LABELS, {}, "index 7: the pixel nan"),
        (changed(GREY / 255, (7, 0, 1, 1), 200.0), LABELS, {}, "index 7: .* 200 is outside 0..1"),
        (changed(GREY / 50, (7, 0, 1, 1), 200.0), LABELS, {}, "almost black"),
        (GREY / 255, LABELS, {"pixel_range": (0, 255)}, "almost black"),
        (GREY, LABELS, {"pixel_range": (0, 65535)}, "almost black"),
        (GREY.astype(np.uint16) * 16, LABELS, {}, "outside 0..255.*pixel_range="),
        ([np.broadcast_to(np.uint8(0), (10**4, 10**4))] * 10**5, LABELS, {}, "limit of 2 GiB"),
        (GREY, LABELS, {"test": (GREY, np.arange(12))}, r"index 3: .* any training example"),
        (GREY, LABELS, {"test": (GREY, LABELS), "test_fraction": 0.5}, "leave out test_fraction"),
        (GREY.astype(str), LABELS, {}, "real numbers"),
        ([GREY[0], WIDE[0]], [0, 0], {}, r"index 1: .* shape \(1, 5, 7\)"),
        (GREY, LABELS[1:], {}, r"labels have shape \(11,\)"),
        (GREY[:0], LABELS[:0], {}, "no pixels"),
        (GREY, changed(LABELS, 4, np.nan), {}, "index 4: .* missing"),
        (GREY, ["a"] * 11 + [np.nan], {}, "index 11: .* missing"),
        (GREY, changed(LABELS, 4, None), {}, "index 4: .* missing"),
        (GREY, changed(LABELS, 4, -1), {}, "index 4: the label -1 "),
        (GREY, changed(LABELS, 4, 0.5), {}, "index 4: the label 0.5 "),
        (GREY, changed(LABELS, 4, 10**12), {}, "index 4: .* limit of 100,000 classes"),
        (GREY, changed(np.eye(3)[LABELS], (4, 0), 1.0), {}, "index 4: .* not one-hot"),
        (GREY, LABELS, {"classes": ["a", "b"]}, "index 2: the label 2 is not among the 2"),
        (GREY, LABELS, {"classes": ["a", "b", "a"]}, "'a' more than once"),
        (GREY, NAMES[LABELS], {"classes": ["size2"]}, "index 1: the label 'size10'"),
        (GREY, LABELS, {"test": (WIDE, LABELS)}, r"\(test\), index 0: .* shape \(1, 5, 7\)"),
        (GREY, LABELS, {"test": (GREY, NAMES[LABELS])}, "names for labels and the other numbers"),
        (GREY[:3], LABELS[:3], {}, "no class has two examples"),
        (GREY, LABELS, {"test_fraction": 20}, "between 0 and 1, not 20"),
        (GREY, LABELS, {"layout": "nhwc"}, "not 'nhwc'"),
        (GREY, LABELS, {"shape": 6}, "shape must be"),
        (GREY, LABELS, {"pixel_range": (1, 1)}, "black < white"),
        (np.broadcast_to(GREY[0], (10**8, 1, 6, 6)), LABELS, {}, "limit of 2 GiB"),
    ],
)
def test_bad_or_ambiguous_arrays_are_explained(images, labels, options, message):
    with pytest.raises(ValueError, match=message):
        from_arrays(images, labels, **options)


@settings(derandomize=True, deadline=None, max_examples=40)
@given(st.lists(st.integers(1, 40), max_size=5), st.floats(0.01, 0.99), st.integers(0, 99))
def test_the_split_is_stratified_and_loses_nothing(sizes, fraction, seed):
    sizes = np.array([2, *sizes])
    labels = np.repeat(np.arange(len(sizes)), sizes)
    images = np.arange(len(labels), dtype=np.uint8).reshape(-1, 1, 1)  # Each holds its own index.
    data = from_arrays(images, labels, test_fraction=fraction, seed=seed)

    order = np.concatenate([data.train.images.ravel(), data.test.images.ravel()])
    assert sorted(order) == list(range(len(labels)))
    assert [*data.train.labels, *data.test.labels] == labels[order].tolist()
    tested = np.bincount(data.test.labels, minlength=len(sizes))
    assert (abs(tested - fraction * sizes) <= 1).all()
    assert ((tested > 0) == (sizes > 1)).all()
    assert (tested < sizes).all()


def test_the_seed_fixes_the_split():
    arrays = made_up(90)
    assert_same(from_arrays(*arrays, seed=1), from_arrays(*arrays, seed=1))
    assert (from_arrays(*arrays, seed=1).test.images != from_arrays(*arrays).test.images).any()


@pytest.mark.parametrize("names", ["images labels", "X y", "data target", "arr_0 arr_1"])
def test_npz_with_one_split(tmp_path, names):
    arrays = [np.asfortranarray(NHWC / 255), NAMES[LABELS]]
    np.savez(tmp_path / "mine.npz", **dict(zip(names.split(), arrays, strict=True)))
    assert_same(load(tmp_path / "mine.npz"), from_arrays(COLOUR, NAMES[LABELS]))


@pytest.mark.parametrize(
    "names",
    [
        "x_train y_train x_test y_test",
        "train_images train_labels test_images test_labels",
        "trainX trainY valX valY",
    ],
)
def test_npz_with_two_splits(tmp_path, names):
    arrays = [GREY[:8], LABELS[:8], GREY[8:], LABELS[8:]]
    np.savez_compressed(tmp_path / "mine.npz", **dict(zip(names.split(), arrays, strict=True)))
    assert_same(load(tmp_path / "mine.npz"), from_arrays(*arrays[:2], test=arrays[2:]))
    with pytest.raises(ValueError, match="leave out test="):
        load(tmp_path / "mine.npz", test=tmp_path / "mine.npz")


@pytest.mark.parametrize(
    ("arrays", "message"),
    [
        ({"a": GREY, "b": LABELS}, r"\['a', 'b'\].*from_arrays"),
        ({"x": GREY, "y": LABELS, "x_test": GREY}, "cannot tell images from labels"),
        ({"x": GREY, "y": LABELS, "x_more": GREY}, "x_more holds images that belong to no split"),
        ({"x": GREY, "y": NAMES[LABELS].astype(object)}, r"\(y\) holds Python objects"),
        ({"x": changed(GREY, 5, np.inf), "y": LABELS}, r"mine.npz \(x, y\), index 5"),
    ],
)
def test_bad_npz_is_explained(tmp_path, arrays, message):
    np.savez(tmp_path / "mine.npz", **arrays)
    with pytest.raises(ValueError, match=message):
        load(tmp_path / "mine.npz")


def test_npz_with_three_splits_and_other_arrays(tmp_path):
    parts = {"train": slice(6), "val": slice(6, 8), "test": slice(8, 12)}
    arrays = {f"{name}_images": GREY[part] for name, part in parts.items()}
    arrays |= {f"{name}_labels": LABELS[part] for name, part in parts.items()}
    np.savez(tmp_path / "mine.npz", **arrays, names=NAMES.astype(object), version=3)
    data = load(tmp_path / "mine.npz")
    for split, part in zip((data.train, data.validation, data.test), parts.values(), strict=True):
        assert_holds(split, GREY[part], LABELS[part])
    assert "6 training, 2 validation and 4 test" in str(data)


def test_an_npz_header_is_not_taken_at_its_word(tmp_path):
    header = io.BytesIO()
    fields = {"descr": "|u1", "fortran_order": False, "shape": (10**6, 28, 28)}
    np.lib.format.write_array_header_1_0(header, fields)
    with zipfile.ZipFile(tmp_path / "mine.npz", "w") as archive:
        archive.writestr("x.npy", header.getvalue() + bytes(5))
        archive.writestr("y.npy", b"")
    with pytest.raises(ValueError, match=r"states 784,000,000 bytes .* only 5"):
        load(tmp_path / "mine.npz")


@pytest.mark.parametrize(
    ("images", "expected"),
    [
        (GREY, GREY),
        (GREY[:, 0] / 255, GREY),
        (GREY.reshape(12, -1), GREY),
        (GREY[0], GREY[:1]),
        (GREY[0, 0], GREY[:1]),
        (GREY[0].ravel(), GREY[:1]),
        (NHWC / 255, COLOUR),
        (NHWC[0], COLOUR[:1]),
        (TINY, TINY),
    ],
)
def test_images_for_a_known_shape_become_a_batch(images, expected):
    batch = from_arrays(expected[[0, 0]], [0, 0], layout="NCHW").convert(images)
    np.testing.assert_array_equal(batch, expected, strict=True)
    assert batch.flags.c_contiguous


@pytest.mark.parametrize(
    ("images", "message"),
    [
        (GREY, r"\(12, 1, 6, 6\).*\(3, 6, 6\)"),
        (COLOUR.reshape(12, -1), r"\(12, 108\).*\(3, 6, 6\) or \(6, 6, 3\)"),
        (COLOUR / 255 - 0.5, "-0.5 is outside 0..1"),
    ],
)
def test_images_that_do_not_suit_a_known_shape_are_explained(images, message):
    with pytest.raises(ValueError, match=message):
        from_arrays(COLOUR, LABELS).convert(images)


SIXTEEN = np.rint(GREY / 255 * 16)
CONVERSIONS = {
    "0..16": (SIXTEEN, {"pixel_range": (0, 16)}),
    "0..16 as bytes": (SIXTEEN.astype(np.uint8), {"pixel_range": (0, 16)}),
    "-1..1": (GREY / 127.5 - 1, {"pixel_range": (-1, 1)}),
    "16 bits": (GREY.astype(np.uint16) * 257, {}),
    "dark fractions": (GREY / 20, {"pixel_range": (0, 255)}),
    "flat colour": (NHWC.reshape(12, -1), {"layout": "NHWC"}),
    "a cube": (made_up(12, (3, 4, 4))[0][..., 1:, 1:], {"layout": "NHWC"}),
}


@pytest.mark.parametrize("case", CONVERSIONS)
def test_new_images_are_converted_as_the_training_images_were(case):
    raw, options = CONVERSIONS[case]
    data = from_arrays(raw, LABELS, test=(raw, LABELS), **options)
    stored = data.test.images
    for images in (raw, data.test, stored):
        np.testing.assert_array_equal(data.convert(images), stored, strict=True)
    np.testing.assert_array_equal(data.convert(raw[3]), stored[3:4])

    model = dk.nn.Sequential(dk.nn.Flatten(), dk.nn.Linear(stored[0].size, 3))
    trainer = dk.Trainer(model, data, device="cpu")
    np.testing.assert_array_equal(trainer.predict(raw), trainer.evaluate().outputs)


@pytest.mark.parametrize("case", ["0..16", "0..16 as bytes", "-1..1", "16 bits"])
def test_a_copy_of_converted_images_is_not_converted_again(case):
    raw, options = CONVERSIONS[case]
    data = from_arrays(raw, LABELS, **options)
    np.testing.assert_array_equal(data.convert(data.test.images[[2, 0]]), data.test.images[[2, 0]])


@pytest.mark.parametrize("dtype", [float, np.uint8])
def test_a_new_pixel_outside_the_range_of_training_is_refused(dtype):
    data = from_arrays(SIXTEEN, LABELS, pixel_range=(0, 16))
    with pytest.raises(ValueError, match=r"index 7: the pixel 200 is outside 0..16"):
        data.convert(changed(SIXTEEN, (7, 0, 1, 1), 200.0).astype(dtype))
