"""A convolution small enough to do by hand, with all its intermediate arrays."""

from dataclasses import dataclass, replace

import numpy as np

from dnnkit.kernels.conv.problem import flipped_weights, flipped_window
from dnnkit.ops.convolution import conv, conv_backward_data
from dnnkit.ops.window import Window, im2col

_WEIGHTS = (
    1,
    2,
    -1,
    3,
    -2,
    1,
    2,
    -3,
    -1,
    2,
    1,
)  # no symmetry, so that a flipped kernel looks different


@dataclass(frozen=True, eq=False)
class WorkedExample:
    """One square channel of whole numbers. Each position of the window on `x` gives one of `y`.

    `columns` has a row for each tap and a column for each window. `pixels` is false where `x` holds
    a zero that was inserted between two pixels.
    """

    window: Window
    x: np.ndarray
    w: np.ndarray
    y: np.ndarray
    columns: np.ndarray
    pixels: np.ndarray

    @classmethod
    def of(
        cls, size: int, kernel: int, stride: int, padding: int, dilation: int
    ) -> "WorkedExample":
        """The pixels count up from 1, so that each is easy to find in the columns."""
        window = Window((kernel,) * 2, (stride,) * 2, (dilation,) * 2, ((padding, padding),) * 2)
        if window.span[0] > size + 2 * padding:
            raise ValueError(
                f"the kernel spans {window.span[0]} pixels, but the padded input has only "
                f"{size + 2 * padding}; add padding, or take a smaller kernel or dilation"
            )
        w = np.resize(np.array(_WEIGHTS, float), (kernel, kernel))
        return cls._convolving(window, _counting(size), w, np.ones((size, size), bool))

    @classmethod
    def _convolving(
        cls, window: Window, x: np.ndarray, w: np.ndarray, pixels: np.ndarray
    ) -> "WorkedExample":
        padded = _pad(window, x)
        y = conv(padded[None, None], w[None, None], _without_padding(window))[0, 0]
        return cls(window, x, w, y, _columns(window, padded), pixels)

    def transposed(self) -> "WorkedExample":
        """The transpose: `y` counts up, `columns` are scaled kernels, and `x` is their sum."""
        y = _counting(len(self.y))
        x = conv_backward_data(
            y[None, None], self.w[None, None], (1, 1, *self.x.shape), self.window
        )
        return replace(self, x=x[0, 0], y=y, columns=np.outer(self.w, y))

    def spread(self) -> "WorkedExample":
        """The convolution at stride 1 whose `y` is the transposed convolution's `x`."""
        stride, y = self.window.stride[0], _counting(len(self.y))
        x = np.zeros([(len(y) - 1) * stride + 1] * 2)
        x[::stride, ::stride] = y
        window = flipped_window(self.window)
        padding = tuple((before, after + self.remainder) for before, after in window.padding)
        flipped = flipped_weights(self.w[None, None])[0, 0]
        return self._convolving(replace(window, padding=padding), x, flipped, x != 0)

    @property
    def remainder(self) -> int:
        """The rows after the last window, too few for another stride: the `output_padding`."""
        return (len(self.padded) - self.window.span[0]) % self.window.stride[0]

    @property
    def padded(self) -> np.ndarray:
        return _pad(self.window, self.x)

    @property
    def real(self) -> np.ndarray:
        """Which cells of `padded` are true pixels."""
        return _pad(self.window, self.pixels)

    @property
    def reads(self) -> np.ndarray:
        """For each number in `columns`, its flat position in `padded`."""
        positions = np.arange(self.padded.size).reshape(self.padded.shape)
        return _columns(self.window, positions)


def _counting(size: int) -> np.ndarray:
    return np.arange(1.0, size * size + 1).reshape(size, size)


def _pad(window: Window, x: np.ndarray) -> np.ndarray:
    """Add the window's padding. Negative padding, which `spread` can give, removes pixels."""
    before, after = window.padding[0]
    padded = np.pad(x, (max(before, 0), max(after, 0)))
    kept = slice(max(-before, 0), len(padded) - max(-after, 0))
    return padded[kept, kept]


def _without_padding(window: Window) -> Window:
    return replace(window, padding=((0, 0), (0, 0)))


def _columns(window: Window, padded: np.ndarray) -> np.ndarray:
    columns = im2col(padded[None, None], _without_padding(window))[0, 0]  # (taps, *output)
    return columns.reshape(len(columns), -1)
