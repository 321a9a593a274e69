"""From images in any common layout and number type to the library's own: uint8 (N, C, H, W)."""

import math
from typing import Literal

import numpy as np
from numpy.typing import ArrayLike

from dnnkit.datasets.examples import Origin

Layout = Literal["NCHW", "NHWC"]


def as_batch(images: ArrayLike, shape: tuple[int, ...]) -> np.ndarray:
    """Make uint8 (N, C, H, W) of one image or many, for a model that takes `shape`, (C, H, W)."""
    images = np.asarray(images)
    c, h, w = shape
    forms: dict[tuple[int, ...], Layout] = {(h, w, c): "NHWC", (c, h, w): "NCHW"}
    if c == 1:  # Flat colour is left out: nothing in it says how the channels are ordered.
        forms |= {(h, w): "NCHW", (h * w,): "NCHW"}
    if images.shape[1:] not in forms and images.shape in forms:
        images = images[None]
    if images.shape[1:] not in forms:
        raise ValueError(
            f"got images of shape {images.shape}; expected one image, or a batch of images, of "
            f"shape {' or '.join(map(str, reversed(forms)))}"
        )
    arranged = to_nchw(images, shape, forms[images.shape[1:]])
    origin = Origin.indices("images", len(images))
    return to_bytes(arranged, origin, advice="scale them to 0..1 first")


def to_nchw(images: np.ndarray, shape: tuple[int, ...] | None, layout: Layout | None) -> np.ndarray:
    """View flat, NHW, NHWC or NCHW images as (N, C, H, W), refusing to guess between two."""
    given = images.shape
    if images.ndim == 2:
        images = _unflatten(images, shape, layout)
    elif images.ndim == 3:
        images = images[:, None]
    elif images.ndim != 4:
        raise ValueError(
            f"got images of shape {given}; expected (N, C, H, W), (N, H, W, C), (N, H, W) "
            "or flat (N, pixels)"
        )
    elif (layout or _evident_layout(given, shape)) == "NHWC":
        images = images.transpose(0, 3, 1, 2)
    if shape is not None and images.shape[-len(shape) :] != tuple(shape):
        raise ValueError(f"shape={shape} does not describe images of shape {given}")
    return images


def _evident_layout(given: tuple[int, ...], shape: tuple[int, ...] | None) -> Layout:
    """Tell the channel axis by its length: images are larger than they are deep."""
    stated = shape[:-2] if shape else ()
    for usual in (stated, (1, 3), (2, 4)):
        first, last = given[1] in usual, given[3] in usual
        if first != last:
            return "NCHW" if first else "NHWC"
        if first:
            break
    raise ValueError(
        f"cannot tell which axis holds the channels in images of shape {given}; "
        'pass layout="NCHW" or layout="NHWC"'
    )


def _unflatten(
    rows: np.ndarray, shape: tuple[int, ...] | None, layout: Layout | None
) -> np.ndarray:
    """(N, pixels) -> (N, C, H, W). No number is both a square and three times a square."""
    n, size = rows.shape
    grey, colour = math.isqrt(size), math.isqrt(size // 3)
    sides = [shape[-2:]] if shape else [(grey, grey), (colour, colour)]
    depths = shape[:1] if shape and len(shape) == 3 else (1, 3)
    fitting = [(c, h, w) for h, w in sides for c in depths if c * h * w == size]
    if not fitting:
        wanted = f"an image of shape={shape}" if shape else "a square image"
        raise ValueError(
            f"rows of {size:,} pixels do not make {wanted}; check that every row has a label and "
            "no other columns, or pass the right shape=(channels, height, width)"
        )
    c, h, w = fitting[0]
    if c > 1 and layout is None:
        raise ValueError(
            f"rows of {size:,} values make {h}×{w} images of {c} channels in two ways; pass "
            'layout="NCHW" if a row holds one channel after another (RR…GG…BB…), '
            'or layout="NHWC" if it holds one pixel after another (RGBRGB…)'
        )
    if layout == "NHWC":
        return rows.reshape(n, h, w, c).transpose(0, 3, 1, 2)
    return rows.reshape(n, c, h, w)


def to_bytes(
    images: np.ndarray,
    origin: Origin,
    pixel_range: tuple[float, float] | None = None,
    advice: str = "pass pixel_range=(black, white)",
) -> np.ndarray:
    """Round (N, C, H, W) to C-contiguous uint8, with `pixel_range` stretched over 0..255."""
    if images.dtype == np.uint8 and pixel_range is None:
        return np.ascontiguousarray(images)
    if not np.can_cast(images.dtype, np.float64, "same_kind"):
        raise ValueError(f"pixels must be real numbers, not {images.dtype}")
    result = np.empty(images.shape, np.uint8)
    if result.size == 0:
        return result

    darkest, brightest = images.min(axis=(1, 2, 3)), images.max(axis=(1, 2, 3))  # (N,) each
    extremes = np.stack([darkest, brightest], axis=1).astype(np.float64)
    _refuse(~np.isfinite(extremes), extremes, origin, "is not a finite number")
    black, white = pixel_range or (0, 1 if extremes.max() < 1.001 else 255)
    step = (white - black) / 255
    outside = abs(extremes - (black + white) / 2) >= 128 * step  # would not round into 0..255
    _refuse(outside, extremes, origin, f"is outside {black:g}..{white:g}; {advice}")

    # Values such as 0..1.2 or 0..5.5 are on some other scale, and rounding would wipe them out.
    must_be_whole = pixel_range is None and white == 255 and extremes.max() < 128
    at_once = max(1, 2**17 // images[0].size)  # The copy in floats stays small.
    for start in range(0, len(images), at_once):
        levels = (images[start : start + at_once].astype(np.float64) - black) / step
        rounded = np.rint(levels)
        if must_be_whole and abs(levels - rounded).max() > 0.001:
            raise ValueError(
                f"{origin.describe(brightest.argmax())}: the brightest pixel is "
                f"{extremes.max():g}, which suggests neither 0..1 nor 0..255; {advice}"
            )
        result[start : start + at_once] = rounded
    return result


def _refuse(wrong: np.ndarray, extremes: np.ndarray, origin: Origin, reason: str) -> None:
    """Raise for the first image whose darkest or brightest pixel, (N, 2), is marked wrong."""
    if wrong.any():
        image, end = np.argwhere(wrong)[0]
        raise ValueError(f"{origin.describe(image)}: the pixel {extremes[image, end]:g} {reason}")
