"""Augmentation: show each image a little differently every epoch, so that none is memorised."""

from dataclasses import dataclass

import numpy as np

from dnnkit import backend
from dnnkit._util.checks import whole
from dnnkit.backend import Array, Shape, random


@dataclass(frozen=True)
class Augment:
    """`Augment(crop=4, flip=True, cutout=8)` is the usual choice for CIFAR.

    Attributes:
        crop: shift by up to this many pixels each way, reflecting the image at its edges.
        flip: mirror half of the images from left to right.
        cutout: blank a square of this side, somewhere inside the image, to the mean colour.
    """

    crop: int = 0
    flip: bool = False
    cutout: int = 0

    def __post_init__(self) -> None:
        whole("crop", self.crop, least=0)
        whole("cutout", self.cutout, least=0)

    def _check(self, size: Shape) -> None:
        if self.crop >= min(size) or self.cutout > min(size):
            raise ValueError(f"{self} is too large for images of {size[0]}×{size[1]} pixels")

    def _draw(self, count: int, size: Shape, device: str, *keys: int) -> Array:
        """A row for each image: shift down, shift right, mirrored, the blank's top and its left."""
        xp, shifts = backend.namespace(device), 2 * self.crop + 1
        options = [shifts, shifts, 1 + bool(self.flip), *(side - self.cutout + 1 for side in size)]
        words = random.hashed(count * 5, device, *keys).reshape(count, 5)
        drawn = (words % xp.asarray(options, np.uint32)).astype(np.int32)
        drawn[:, :2] -= self.crop
        return drawn

    def _move(self, images: np.ndarray, drawn: np.ndarray) -> np.ndarray:
        """Shift and mirror (N, C, H, W), by working out where each pixel comes from."""
        if not (self.crop or self.flip):
            return images
        (count, _, height, width), (down, right, mirrored) = images.shape, drawn.T[:3, :, None]
        across = np.where(mirrored, np.arange(width)[::-1], np.arange(width))
        rows, columns = _reflect(np.arange(height) + down, height), _reflect(across + right, width)
        sources = rows[:, :, None] * width + columns[:, None, :]
        flat = images.reshape(count, -1, height * width)
        return np.take_along_axis(flat, sources.reshape(count, 1, -1), 2).reshape(images.shape)

    def _blank(self, x: np.ndarray, drawn: np.ndarray) -> None:
        if self.cutout:
            for image, (top, left) in zip(x, drawn[:, 3:], strict=True):
                image[:, top : top + self.cutout, left : left + self.cutout] = 0


def _reflect(places: np.ndarray, size: int) -> np.ndarray:
    """… 2 1 | 0 1 2 … size − 1 | size − 2 …"""
    return size - 1 - abs(size - 1 - abs(places))
