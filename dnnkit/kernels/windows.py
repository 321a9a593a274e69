"""Padding into arrays that exist already, and a `Window` as the constants of a CUDA kernel."""

from dnnkit import backend
from dnnkit.backend import Array, Shape
from dnnkit.ops.window import Window


def pad_into(window: Window, x: Array, padded: Array, value: float = 0.0) -> Array:
    """Copy `x` to its place in `padded`, and fill the rest with `value`. Negative padding crops."""
    inner, outer = _overlap(window, x.shape, padded.shape)
    if padded[outer].shape != padded.shape:
        padded.fill(value) if value else backend.clear(padded)
    backend.assign(padded[outer], x[inner])
    return padded


def unpad_into(window: Window, padded: Array, dx: Array) -> Array:
    """The gradient of `pad_into`: copy the middle of `padded` into `dx`."""
    inner, outer = _overlap(window, dx.shape, padded.shape)
    if dx[inner].shape != dx.shape:  # the part that was cropped had no effect on the output
        dx[...] = 0
    backend.assign(dx[inner], padded[outer])
    return dx


def _overlap(window: Window, shape: Shape, padded: Shape) -> list[tuple[slice, ...]]:
    """The positions that an array and its padded form share, as a slice of each."""
    inner, outer = [slice(None)] * 2, [slice(None)] * 2
    for size, room, (before, _) in zip(shape[2:], padded[2:], window.padding, strict=True):
        start = max(-before, 0)
        stop = max(min(size, room - before), start)
        inner.append(slice(start, stop))
        outer.append(slice(start + before, stop + before))
    return [tuple(inner), tuple(outer)]


def slide(window: Window, padded: Array, output_size: Shape) -> Array:
    """Every window at once, without copying: a view of shape (N, C, *kernel, *output)."""
    steps = padded.strides[2:]
    between_taps = [step * d for step, d in zip(steps, window.dilation, strict=True)]
    between_windows = [step * s for step, s in zip(steps, window.stride, strict=True)]
    return backend.namespace(padded).lib.stride_tricks.as_strided(
        padded,
        shape=(*padded.shape[:2], *window.kernel, *output_size),
        strides=(*padded.strides[:2], *between_taps, *between_windows),
    )


def window_constants(window: Window) -> dict[str, int]:
    """A two-dimensional window, as the kernels receive it."""
    before = [before for before, _ in window.padding]
    values = {"stride": window.stride, "dilation": window.dilation, "pad": before}
    return {
        f"{name}_{axis}": value
        for name, pair in values.items()
        for axis, value in zip("hw", pair, strict=True)
    }
