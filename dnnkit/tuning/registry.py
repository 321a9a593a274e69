"""Who may enter a race: the built-in algorithms, and any function a student registers."""

import inspect
from collections.abc import Callable
from dataclasses import dataclass
from typing import TypeVar

from dnnkit import backend
from dnnkit.backend import Array
from dnnkit.kernels.conv import BUILT_IN, Algorithm, ConvProblem
from dnnkit.kernels.conv.problem import check_direction

Function = TypeVar("Function", bound=Callable[..., Array])


@dataclass(eq=False, kw_only=True)
class Registered(Algorithm):
    """A student's function for one direction, behind the interface that all algorithms share."""

    name: str
    directions: tuple[str, ...]
    function: Callable[[ConvProblem, Array, Array], Array]
    device: str | None
    refusal: Callable[[ConvProblem], str | None] | None
    deterministic: bool
    capturable = False  # it may wait for the GPU, or call a library that cannot be captured

    def refuses(self, problem: ConvProblem) -> str | None:
        if self.device not in (None, problem.device):
            return "needs an NVIDIA GPU" if self.device == "cuda" else "runs only on the CPU"
        return self.refusal(problem) if self.refusal else None

    def forward(self, problem: ConvProblem, setting: int, a: Array, b: Array, out: Array) -> None:
        result = self.function(problem, *(backend.convert(x, layout="NCHW") for x in (a, b)))
        if getattr(result, "shape", None) != out.shape:
            came = f"shape {result.shape}" if hasattr(result, "shape") else repr(result)
            raise ValueError(f"{self.name} returned {came}; expected an array of shape {out.shape}")
        backend.assign(out, backend.to_device(result, problem.device))

    backward_data = backward_weights = forward

    def source(self) -> dict[str, str]:
        try:
            return {self.name: inspect.getsource(self.function)}
        except (OSError, TypeError):
            return {self.name: "# Python has not kept this function's source.\n"}


_registered: dict[tuple[str, str], Registered] = {}


def algorithm(
    operation: str,
    direction: str,
    *,
    name: str | None = None,
    device: str | None = None,
    refuses: Callable[[ConvProblem], str | None] | None = None,
    deterministic: bool = False,
) -> Callable[[Function], Function]:
    """Enter a function in every race for this direction. Registering a name again replaces it.

        "forward"            function(problem, x, w)  → y
        "backward_data"      function(problem, dy, w) → dx
        "backward_weights"   function(problem, x, dy) → dw

    The arrays are in C order, on the problem's device, and must not be changed. `device` limits
    the function to "cpu" or "cuda". `refuses(problem)` may return a reason to sit a problem out.
    Only a function declared `deterministic` may be used by a deterministic trainer.
    """
    _check(operation, direction)
    if device not in (None, "cpu", "cuda"):
        raise ValueError(f'device must be "cpu", "cuda" or None, not {device!r}')

    def register(function: Function) -> Function:
        title = name or function.__name__
        if title == "auto" or any(title == known.name for known in BUILT_IN):
            raise ValueError(
                f'{title!r} is taken by dnnkit; rename the function or pass name="..."'
            )
        entry = Registered(
            name=title,
            directions=(direction,),
            function=function,
            device=device,
            refusal=refuses,
            deterministic=deterministic,
        )
        with backend.lock:
            _registered[title, direction] = entry
        return function

    return register


def remove_algorithm(name: str) -> None:
    """Withdraw a registered algorithm from all its directions."""
    keys = [key for key in _registered if key[0] == name]
    if not keys:
        raise ValueError(f"no algorithm named {name!r} has been registered")
    with backend.lock:
        for key in keys:
            del _registered[key]


def algorithms(operation: str = "conv", direction: str | None = None) -> list[str]:
    """The names of the algorithms for a direction, or for any."""
    _check(operation, direction or "forward")
    return list(dict.fromkeys(candidate.name for candidate in candidates(direction)))


def candidates(direction: str | None = None) -> tuple[Algorithm, ...]:
    everyone = (*BUILT_IN, *_registered.values())
    return tuple(a for a in everyone if direction is None or direction in a.directions)


def _check(operation: str, direction: str) -> None:
    if operation != "conv":
        raise ValueError(f'only "conv" has a choice of algorithms, not {operation!r}')
    check_direction(direction)
