"""Convert strokes on the pad to an image, scaled and centred like MNIST's digits."""

import numpy as np
from PIL import Image, ImageDraw

_CANVAS = 280
_FILL = 20 / 28  # the digit's longer side, as a share of the image's side
_PEN = 0.13  # the pen's width, as a share of the digit's longer side


def to_image(strokes: list[list[list[float]]], shape: tuple[int, ...]) -> np.ndarray:
    """White on black, scaled to a standard size, with the centre of mass in the middle."""
    points = np.concatenate(strokes)
    middle, extent = (points.min(0) + points.max(0)) / 2, max(np.ptp(points, axis=0).max(), 0.2)
    radius = _PEN * _FILL * _CANVAS / 2
    zoom = (_FILL * _CANVAS - 2 * radius) / extent
    canvas = Image.new("L", (_CANVAS, _CANVAS))
    pen = ImageDraw.Draw(canvas)
    for stroke in strokes:
        path = [tuple(point) for point in (np.array(stroke) - middle) * zoom + _CANVAS / 2]
        pen.line(path, fill=255, width=round(2 * radius))
        for x, y in path:
            pen.ellipse((x - radius, y - radius, x + radius, y + radius), fill=255)
    down, across = _CANVAS / 2 - np.argwhere(np.asarray(canvas)).mean(axis=0)
    centred = canvas.rotate(0, translate=(round(across), round(down)))
    small = centred.resize((shape[2], shape[1]), Image.Resampling.BOX)
    return np.repeat(np.asarray(small)[None], shape[0], axis=0)
