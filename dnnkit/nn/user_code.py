"""What happens around the `forward` and `backward` of a layer or a loss that you write.

1. A layer keeps only what its last `forward` saved. So if your layer runs an inner layer twice,
   its gradients would be wrong. That is refused, with the inner layer's name.
2. Code that uses NumPy alone fails on a GPU's arrays. It is then run on the CPU, on copies.
"""

import collections
import functools
import operator
import warnings
from collections.abc import Callable
from contextvars import ContextVar
from typing import Any

from dnnkit import backend
from dnnkit.backend import ArraySpec
from dnnkit.nn.parameter import Buffer, Parameter

# While one of your methods runs: each inner layer that it has called, with the name of the pass.
calls: ContextVar[list[tuple[Any, str]] | None] = ContextVar("calls", default=None)


def wrap(method: Callable[..., Any], name: str) -> Callable[..., Any]:
    """Add both behaviours to a method. `name` is "forward" or "backward"."""

    @functools.wraps(method)
    def wrapped(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        outer, inner = calls.get(), list[tuple[Any, str]]()
        token = calls.set(inner)
        try:
            return call_on_any_device(self, name, functools.partial(method, self, **kwargs), args)
        finally:
            calls.reset(token)
            if outer is not None:  # for the caller, a call of `super()` is not a second use
                outer += [*(call for call in inner if call[0] is not self), (self, name)]
            if inner and hasattr(self, "named_layers"):
                _check_reuse(self, name, inner)

    return wrapped


def _check_reuse(owner: Any, name: str, inner: list[tuple[Any, str]]) -> None:
    counts = collections.Counter((id(layer), direction) for layer, direction in inner)
    if name == "forward" and len(counts) == len(inner) and "_ran_twice" not in vars(owner):
        return
    layers = dict(owner.named_layers())  # this also refuses a parameter that two layers share
    if name == "forward":
        owner._ran_twice = [path for path in layers if counts[id(layers[path]), "forward"] > 1]
        return
    for path, layer in layers.items():
        forwards, backwards = counts[id(layer), "forward"], counts[id(layer), "backward"]
        lost_its_input = path in vars(owner).get("_ran_twice", ()) and backwards > forwards
        if lost_its_input or (
            backwards > 1 and any(not p.frozen for p in layer.parameters().values())
        ):
            what = f"its layer {path!r}" if path else "its base class"
            raise ValueError(
                f"{type(owner).__name__} uses {what} twice in one pass. A layer keeps "
                "only its last input and its last gradients, so the result would be wrong; "
                "make a separate layer for each use"
            )


def call_on_any_device(
    owner: Any, name: str, method: Callable[..., Any], args: tuple[Any, ...]
) -> Any:
    """Call a method of a layer or a loss. If it fails on a GPU, it runs on the CPU from then on."""
    specs = map(ArraySpec.of, args or vars(owner).values())  # a loss's backward has no arguments
    if not any(spec and spec.device == "cuda" for spec in specs):
        return method(*args)
    case = (name, getattr(owner, "training", True))
    if case in vars(owner).get("_works_on_gpu", ()) and "_needs_numpy" not in vars(owner):
        return _moved(method(*args), "cuda")

    layers = [layer for _, layer in owner.named_layers()] if hasattr(owner, "named_layers") else []
    buffers = [buffer for layer in layers for buffer in layer._members(Buffer).values()]
    if "_needs_numpy" not in vars(owner):
        attributes = dict(vars(owner))
        statistics = [(b, b.data.copy()) for b in buffers if not isinstance(b, Parameter)]
        try:
            result = method(*args)
            owner._works_on_gpu = {case, *vars(owner).get("_works_on_gpu", ())}
            return _moved(result, "cuda")
        except (TypeError, ValueError, AttributeError, NotImplementedError):
            vars(owner).update(attributes)  # undo the failed attempt
            for buffer, values in statistics:
                buffer.data = values

    on_gpu = [(buffer.data, getattr(buffer, "grad", None)) for buffer in buffers]
    for buffer, arrays in zip(buffers, on_gpu, strict=True):
        buffer.rebind(*_moved(arrays, "cpu"))
    for each in layers or [owner]:
        vars(each).update(_moved(vars(each), "cpu"), device="cpu")
    try:
        result = method(*_moved(args, "cpu"))
    finally:
        for buffer, (data, grad) in zip(buffers, on_gpu, strict=True):
            data.set(buffer.data)
            if grad is not None:
                grad.set(buffer.grad)
            buffer.rebind(data, grad)
        for each in layers:
            vars(each)["device"] = "cuda"
    owner._needs_numpy = True
    warnings.warn(
        f"{type(owner).__name__} works only with NumPy, so its arrays are copied to the CPU and "
        "back in every step. To run it on the GPU, use xp = dk.backend.namespace(x) in place of np",
        stacklevel=1,
    )
    return _moved(result, "cuda")


def _moved(value: Any, device: str) -> Any:
    """The value with every array in it on this device."""
    if isinstance(value, ArraySpec):
        return value._replace(device=device)
    if type(value) in (list, tuple):
        moved = [_moved(item, device) for item in value]
        return value if all(map(operator.is_, moved, value)) else type(value)(moved)
    if type(value) is dict:
        return {key: _moved(item, device) for key, item in value.items()}
    return backend.to_device(value, device) if ArraySpec.of(value) else value
