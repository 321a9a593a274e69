"""A convolution described by a few numbers. It is the key of a recorded race."""

from dataclasses import dataclass

from dnnkit._util.checks import whole
from dnnkit.backend import dtypes, layouts
from dnnkit.kernels.conv import ConvProblem
from dnnkit.ops.window import Window


@dataclass(frozen=True, kw_only=True)
class Setup:
    """A square kernel over a batch of square images.

    Unless they are given, there are as many `filters` as `channels`, and the `padding` is half the
    kernel, which keeps the size.
    """

    batch: int = 16
    channels: int = 64
    size: int = 32
    kernel: int = 3
    stride: int = 1
    dtype: str = "float32"
    filters: int | None = None
    padding: int | None = None

    def __post_init__(self) -> None:
        object.__setattr__(self, "dtype", dtypes.resolve(self.dtype).name)
        for name in ("batch", "channels", "size", "kernel", "stride", "filters", "padding"):
            value, least = getattr(self, name), int(name != "padding")
            if value is None and name in ("filters", "padding"):
                continue
            object.__setattr__(self, name, whole(name, value, least))
        # A default value is always stored as None, so that equal convolutions compare equal.
        for name, usual in (("filters", self.channels), ("padding", self.kernel // 2)):
            if getattr(self, name) == usual:
                object.__setattr__(self, name, None)
        if self.padding is not None and self.size + 2 * self.padding < self.kernel:
            raise ValueError(
                f"a kernel of {self.kernel} does not fit a size of {self.size} "
                f"with padding {self.padding}"
            )

    def problem(self, direction: str, device: str, workspace_limit: int) -> ConvProblem:
        """The problem for one direction, in the layout that a plan would choose."""
        dtype = dtypes.resolve(self.dtype)
        padding = self.kernel // 2 if self.padding is None else self.padding
        window = Window((self.kernel,) * 2, (self.stride,) * 2, (1, 1), ((padding, padding),) * 2)
        shape = (self.batch, self.channels, self.size, self.size)
        layout = layouts.best_layout(device, dtype)
        filters = self.filters or self.channels
        return ConvProblem(
            direction, shape, filters, window, 1, dtype, layout, device, workspace_limit
        )

    def __str__(self) -> str:
        padding = "" if self.padding is None else f", padding {self.padding}"
        return (
            f"{self.channels} to {self.filters or self.channels} channels, "
            f"{self.kernel}×{self.kernel} kernel, stride {self.stride}{padding}, "
            f"{self.batch} × {self.size}×{self.size}, {self.dtype}"
        )


LENET = {
    "conv1": Setup(batch=128, channels=1, filters=6, size=28, kernel=5),
    "conv2": Setup(batch=128, channels=6, filters=16, size=14, kernel=5, padding=0),
}
