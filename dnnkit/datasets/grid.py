"""A data set's picture in a notebook: a few images of each class, under their names."""

import base64
import html
import io
from collections.abc import Sequence

import numpy as np

_MOST_CLASSES = 20
_PER_CLASS = 4
_SIDE = 64  # of a thumbnail, in screen pixels


def labelled_grid(
    title: str, images: np.ndarray, labels: np.ndarray, classes: Sequence[str]
) -> str:
    """Draw uint8 images (N, C, H, W) as HTML that needs no script: a column for each class."""
    present, counts = np.unique(labels, return_counts=True)
    columns = [
        _column(classes[label], count, images[np.flatnonzero(labels == label)[:_PER_CLASS]])
        for label, count in zip(present[:_MOST_CLASSES], counts, strict=False)
    ]
    if len(present) > _MOST_CLASSES:
        title += f" (showing {_MOST_CLASSES})"
    return (
        f"<p>{html.escape(title)}</p>"
        f'<div style="display:flex;flex-wrap:wrap;gap:8px">{"".join(columns)}</div>'
    )


def _column(name: str, count: int, images: np.ndarray) -> str:
    name = html.escape(name)
    pictures = "".join(
        f'<img src="data:image/png;base64,{_png(image)}" alt="{name}" '
        f'style="display:block;margin:2px auto;width:{_SIDE}px;height:{_SIDE}px;'
        'object-fit:contain;image-rendering:pixelated">'
        for image in images
    )
    return (
        f'<div title="{name}: {count:,} training images" style="width:{_SIDE + 8}px">'
        '<div style="text-align:center;overflow:hidden;text-overflow:ellipsis;white-space:nowrap">'
        f"{name}</div>{pictures}</div>"
    )


def _png(image: np.ndarray) -> str:
    """Encode (C, H, W) in base 64: three channels as colour, any other number by the first."""
    from PIL import Image

    picture = Image.fromarray(image.transpose(1, 2, 0) if len(image) == 3 else image[0])
    picture.thumbnail((_SIDE, _SIDE))
    encoded = io.BytesIO()
    picture.save(encoded, "PNG")
    return base64.b64encode(encoded.getvalue()).decode()
