"""Losses: one number for how wrong a batch's outputs are, where backpropagation starts."""

import numpy as np

from dnnkit import backend
from dnnkit._util.checks import fraction
from dnnkit.backend import Array
from dnnkit.nn.activations import log_softmax, sigmoid
from dnnkit.nn.arguments import describe
from dnnkit.nn.layer import check_floats


class Loss:
    """A subclass needs two methods:

    forward(output, target)   returns the mean loss, and keeps what backward will need
    backward()                returns the gradient of that mean with respect to the output

    Both are in float32 even for half outputs: the gradient is scaled before it is rounded.
    """

    def forward(self, output: Array, target: Array) -> Array:
        raise NotImplementedError

    def backward(self) -> Array:
        raise NotImplementedError

    def __call__(self, output: Array, target: Array) -> Array:
        return self.forward(output, target)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({describe(self)})"

    def _check_saved(self) -> None:
        if not hasattr(self, "target"):
            raise RuntimeError(f"{self!r}: backward was called before forward")

    def _check_range(self, what: str, values: Array, most: int) -> None:
        xp = backend.namespace(values)
        if xp is not np and xp.cuda.get_current_stream().is_capturing():
            return  # a CUDA graph cannot stop to let the host look
        if values.min() < 0 or values.max() > most:
            came = f"{values.min().item():g} to {values.max().item():g}"
            raise ValueError(f"{self!r} expected {what} from 0 to {most}, but got {came}")

    def _keep(self, output: Array, target: Array) -> tuple[Array, Array]:
        """Check and save an output and a target of the same shape."""
        check_floats(self.__repr__, output)
        target = backend.to_device(target, backend.device_of(output))
        if output.shape != target.shape:
            raise ValueError(f"{self!r} got an output {output.shape} but a target {target.shape}")
        self.output = backend.widen(output)
        self.target = backend.convert(target, self.output.dtype)
        return self.output, self.target


class CrossEntropyLoss(Loss):
    """−log softmax(logits)[label], for logits (N, classes) and integer labels (N,).

    The softmax is part of the loss, because together their gradient is just probabilities − target.
    `label_smoothing` takes that share of the target from the label and spreads it over all classes.
    """

    def __init__(self, *, label_smoothing: float = 0.0) -> None:
        self.label_smoothing = fraction("label_smoothing", label_smoothing)

    def forward(self, output: Array, target: Array) -> Array:
        check_floats(self.__repr__, output)
        xp, labels = backend.namespace(output), backend.to_device(target, backend.device_of(output))
        self._check(output, labels)
        classes, log_p = output.shape[1], log_softmax(output, axis=1)
        one_hot = (labels[:, None] == xp.arange(classes)).astype(log_p.dtype)
        self.target = one_hot * (1 - self.label_smoothing) + self.label_smoothing / classes
        self.probabilities = xp.exp(log_p)
        return -(self.target * xp.where(self.target > 0, log_p, 0)).sum() / len(output)

    def backward(self) -> Array:
        self._check_saved()
        return (self.probabilities - self.target) / len(self.target)

    def _check(self, logits: Array, labels: Array) -> None:
        if logits.ndim != 2 or labels.shape != logits.shape[:1] or labels.dtype.kind not in "iu":
            raise ValueError(
                f"{self!r} expected logits (N, classes) and integer labels (N,), but got "
                f"{logits.shape} and {labels.dtype} labels {labels.shape}"
            )
        self._check_range("labels", labels, logits.shape[1] - 1)


class MSELoss(Loss):
    """The mean of (output − target)²."""

    def forward(self, output: Array, target: Array) -> Array:
        y, t = self._keep(output, target)
        return ((y - t) ** 2).mean()

    def backward(self) -> Array:
        self._check_saved()
        return 2 * (self.output - self.target) / self.output.size


class BCELoss(Loss):
    """The mean of −t · log p − (1 − t) · log(1 − p), for probabilities p. Logs stop at −100."""

    def forward(self, output: Array, target: Array) -> Array:
        xp, (p, t) = backend.namespace(output), self._keep(output, target)
        self._check_range("probabilities, as a Sigmoid gives,", p, 1)
        with np.errstate(divide="ignore"):
            log_p, log_q = xp.maximum(xp.log(p), -100), xp.maximum(xp.log1p(-p), -100)
        return -(t * log_p + (1 - t) * log_q).mean()

    def backward(self) -> Array:
        self._check_saved()
        p = self.output
        return (p - self.target) / backend.namespace(p).maximum(p * (1 - p), 1e-12) / p.size


class BCEWithLogitsLoss(Loss):
    """A sigmoid and `BCELoss` in one, which stays exact where the sigmoid would round to 0 or 1."""

    def forward(self, output: Array, target: Array) -> Array:
        xp, (z, t) = backend.namespace(output), self._keep(output, target)
        return (xp.maximum(z, 0) - z * t + xp.log1p(xp.exp(-abs(z)))).mean()

    def backward(self) -> Array:
        self._check_saved()
        return (sigmoid(self.output) - self.target) / self.output.size
