"""Losses: one number that says how wrong a batch's outputs are. Backpropagation starts here."""

from typing import Any

import numpy as np

from dnnkit import backend
from dnnkit._util.checks import fraction, unknown_attribute
from dnnkit.backend import Array
from dnnkit.nn import user_code
from dnnkit.nn.activations import log_softmax, sigmoid
from dnnkit.nn.arguments import describe
from dnnkit.nn.layer import check_floats


class Loss:
    """A subclass needs two methods:

    forward(output, target)   returns the mean loss, and keeps what backward will need
    backward()                returns the gradient of that mean with respect to the output

    Both results are in float32, even if the output is in a half format.
    """

    def forward(self, output: Array, target: Array) -> Array:
        raise NotImplementedError

    def backward(self) -> Array:
        raise NotImplementedError

    def __call__(self, output: Array, target: Array) -> Array:
        return self.forward(output, target)

    def __repr__(self) -> str:
        return f"{type(self).__name__}({describe(self)})"

    def __init_subclass__(cls, built_in: bool = False) -> None:
        for name in ("forward", "backward"):
            if name in vars(cls) and not built_in:
                setattr(cls, name, user_code.wrap(vars(cls)[name], name))

    def __setattr__(self, name: str, value: Any) -> None:
        """A built-in loss refuses an assignment that would have no effect."""
        known = BUILT_IN_LOSSES.get(type(self))
        if known and name not in known:
            raise unknown_attribute(self, name, known)
        super().__setattr__(name, value)

    def _check_saved(self) -> None:
        if not hasattr(self, "target"):
            raise RuntimeError(f"{self!r}: backward was called before forward")

    def _check_range(self, what: str, values: Array, most: int) -> None:
        xp = backend.namespace(values)
        if xp is not np and xp.cuda.get_current_stream().is_capturing():
            return  # inside a CUDA graph, the CPU cannot read values
        if values.min() < 0 or values.max() > most:
            came = f"{values.min().item():g} to {values.max().item():g}"
            raise ValueError(f"{self!r} expected {what} from 0 to {most}, but got {came}")

    def _keep(self, output: Array, target: Array) -> tuple[Array, Array]:
        """Check and save an output and a target of the same shape."""
        check_floats(self, output)
        target = backend.namespace(output).asarray(target)
        if output.shape != target.shape:
            raise ValueError(f"{self!r} got an output {output.shape} but a target {target.shape}")
        self.output = backend.widen(output)
        self.target = backend.convert(target, self.output.dtype)
        return self.output, self.target


class CrossEntropyLoss(Loss, built_in=True):
    """−log softmax(logits)[label], for logits (N, classes) and integer labels (N,).

    Logits are the model's scores for the classes. The softmax turns them into probabilities.

    The softmax is part of the loss, because together their gradient is just probabilities − target.
    `label_smoothing` moves that fraction of the target from the label to all classes equally.
    """

    def __init__(self, *, label_smoothing: float = 0.0) -> None:
        self.label_smoothing = fraction("label_smoothing", label_smoothing)

    def forward(self, output: Array, target: Array) -> Array:
        check_floats(self, output)
        xp = backend.namespace(output)
        labels = xp.asarray(target)
        if output.ndim != 2 or labels.shape != output.shape[:1] or labels.dtype.kind not in "iu":
            raise ValueError(
                f"{self!r} expected logits (N, classes) and integer labels (N,), but got "
                f"{output.shape} and {labels.dtype} labels {labels.shape}"
            )
        self._check_range("labels", labels, output.shape[1] - 1)
        classes, log_p = output.shape[1], log_softmax(output, axis=1)
        one_hot = (labels[:, None] == xp.arange(classes)).astype(log_p.dtype)
        self.target = one_hot * (1 - self.label_smoothing) + self.label_smoothing / classes
        self.probabilities = xp.exp(log_p)
        log_p = xp.where(self.target > 0, log_p, 0)  # so that 0 · log 0 is 0, and not NaN
        return -(self.target * log_p).sum() / len(output)

    def backward(self) -> Array:
        self._check_saved()
        return (self.probabilities - self.target) / len(self.target)


class MSELoss(Loss, built_in=True):
    """The mean of (output − target)²."""

    def forward(self, output: Array, target: Array) -> Array:
        y, t = self._keep(output, target)
        return ((y - t) ** 2).mean()

    def backward(self) -> Array:
        self._check_saved()
        return 2 * (self.output - self.target) / self.output.size


class BCELoss(Loss, built_in=True):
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


class BCEWithLogitsLoss(Loss, built_in=True):
    """A sigmoid and `BCELoss` in one, which stays exact where the sigmoid would round to 0 or 1."""

    def forward(self, output: Array, target: Array) -> Array:
        xp, (z, t) = backend.namespace(output), self._keep(output, target)
        return (xp.maximum(z, 0) - z * t + xp.log1p(xp.exp(-abs(z)))).mean()

    def backward(self) -> Array:
        self._check_saved()
        return (sigmoid(self.output) - self.target) / self.output.size


BUILT_IN_LOSSES: dict[type, tuple[str, ...]] = {
    CrossEntropyLoss: ("label_smoothing", "target", "probabilities"),
    **dict.fromkeys((MSELoss, BCELoss, BCEWithLogitsLoss), ("output", "target")),
}
"""dnnkit's own losses, with the attributes of each."""
