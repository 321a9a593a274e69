"""Batch normalisation layers. See ops/normalisation.py."""

import math
from typing import ClassVar

import numpy as np

from dnnkit import backend
from dnnkit._util.checks import fraction, whole
from dnnkit.backend import Array, Shape
from dnnkit.nn.arguments import Size, per_axis
from dnnkit.nn.layer import Layer, one_shape, wrong_shape
from dnnkit.nn.parameter import Buffer, Counter, Parameter
from dnnkit.ops.normalisation import batch_norm, batch_norm_backward, batch_statistics


class BatchNorm(Layer, built_in=True):
    """y = weight · (x − mean) / √(variance + eps) + bias.

    Training uses the batch's statistics, and updates running averages of them. Inference uses the
    running averages. There is a statistic for each channel; or, with `per_activation` and
    `num_features=(C, H, W)`, for each position of each channel.

    A training pass has five results: the output, `saved_mean`, `saved_invstd`, and the next
    `running_mean` and `running_var`, which is unbiased. `momentum=None` weighs all batches equally.
    """

    ranks: ClassVar[tuple[int, ...]]  # the numbers of axes that an input may have
    features: Shape  # of each statistic
    weight: Parameter | None
    bias: Parameter | None
    running_mean: Buffer
    running_var: Buffer
    num_batches_tracked: Counter
    x: Array
    saved_mean: Array
    saved_invstd: Array
    from_batch: bool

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
            self.features = per_axis("num_features", num_features, len(num_features))
        else:
            self.features = (whole("num_features", num_features),)
        if per_activation and len(self.features) + 1 not in self.ranks:
            raise ValueError(f"per_activation needs the shape of one example, not {num_features!r}")
        if eps < 0:
            raise ValueError(f"eps must not be negative, not {eps!r}")
        self.num_features, self.per_activation = num_features, per_activation
        self.eps = float(eps)
        self.momentum = None if momentum is None else fraction("momentum", momentum)
        self.affine, self.track_running_stats = affine, track_running_stats

        ones, zeros = np.ones(self.features, np.float32), np.zeros(self.features, np.float32)
        self.weight = Parameter(ones) if affine else None
        self.bias = Parameter(zeros) if affine else None
        if track_running_stats:
            self.running_mean, self.running_var = Buffer(zeros), Buffer(ones)
            self.num_batches_tracked = Counter(np.float32(0))

    def forward(self, x: Array) -> Array:
        self.x, self.from_batch = x, self.uses_batch(x.shape)
        if self.from_batch:
            mean, variance = batch_statistics(x, self.features)
            self.update_running_statistics(mean, variance, x.size // mean.size)
        else:
            mean, variance = self.running_mean.data.copy(), self.running_var.data
        self.saved_mean, self.saved_invstd = mean, (variance + self.eps) ** -0.5
        return batch_norm(x, *self.gamma_and_beta(x), self.saved_mean, self.saved_invstd)

    def backward(self, dy: Array) -> Array:
        gamma, _ = self.gamma_and_beta(dy)
        statistics = (self.saved_mean, self.saved_invstd, self.from_batch)
        dx, dgamma, dbeta = batch_norm_backward(dy, self.x, gamma, *statistics)
        if self.weight:
            self.weight.grad = dgamma
        if self.bias:
            self.bias.grad = dbeta
        return dx

    def uses_batch(self, shape: Shape) -> bool:
        """Whether the statistics come from the batch. If so, the batch must be large enough."""
        from_batch = self.training or not self.track_running_stats
        if from_batch and math.prod(shape) <= math.prod(self.features):
            raise wrong_shape(self, "more than one value for each statistic, in training", shape)
        return from_batch

    def update_running_statistics(self, mean: Array, variance: Array, count: int) -> None:
        """Move the running averages towards a batch's statistics, taken over `count` values."""
        if self.track_running_stats:
            self.num_batches_tracked.data += 1
            rate = 1 / self.num_batches_tracked.data if self.momentum is None else self.momentum
            unbiased = variance * (count / (count - 1))
            self.running_mean.data += rate * (mean - self.running_mean.data)
            self.running_var.data += rate * (unbiased - self.running_var.data)

    def gamma_and_beta(self, like: Array) -> tuple[Array, Array]:
        """The weight and the bias; or 1 and 0, in place of those that the layer does not have."""
        if self.weight and self.bias:
            return self.weight.data, self.bias.data
        zeros = backend.namespace(like).zeros(self.features, backend.accumulator(like.dtype))
        return (
            self.weight.data if self.weight else zeros + 1,
            self.bias.data if self.bias else zeros,
        )

    def output_shape(self, *input_shapes: Shape) -> Shape:
        shape = one_shape(self, *input_shapes)
        ranks = (len(self.features) + 1,) if self.per_activation else self.ranks
        sizes = zip(shape[1:], self.features, strict=False)
        if len(shape) not in ranks or any(came != wanted for came, wanted in sizes):
            features, axes = ", ".join(map(str, self.features)), " or ".join(map(str, ranks))
            raise wrong_shape(self, f"{axes} axes that begin (N, {features})", shape)
        return shape

    def flops(self, *input_shapes: Shape) -> int:
        """Three operations to centre, scale and shift; in training, three more for the sums."""
        return math.prod(self.output_shape(*input_shapes)) * (6 if self.training else 3)


class BatchNorm1d(BatchNorm, built_in=True):
    ranks = (2, 3)


class BatchNorm2d(BatchNorm, built_in=True):
    ranks = (4,)


class BatchNorm3d(BatchNorm, built_in=True):
    ranks = (5,)
