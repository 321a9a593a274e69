"""Layers that bring an image to a given size, smaller or larger."""

import math
from collections.abc import Sequence
from typing import ClassVar

import numpy as np

from dnnkit import backend
from dnnkit.backend import Array, Shape
from dnnkit.nn.arguments import Size, axis_names, per_axis
from dnnkit.nn.layer import Layer, one_shape, wrong_shape
from dnnkit.ops import resample

_SPATIAL_AXES = {"nearest": (1, 2, 3), "linear": (1,), "bilinear": (2,), "trilinear": (3,)}


class Resize(Layer, built_in=True):
    """A matrix for each spatial axis; backward applies their transposes."""

    matrices: list[Array]
    _rule: str

    def forward(self, x: Array) -> Array:
        self.matrices = self.matrices_for(
            x.shape, backend.accumulator(x.dtype), backend.device_of(x)
        )
        return resample.apply(self.matrices, x)

    def backward(self, dy: Array) -> Array:
        return resample.apply([matrix.T for matrix in self.matrices], dy)

    def matrices_for(self, input_shape: Shape, dtype: np.dtype, device: str) -> list[Array]:
        """For each spatial axis, the matrix of shape (new size, old size)."""
        old, new = input_shape[2:], self.built_in_class.output_shape(self, input_shape)[2:]
        axes = zip(old, new, self.steps(old, new), strict=True)
        return [resample.matrix(self._rule, *axis, dtype, device) for axis in axes]

    def steps(self, old: Shape, new: Shape) -> list[float]:
        """For each axis, the distance between two outputs, measured in input pixels."""
        return [before / after for before, after in zip(old, new, strict=True)]


class Upsample(Resize, built_in=True):
    """Enlarge to `size` or by `scale_factor`: by repeating ("nearest"), or by interpolating
    ("linear", "bilinear" or "trilinear", for one, two or three spatial axes).
    """

    def __init__(
        self,
        size: Size | None = None,
        scale_factor: float | Sequence[float] | None = None,
        mode: str = "nearest",
        align_corners: bool | None = None,
    ) -> None:
        if (size is None) == (scale_factor is None):
            raise ValueError("Upsample needs either size or scale_factor, and not both")
        if mode not in _SPATIAL_AXES:
            raise ValueError(f"mode must be one of {', '.join(_SPATIAL_AXES)}, not {mode!r}")
        if mode == "nearest" and align_corners is not None:
            raise ValueError('align_corners has no meaning with mode="nearest"')
        self.size, self.scale_factor = size, scale_factor
        self.mode, self.align_corners = mode, align_corners
        if size is not None:
            per_axis("size", size, len(size) if isinstance(size, Sequence) else 1)
        elif not all(isinstance(f, int | float) and 0 < f < math.inf for f in self._factors(1)):
            raise ValueError(f"scale_factor must be a number above 0, not {scale_factor!r}")
        interpolation = "linear, corners aligned" if align_corners else "linear"
        self._rule = "nearest" if mode == "nearest" else interpolation

    def _factors(self, axes: int) -> list[float]:
        factor = self.scale_factor or 0.0
        return list(factor) if isinstance(factor, Sequence) else [factor] * axes

    def steps(self, old: Shape, new: Shape) -> list[float]:
        if self.scale_factor is None:
            return super().steps(old, new)
        # As in PyTorch, if the result has the same size or twice the size, that is the factor.
        plain = (1, 2) if self.mode == "nearest" else (1,)
        axes = zip(old, new, self._factors(len(old)), strict=True)
        return [a / b if b / a in plain else 1 / factor for a, b, factor in axes]

    def output_shape(self, *input_shapes: Shape) -> Shape:
        shape = one_shape(self, *input_shapes)
        axes = len(shape) - 2
        if axes not in _SPATIAL_AXES[self.mode] or len(self._factors(axes)) != axes:
            raise wrong_shape(self, "as many spatial axes as its mode and factors have", shape)
        if self.size is not None:
            return (*shape[:2], *per_axis("size", self.size, axes))
        scaled = zip(shape[2:], self._factors(axes), strict=True)
        size = tuple(math.floor(length * factor) for length, factor in scaled)
        if any(length < 1 for length in size):
            raise wrong_shape(self, "an input large enough to give an output", shape)
        return (*shape[:2], *size)


class AdaptiveAvgPool(Resize, built_in=True):
    """Average down to `output_size`, whatever the input's size. Size 1 is global pooling."""

    ndim: ClassVar[int]
    _rule = "average"

    def __init__(self, output_size: Size) -> None:
        self.output_size = per_axis("output_size", output_size, self.ndim)

    def output_shape(self, *input_shapes: Shape) -> Shape:
        shape = one_shape(self, *input_shapes)
        if len(shape) != self.ndim + 2:
            raise wrong_shape(self, f"shape (N, C, {axis_names(self.ndim)})", shape)
        return (*shape[:2], *self.output_size)

    def flops(self, *input_shapes: Shape) -> int:
        return math.prod(input_shapes[0])


class AdaptiveAvgPool1d(AdaptiveAvgPool, built_in=True):
    ndim = 1


class AdaptiveAvgPool2d(AdaptiveAvgPool, built_in=True):
    ndim = 2


class AdaptiveAvgPool3d(AdaptiveAvgPool, built_in=True):
    ndim = 3
