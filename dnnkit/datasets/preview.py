"""Show a data set in a notebook: a few images of each class, under the name of the class."""

import base64
import html
import io
from collections.abc import Sequence

import numpy as np

_MAX_CLASSES, _PER_CLASS = 20, 4
_GRID = "display:flex;flex-wrap:wrap;gap:8px"
_COLUMN = "width:72px;text-align:center;overflow:hidden;text-overflow:ellipsis;white-space:nowrap"
_IMAGE = "display:block;margin:2px auto;width:64px;height:64px;object-fit:contain"


def labelled_grid(
    title: str, images: np.ndarray, labels: np.ndarray, classes: Sequence[str]
) -> str:
    """Return HTML that shows uint8 images (N, C, H, W), with a column for each class."""
    present, columns = np.unique(labels), ""
    for label in present[:_MAX_CLASSES]:
        name, indices = html.escape(classes[label]), np.flatnonzero(labels == label)
        columns += f'<div title="{name}: {len(indices):,} training images" style="{_COLUMN}">{name}'
        for image in images[indices[:_PER_CLASS]]:
            columns += f'<img src="data:image/png;base64,{_png(image)}" alt="{name}" '
            columns += f'style="{_IMAGE};image-rendering:pixelated">'
        columns += "</div>"
    title += f" (showing {_MAX_CLASSES})" if len(present) > _MAX_CLASSES else ""
    body = f'<p>{html.escape(title)}</p><div style="{_GRID}">{columns}</div>'
    return f'<div class="tex2jax_ignore mathjax_ignore">{body}</div>'


def _png(image: np.ndarray) -> str:
    """Encode (C, H, W) as a PNG in base 64. Unless there are three channels, it shows the first."""
    from PIL import Image

    picture = Image.fromarray(image.transpose(1, 2, 0) if len(image) == 3 else image[0])
    picture.thumbnail((64, 64))
    picture.save(encoded := io.BytesIO(), "PNG")
    return base64.b64encode(encoded.getvalue()).decode()
