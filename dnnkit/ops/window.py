"""The sliding window that convolution and pooling share, in any number of dimensions."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

from dnnkit import backend
from dnnkit.backend import Array, Shape

Region = tuple[slice, ...]
_EVERY_IMAGE_AND_CHANNEL = (slice(None), slice(None))


@dataclass(frozen=True)
class Window:
    """Along each axis, tap t of output position p reads input position

    p · stride + t · dilation − padding before
    """

    kernel: Shape
    stride: Shape
    dilation: Shape
    padding: tuple[tuple[int, int], ...]  # (before, after); a negative amount crops

    @property
    def span(self) -> Shape:
        """The distance from the first tap to the last, both included."""
        return tuple(d * (k - 1) + 1 for k, d in zip(self.kernel, self.dilation, strict=True))

    @property
    def overlaps(self) -> bool:
        return any(span > stride for span, stride in zip(self.span, self.stride, strict=True))

    @property
    def pads(self) -> bool:
        return any(map(any, self.padding))

    def tiles(self, size: Shape) -> bool:
        """Whether every pixel is in exactly one window, and no window holds padding."""
        abutting = self.kernel == self.stride == self.span and not self.pads
        return abutting and all(n % k == 0 for n, k in zip(size, self.kernel, strict=True))

    def padded_size(self, size: Shape) -> Shape:
        return tuple(b + n + a for n, (b, a) in zip(size, self.padding, strict=True))

    def output_size(self, size: Shape) -> Shape:
        axes = zip(self.padded_size(size), self.span, self.stride, strict=True)
        return tuple((padded - span) // stride + 1 for padded, span, stride in axes)

    def taps(self, output_size: Shape) -> Iterator[tuple[Shape, Region]]:
        """Each tap, with the slice of the padded input that it reads as the window slides."""
        for tap in itertools.product(*map(range, self.kernel)):
            axes = zip(tap, self.dilation, self.stride, output_size, strict=True)
            region = (slice(t * d, t * d + (n - 1) * s + 1, s) for t, d, s, n in axes)
            yield tap, (*_EVERY_IMAGE_AND_CHANNEL, *region)

    def slide(self, padded: Array, output_size: Shape) -> Array:
        """Every window at once, without copying: a view of shape (N, C, *kernel, *output)."""
        steps = padded.strides[2:]
        between_taps = [step * d for step, d in zip(steps, self.dilation, strict=True)]
        between_windows = [step * s for step, s in zip(steps, self.stride, strict=True)]
        return backend.namespace(padded).lib.stride_tricks.as_strided(
            padded,
            shape=(*padded.shape[:2], *self.kernel, *output_size),
            strides=(*padded.strides[:2], *between_taps, *between_windows),
        )

    def padded(self, x: Array, layout: str, value: float = 0.0) -> Array:
        """`pad` into a new array; or `x` itself, if there is no padding."""
        if not self.pads:
            return x
        shape = (*x.shape[:2], *self.padded_size(x.shape[2:]))
        padded = backend.empty(shape, x.dtype, backend.device_of(x), layout)
        padded.fill(value)
        backend.assign(self.cropped(padded, x.shape), x)
        return padded

    def padded_zeros(self, input_shape: Shape, like: Array, layout: str) -> Array:
        shape = (*input_shape[:2], *self.padded_size(input_shape[2:]))
        return backend.zeros(shape, like.dtype, backend.device_of(like), layout)

    def cropped(self, padded: Array, input_shape: Shape) -> Array:
        """A view of the middle of `padded`."""
        return padded[self._overlap(input_shape, padded.shape)[1]]

    def _overlap(self, shape: Shape, padded: Shape) -> tuple[Region, Region]:
        """The positions that an array and its padded form share, as a slice of each."""
        inner, outer = [], []
        for size, room, (before, _) in zip(shape[2:], padded[2:], self.padding, strict=True):
            start = max(-before, 0)
            stop = max(min(size, room - before), start)
            inner.append(slice(start, stop))
            outer.append(slice(start + before, stop + before))
        return (*_EVERY_IMAGE_AND_CHANNEL, *inner), (*_EVERY_IMAGE_AND_CHANNEL, *outer)
