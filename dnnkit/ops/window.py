"""The sliding window of convolution and pooling, in any number of dimensions.

A *tap* is one position inside the window: a 3×3 kernel has nine taps. For example, a 2×2 window
has four positions on a 3×3 image, and `im2col` gives one column for each position:

    a b c        tap 0:  a b d e
    d e f        tap 1:  b c e f
    g h i        tap 2:  d e g h
                 tap 3:  e f h i
"""

import itertools
from dataclasses import dataclass

from dnnkit import backend
from dnnkit.backend import Array, Shape

Region = tuple[slice, ...]
_ALL_IMAGES_AND_CHANNELS = (slice(None), slice(None))


@dataclass(frozen=True)
class Window:
    """Along each axis, tap t of output position p reads the input at position

    p · stride + t · dilation − padding before
    """

    kernel: Shape
    stride: Shape
    dilation: Shape
    padding: tuple[tuple[int, int], ...]  # (before, after) for each axis

    @property
    def span(self) -> Shape:
        """The number of pixels from the first tap to the last, both included."""
        return tuple(d * (k - 1) + 1 for k, d in zip(self.kernel, self.dilation, strict=True))

    @property
    def pads(self) -> bool:
        return any(map(any, self.padding))

    def tiles(self, size: Shape) -> bool:
        """Whether every pixel is in exactly one window, and no window holds padding."""
        adjacent = self.kernel == self.stride == self.span and not self.pads
        return adjacent and all(n % k == 0 for n, k in zip(size, self.kernel, strict=True))

    def padded_size(self, size: Shape) -> Shape:
        return tuple(n + sum(pair) for n, pair in zip(size, self.padding, strict=True))

    def output_size(self, size: Shape) -> Shape:
        axes = zip(size, self.padding, self.kernel, self.dilation, self.stride, strict=True)
        return tuple((n + sum(pair) - d * (k - 1) - 1) // s + 1 for n, pair, k, d, s in axes)

    def taps(self, output_size: Shape) -> list[tuple[Shape, Region]]:
        """Each tap, with the slice of the padded input that it reads while the window slides."""
        taps = []  # along one axis, tap t reads n values: from t · dilation, in steps of the stride
        for tap in itertools.product(*map(range, self.kernel)):
            axes = zip(tap, self.dilation, self.stride, output_size, strict=True)
            region = (slice(t * d, t * d + (n - 1) * s + 1, s) for t, d, s, n in axes)
            taps.append((tap, (*_ALL_IMAGES_AND_CHANNELS, *region)))
        return taps

    def cropped(self, padded: Array, input_shape: Shape) -> Array:
        """A view of a padded array without its padding."""
        axes = zip(input_shape[2:], self.padding, strict=True)
        return padded[:, :, *(slice(before, before + n) for n, (before, _) in axes)]


def im2col(x: Array, window: Window, fill: float = 0.0) -> Array:
    """Copy out every window: (N, C, *size) → (N, C, taps, *output). `fill` is the padding."""
    xp = backend.namespace(x)
    padded = xp.pad(x, ((0, 0), (0, 0), *window.padding), constant_values=fill)
    taps = window.taps(window.output_size(x.shape[2:]))
    return xp.stack([padded[region] for _, region in taps], axis=2)


def col2im(columns: Array, window: Window, input_shape: Shape) -> Array:
    """The gradient of `im2col`. A pixel that is in several windows gets the sum of their values."""
    shape = (*input_shape[:2], *window.padded_size(input_shape[2:]))
    padded = backend.namespace(columns).zeros(shape, columns.dtype)
    for number, (_, region) in enumerate(window.taps(columns.shape[3:])):
        padded[region] += columns[:, :, number]
    return window.cropped(padded, input_shape)
