"""A folder of images for each class."""

import numpy as np
import pytest
from dataset_files import assert_holds, assert_same, made_up, write
from PIL import ExifTags, Image

from dnnkit.datasets import from_arrays, load
from dnnkit.datasets.dataset import locate

GREY, _ = made_up(6, (1, 6, 8))
COLOUR, _ = made_up(6, (3, 6, 8))
NAMES = ["cat"] * 3 + ["dog"] * 3


def picture(image):
    return Image.fromarray(image.transpose(1, 2, 0) if len(image) == 3 else image[0])


def save_all(folder, images, names=NAMES, suffix=".png", change=lambda image: image, **options):
    for index, (image, name) in enumerate(zip(images, names, strict=True)):
        (folder / name).mkdir(parents=True, exist_ok=True)
        change(picture(image)).save(folder / name / f"{index}{suffix}", **options)
    return folder


def sixteen_bits(image):
    return Image.fromarray(np.asarray(image).astype(np.uint16) * 257)


@pytest.mark.parametrize(
    ("images", "suffix", "change"),
    [
        (GREY, ".png", lambda image: image),
        (GREY, ".PNG", lambda image: image.convert("RGB")),
        (GREY, ".png", lambda image: image.convert("LA")),
        (GREY, ".gif", lambda image: image.convert("P")),
        (GREY, ".png", sixteen_bits),
        (GREY, ".tif", sixteen_bits),
        (GREY, ".pgm", sixteen_bits),
        (COLOUR, ".BMP", lambda image: image),
        (COLOUR, ".png", lambda image: image.convert("RGBA")),
        (COLOUR, ".png", lambda image: image.quantize(256)),
        (COLOUR, ".tiff", lambda image: image.convert("CMYK")),
    ],
)
def test_every_kind_of_image_gives_the_same_pixels(tmp_path, images, suffix, change):
    data = load(save_all(tmp_path, images, suffix=suffix, change=change))
    assert_same(data, from_arrays(images, NAMES))


@pytest.mark.parametrize(("suffix", "tolerance"), [(".png", 0), (".JPG", 3)])
def test_photographs_are_turned_upright(tmp_path, suffix, tolerance):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    options = {"change": lambda image: image.rotate(90, expand=True), "exif": exif, "quality": 100}
    data = load(save_all(tmp_path, GREY, suffix=suffix, **options))
    expected = from_arrays(GREY, NAMES).train.images.astype(int)
    np.testing.assert_allclose(data.train.images, expected, atol=tolerance)


def test_black_ink_on_transparency_is_drawn_on_white(tmp_path):
    def as_ink(image):
        return Image.merge("LA", [Image.new("L", image.size), image]).convert("RGBA")

    assert_same(load(save_all(tmp_path, GREY, change=as_ink)), from_arrays(255 - GREY, NAMES))


def test_one_colour_image_makes_both_splits_colour(tmp_path):
    save_all(tmp_path / "Train", GREY)
    save_all(tmp_path / "val", COLOUR[:1], ["dog"])
    for data in (load(tmp_path), load(tmp_path / "Train", test=tmp_path / "val")):
        assert_holds(data.train, GREY.repeat(3, axis=1), [0, 0, 0, 1, 1, 1])
        assert_holds(data.test, COLOUR[:1], [1])
        assert locate(data.test, 0) == str(tmp_path / "val" / "dog" / "0.png")


def test_mixed_sizes_are_resized_on_request(tmp_path):
    flat = [np.full((3, 4 + i, 9 - i), 40 * i, np.uint8) for i in range(6)]
    save_all(tmp_path, flat)
    with pytest.raises(ValueError, match=r"1.png has shape \(5, 8\).*\(4, 9\).*shape="):
        load(tmp_path)
    for shape, channels in [((2, 3), 1), ((1, 2, 3), 1), ((3, 2, 3), 3)]:
        expected = [np.full((channels, 2, 3), 40 * i) for i in range(6)]
        assert_same(load(tmp_path, shape=shape), from_arrays(expected, NAMES, layout="NCHW"))


def test_names_of_classes(tmp_path):
    names = ["10", "9", "cafe\N{COMBINING ACUTE ACCENT}", "train", "猫", "猫"]
    assert load(save_all(tmp_path, GREY, names)).classes == ("9", "10", "café", "train", "猫")


@pytest.mark.filterwarnings("error")
def test_clutter_is_passed_over(tmp_path):
    save_all(tmp_path, GREY)
    save_all(tmp_path / "cat", GREY[:1], [".ipynb_checkpoints"])
    clutter = ".DS_Store cat/._0.png cat/Thumbs.db __MACOSX/cat/0.png .ipynb_checkpoints/a README"
    write(tmp_path, dict.fromkeys(clutter.split(), b"junk"))
    assert_same(load(tmp_path), from_arrays(GREY, NAMES))


@pytest.mark.parametrize("name", ["cat/phone.heic", "loose.png"])
def test_files_that_are_left_out_are_mentioned(tmp_path, name):
    write(save_all(tmp_path, GREY), {name: b"junk"})
    with pytest.warns(UserWarning, match=f"left out 1 file.*{name[-9:]}"):
        assert_same(load(tmp_path), from_arrays(GREY, NAMES))


def test_a_truncated_image_is_named(tmp_path):
    path = save_all(tmp_path, GREY) / "dog" / "4.png"
    path.write_bytes(path.read_bytes()[:60])
    with pytest.raises(ValueError, match=r"4.png cannot be read"):
        load(tmp_path)


def test_folders_that_hold_no_classes_are_explained(tmp_path):
    save_all(tmp_path, GREY)
    with pytest.raises(ValueError, match="no folder for each class"):
        load(tmp_path / "cat")
    (tmp_path / "emu").mkdir()
    with pytest.raises(ValueError, match="emu would be a class, but holds no images"):
        load(tmp_path)


def test_too_many_pixels_are_refused_before_reading(tmp_path):
    with pytest.raises(ValueError, match=r"6 images at shape=\(20000, 20000\).*limit of 2 GiB"):
        load(save_all(tmp_path, GREY), shape=(20_000, 20_000))
