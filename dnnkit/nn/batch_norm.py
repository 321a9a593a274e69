"""Batch normalisation layers."""

import math

import numpy as np

from dnnkit import backend
from dnnkit._util.checks import fraction, whole
from dnnkit.backend import Array, Shape
from dnnkit.nn.arguments import Size, per_axis
from dnnkit.nn.layer import Layer
from dnnkit.nn.parameter import Buffer, Counter, Parameter, gradient_of
from dnnkit.ops import batch_norm


class BatchNorm(Layer):
    """y = weight · (x − mean) / √(variance + eps) + bias.

    In training the statistics are the batch's, and running averages follow them. In inference the
    running averages are used. There is a statistic for each channel; or, with `per_activation` and
    `num_features=(C, H, W)`, for each position of each channel.

    A training pass has five results: the output, `saved_mean`, `saved_invstd`, and the next
    `running_mean` and `running_var`, which is unbiased. `momentum=None` weighs all batches equally.
    """

    ranks: tuple[int, ...]
    _saves = ("x", "saved_mean", "saved_invstd", "from_batch")

    def __init__(
        self,
        num_features: Size,
        eps: float = 1e-5,
        momentum: float | None = 0.1,
        affine: bool = True,
        track_running_stats: bool = True,
        *,
        per_activation: bool = False,
    ) -> None:
        if per_activation and isinstance(num_features, tuple | list):
            self._features = per_axis("num_features", num_features, len(num_features))
        else:
            self._features = (whole("num_features", num_features),)
        if per_activation and len(self._features) + 1 not in self.ranks:
            raise ValueError(f"per_activation needs the shape of one example, not {num_features!r}")
        if eps < 0:
            raise ValueError(f"eps must not be negative, not {eps!r}")
        self.num_features, self.per_activation = num_features, per_activation
        self.eps = float(eps)
        self.momentum = None if momentum is None else fraction("momentum", momentum)
        self.affine, self.track_running_stats = affine, track_running_stats

        ones, zeros = np.ones(self._features, np.float32), np.zeros(self._features, np.float32)
        self.weight = Parameter(ones) if affine else None
        self.bias = Parameter(zeros) if affine else None
        if track_running_stats:
            self.running_mean, self.running_var = Buffer(zeros), Buffer(ones)
            self.num_batches_tracked = Counter(np.float32(0))

    def forward(self, x: Array) -> Array:
        self._check(x)
        self.x, self.from_batch = x, self.training or not self.track_running_stats
        gamma, beta = self._affine(x)
        if not self.from_batch:
            self.saved_mean = self.running_mean.data.copy()
            self.saved_invstd = (self.running_var.data + self.eps) ** -0.5
            y = batch_norm.forward_inference(x, gamma, beta, self.saved_mean, self.saved_invstd)
            return self._store(y, x)

        self._check_batch(x.shape)
        y, self.saved_mean, self.saved_invstd, variance = batch_norm.forward_training(
            x, gamma, beta, self.eps
        )
        if self.track_running_stats:
            self.num_batches_tracked.data += 1
            share = 1 / self.num_batches_tracked.data if self.momentum is None else self.momentum
            self.running_mean.data += share * (self.saved_mean - self.running_mean.data)
            self.running_var.data += share * (variance - self.running_var.data)
        return self._store(y, x)

    def backward(self, dy: Array) -> Array:
        self._check_gradient(dy)
        statistics = (self.saved_mean, self.saved_invstd, self.from_batch)
        dx, *gradients = batch_norm.backward(dy, self.x, self._affine(dy)[0], *statistics)
        for parameter, gradient in zip((self.weight, self.bias), gradients, strict=True):
            if (target := gradient_of(parameter)) is not None:
                backend.assign(target, gradient)
        return self._store(dx, dy)

    def _affine(self, like: Array) -> tuple[Array, Array]:
        if self.weight is not None and self.bias is not None:
            return self.weight.data, self.bias.data
        zeros = backend.namespace(like).zeros(self._features, backend.accumulator(like.dtype))
        return zeros + 1, zeros

    def _check_batch(self, shape: Shape) -> None:
        if math.prod(shape) <= math.prod(self._features):
            raise self._mismatch(shape, "more than one value for each statistic, when training")

    def output_shape(self, *input_shapes: Shape) -> Shape:
        shape = self._only(input_shapes)
        ranks = (len(self._features) + 1,) if self.per_activation else self.ranks
        sizes = zip(shape[1:], self._features, strict=False)
        if len(shape) not in ranks or any(came != wanted for came, wanted in sizes):
            features, axes = ", ".join(map(str, self._features)), " or ".join(map(str, ranks))
            raise self._mismatch(shape, f"{axes} axes that begin (N, {features})")
        return shape

    def flops(self, *input_shapes: Shape) -> int:
        """To centre, scale and shift; in training, also for the two sums."""
        return math.prod(self.output_shape(*input_shapes)) * (6 if self.training else 3)


class BatchNorm1d(BatchNorm):
    """Batch normalisation over (N, C) or (N, C, L). See `BatchNorm`."""

    ranks = (2, 3)


class BatchNorm2d(BatchNorm):
    """Batch normalisation over (N, C, H, W). See `BatchNorm`."""

    ranks = (4,)


class BatchNorm3d(BatchNorm):
    """Batch normalisation over (N, C, D, H, W). See `BatchNorm`."""

    ranks = (5,)
