"""A folder of image files for each class, read through Pillow."""

import warnings
from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from dnnkit.datasets.examples import Examples, Origin
from dnnkit.datasets.files import check_size
from dnnkit.datasets.labels import composed, natural_order

_FORMATS = ("PNG", "JPEG", "BMP", "GIF", "TIFF", "WEBP", "PPM")
_SUFFIXES = {".png", ".jpg", ".jpeg", ".jfif", ".bmp", ".gif", ".tif", ".tiff", ".webp"}
_SUFFIXES |= {".pbm", ".pgm", ".ppm"}
_CLUTTER = {"__macosx", "__pycache__", "thumbs.db", "desktop.ini"}
_TEST_FOLDERS = ("test", "testing", "validation", "valid", "val")


def split_folders(folder: Path) -> list[Path]:
    """The training and test folders inside a folder, or else the folder itself."""
    inside = {entry.name.lower(): entry for entry in _entries(folder) if entry.is_dir()}
    train = [inside.pop(name) for name in ("train", "training") if name in inside]
    test = [inside.pop(name) for name in _TEST_FOLDERS if name in inside]
    # "train" beside "car" and "ship" is a class, not a split.
    return train[:1] + test[:1] if train and (test or not inside) else [folder]


def read_folders(folders: Sequence[Path], shape: tuple[int, ...] | None) -> list[Examples]:
    """Read the images of each split as uint8 (N, C, H, W), labelled with their folders' names.

    Unless `shape` gives the channels, there is one if every image is grey, and otherwise three.
    """
    channels = shape[0] if shape and len(shape) == 3 else None
    if channels not in (None, 1, 3):
        raise ValueError(f"image files are read with 1 or 3 channels, not shape={shape}")
    listings = [_list_images(folder) for folder in folders]
    paths = [path for listing in listings for path in listing]
    height, width = shape[-2:] if shape else _read_image(paths[0]).size[::-1]
    check_size(
        f"{folders[0]} ({len(paths):,} images at shape=({height}, {width}))",
        len(paths) * (channels or 3) * int(height) * int(width),
    )

    images = np.empty((len(paths), channels or 3, height, width), np.uint8)
    for index, path in enumerate(paths):
        image = _read_image(path)
        if shape is None and image.size != (width, height):
            raise ValueError(
                f"{path} has shape {image.size[::-1]}, but {paths[0]} has shape {(height, width)}; "
                "pass a (height, width) to resize them all to, such as shape=(32, 32)"
            )
        image = image.convert("L" if channels == 1 else "RGB").resize((width, height))
        images[index] = np.atleast_3d(np.asarray(image)).transpose(2, 0, 1)  # HWC -> CHW
    if channels is None and all((image == image[0]).all() for image in images):
        images = images[:, :1]

    return [
        Examples(part, np.array(list(listing.values())), Origin.files(list(listing)))
        for part, listing in zip(np.split(images, [len(listings[0])]), listings, strict=False)
    ]


def _list_images(folder: Path) -> dict[Path, str]:
    """Map each image file to the name of its class."""
    listing: dict[Path, str] = {}
    left_out = []
    for entry in _entries(folder):
        if not entry.is_dir():
            left_out += [entry] if _is_image(entry) else []
            continue
        files = list(_files_under(entry))
        if not any(map(_is_image, files)):
            raise ValueError(
                f"{entry} would be a class, but holds no images ({', '.join(sorted(_SUFFIXES))})"
            )
        listing |= {path: entry.name for path in files if _is_image(path)}
        left_out += [path for path in files if not _is_image(path)]
    if not listing:
        raise ValueError(
            f"{folder} has no folder for each class, as in {folder / 'cats' / 'tom.png'}; "
            "to read a CSV or .npz file, give the path of the file itself"
        )
    if left_out:
        warnings.warn(
            f"left out {len(left_out):,} file(s), such as {left_out[0]}: only images "
            f"({', '.join(sorted(_SUFFIXES))}) inside the folder of a class are read",
            stacklevel=2,
        )
    return listing


def _entries(folder: Path) -> list[Path]:
    """What a person put in a folder, in an order that is the same on every system."""
    visible = (path for path in folder.iterdir() if not path.name.startswith("."))
    kept = (path for path in visible if path.name.lower() not in _CLUTTER)
    return sorted(kept, key=lambda path: natural_order(composed(path.name)))


def _files_under(folder: Path) -> Iterator[Path]:
    for entry in _entries(folder):
        yield from _files_under(entry) if entry.is_dir() else [entry]


def _is_image(path: Path) -> bool:
    return path.suffix.lower() in _SUFFIXES


def _read_image(path: Path) -> Image.Image:
    """An image as a viewer shows it: upright, 8 bits deep, and on white where it is transparent."""
    try:
        with Image.open(path, formats=_FORMATS) as image:
            upright = ImageOps.exif_transpose(image)
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise ValueError(f"{path} cannot be read as an image: {error}") from error

    if upright.mode[0] in "IF":  # Pillow's own conversion would clip these, not scale them.
        levels = np.asarray(upright)
        if upright.mode == "F" or levels.min() < 0 or levels.max() > 65535:
            raise ValueError(f"{path} has 32-bit pixels; save it with 8 or 16 bits a channel")
        return Image.fromarray(np.rint(levels / 257).astype(np.uint8))
    if upright.has_transparency_data:
        white = Image.new("RGBA", upright.size, "white")
        return Image.alpha_composite(white, upright.convert("RGBA"))
    return upright
